package dev.duely;

import java.io.Serial;

/** A job or a handler is wrong. Each line of the message names a method and a field. */
public final class DeclarationException extends DuelyException {
  @Serial private static final long serialVersionUID = 1L;

  public DeclarationException(String message) {
    super(message);
  }
}
