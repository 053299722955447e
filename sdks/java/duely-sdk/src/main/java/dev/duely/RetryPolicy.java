package dev.duely;

import dev.duely.internal.Arguments;
import java.time.Duration;

/**
 * How often a step is tried: {@code RetryPolicy.attempts(5).backoff(Duration.ofSeconds(30))}.
 *
 * @param attempts in all, including the first
 * @param backoff the wait after the first failure, which then grows; null means 1 s
 * @param maxBackoff the longest wait; null means 5 min, or {@code backoff} if that is longer
 */
public record RetryPolicy(int attempts, Duration backoff, Duration maxBackoff) {
  /** One try. */
  public static final RetryPolicy NONE = attempts(1);

  public RetryPolicy {
    Arguments.check(attempts >= 1, "attempts: must be at least 1");
    Arguments.notNegative("backoff", backoff);
    Arguments.notNegative("maxBackoff", maxBackoff);
  }

  public static RetryPolicy attempts(int attempts) {
    return new RetryPolicy(attempts, null, null);
  }

  public RetryPolicy backoff(Duration value) {
    return new RetryPolicy(attempts, value, maxBackoff);
  }

  public RetryPolicy maxBackoff(Duration value) {
    return new RetryPolicy(attempts, backoff, value);
  }
}
