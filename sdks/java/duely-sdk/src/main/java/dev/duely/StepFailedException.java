package dev.duely;

import java.io.Serial;

/** A step's code failed in its last try, or the step is past a limit. */
public final class StepFailedException extends StepException {
  @Serial private static final long serialVersionUID = 1L;

  public StepFailedException(String step, String message) {
    super(step, message);
  }
}
