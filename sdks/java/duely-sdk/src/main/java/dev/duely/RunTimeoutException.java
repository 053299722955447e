package dev.duely;

import java.io.Serial;

/** A client has stopped waiting for a run, which goes on. */
public final class RunTimeoutException extends DuelyException {
  @Serial private static final long serialVersionUID = 1L;

  public RunTimeoutException(String message) {
    super(message);
  }
}
