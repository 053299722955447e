package dev.duely;

import java.io.Serial;

/**
 * Ends an attempt that is suspended or must stop. It is an {@code Error} so that {@code catch
 * (Exception e)} lets it pass. Catching it changes nothing: each further step throws it again, and
 * whatever the handler returns is ignored.
 */
public final class AttemptStoppedError extends Error {
  @Serial private static final long serialVersionUID = 1L;

  public AttemptStoppedError() {
    super("the attempt has stopped", null, false, false);
  }
}
