package dev.duely;

import java.io.Serial;

/** Fails an attempt or a step for good, whatever tries it has left. */
public class PermanentFailureException extends DuelyException {
  @Serial private static final long serialVersionUID = 1L;

  public PermanentFailureException(String message) {
    super(message);
  }

  public PermanentFailureException(String message, Throwable cause) {
    super(message, cause);
  }
}
