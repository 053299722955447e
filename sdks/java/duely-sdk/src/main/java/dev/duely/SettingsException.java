package dev.duely;

import java.io.Serial;

/** A setting is wrong. The message names it. */
public final class SettingsException extends DuelyException {
  @Serial private static final long serialVersionUID = 1L;

  public SettingsException(String message) {
    super(message);
  }
}
