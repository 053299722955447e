package dev.duely;

import java.io.Serial;

/** The answer to a request was lost, so it may or may not have taken effect. */
public final class UncertainException extends DuelyException {
  @Serial private static final long serialVersionUID = 1L;

  public UncertainException(String message) {
    super(message);
  }
}
