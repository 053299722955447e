package dev.duely.internal;

import java.time.Duration;

/** Checks of what callers pass. */
public final class Arguments {
  private Arguments() {}

  public static void check(boolean holds, String otherwise) {
    if (!holds) {
      throw new IllegalArgumentException(otherwise);
    }
  }

  /** Lets null pass. */
  public static Duration notNegative(String name, Duration duration) {
    check(duration == null || !duration.isNegative(), name + ": must not be negative");
    return duration;
  }
}
