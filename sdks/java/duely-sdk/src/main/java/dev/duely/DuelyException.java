package dev.duely;

import java.io.Serial;

/** The base of the SDK's exceptions. */
public class DuelyException extends RuntimeException {
  @Serial private static final long serialVersionUID = 1L;

  public DuelyException(String message) {
    super(message);
  }

  public DuelyException(String message, Throwable cause) {
    super(message, cause);
  }
}
