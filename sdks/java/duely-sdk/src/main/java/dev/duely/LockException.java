package dev.duely;

import java.io.Serial;

/** The attempt cannot have a lock. */
public class LockException extends DuelyException {
  @Serial private static final long serialVersionUID = 1L;

  public LockException(String message) {
    super(message);
  }
}
