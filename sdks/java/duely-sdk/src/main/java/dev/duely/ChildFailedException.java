package dev.duely;

import java.io.Serial;

/** A child run could not start, or ended without success. */
public final class ChildFailedException extends StepException {
  @Serial private static final long serialVersionUID = 1L;

  public ChildFailedException(String step, String message) {
    super(step, message);
  }
}
