package dev.duely;

import dev.duely.internal.Arguments;
import java.io.Serial;
import java.time.Duration;
import java.util.Objects;

/** Fails an attempt or a step. If it has a try left, that comes no sooner than the delay. */
public class RetryAfterException extends DuelyException {
  @Serial private static final long serialVersionUID = 1L;

  private final Duration delay;

  public RetryAfterException(String message, Duration delay) {
    this(message, delay, null);
  }

  public RetryAfterException(String message, Duration delay, Throwable cause) {
    super(message, cause);
    this.delay = Arguments.notNegative("delay", Objects.requireNonNull(delay, "delay"));
  }

  public Duration delay() {
    return delay;
  }
}
