package dev.duely.internal;

import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.concurrent.TimeUnit;

/** Times and durations in microseconds, as the protocol has them. */
public final class Time {
  /** Later than any time, and small enough that sums do not overflow. */
  public static final long NEVER = Long.MAX_VALUE / 4;

  static final long MILLISECOND = 1000;
  static final long SECOND = 1_000_000;
  private static final long ORIGIN = System.nanoTime();

  private Time() {}

  /** On the monotonic clock. */
  public static long now() {
    return (System.nanoTime() - ORIGIN) / 1000;
  }

  /** The monotonic time at which a timeout ends. With null, it never does. */
  public static long after(Duration timeout) {
    return timeout == null ? NEVER : now() + micros(timeout);
  }

  public static long micros(Duration duration) {
    return Math.min(TimeUnit.MICROSECONDS.convert(duration), NEVER);
  }

  public static long unix(Instant time) {
    return micros(Duration.between(Instant.EPOCH, time));
  }

  public static Instant instant(long unix) {
    return Instant.EPOCH.plus(unix, ChronoUnit.MICROS);
  }
}
