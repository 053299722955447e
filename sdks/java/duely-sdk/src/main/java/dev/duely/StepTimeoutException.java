package dev.duely;

import java.io.Serial;

/** A wait for a signal, an approval or a child ran out of time. */
public final class StepTimeoutException extends StepException {
  @Serial private static final long serialVersionUID = 1L;

  public StepTimeoutException(String step, String message) {
    super(step, message);
  }
}
