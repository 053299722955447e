package dev.duely;

import dev.duely.internal.Arguments;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;

/**
 * A child run to start: {@code ChildJob.of("invoice", order).timeout(Duration.ofHours(1))}.
 *
 * @param job a job of the same namespace
 * @param input null for none
 * @param params its own parameters
 * @param key by which signals can find it; empty for none
 * @param timeout after which it is cancelled; null for none
 */
public record ChildJob(
    String job, Object input, Map<String, String> params, String key, Duration timeout) {
  public ChildJob {
    Objects.requireNonNull(job, "job");
    Objects.requireNonNull(key, "key");
    params = Map.copyOf(params);
    Arguments.notNegative("timeout", timeout);
  }

  public static ChildJob of(String job) {
    return of(job, null);
  }

  public static ChildJob of(String job, Object input) {
    return new ChildJob(job, input, Map.of(), "", null);
  }

  public ChildJob params(Map<String, String> value) {
    return new ChildJob(job, input, value, key, timeout);
  }

  public ChildJob key(String value) {
    return new ChildJob(job, input, params, value, timeout);
  }

  public ChildJob timeout(Duration value) {
    return new ChildJob(job, input, params, key, value);
  }
}
