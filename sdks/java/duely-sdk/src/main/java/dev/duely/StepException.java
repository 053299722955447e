package dev.duely;

import java.io.Serial;

/** A step ended without success. Each replay throws the same, so it has a message but no cause. */
public abstract class StepException extends DuelyException {
  @Serial private static final long serialVersionUID = 1L;

  private final String step;

  StepException(String step, String message) {
    super(message);
    this.step = step;
  }

  /** The step's name, with its number if the name was used before. */
  public String step() {
    return step;
  }
}
