package dev.duely;

import java.io.Serial;

/** No master answered. */
public final class UnreachableException extends DuelyException {
  @Serial private static final long serialVersionUID = 1L;

  public UnreachableException(String message) {
    super(message);
  }
}
