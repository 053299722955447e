package dev.duely;

import java.io.Serial;

/** A lock was not free in time. */
public final class LockTimeoutException extends LockException {
  @Serial private static final long serialVersionUID = 1L;

  public LockTimeoutException(String message) {
    super(message);
  }
}
