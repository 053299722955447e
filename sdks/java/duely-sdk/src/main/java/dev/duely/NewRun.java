package dev.duely;

import dev.duely.internal.Arguments;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.Objects;

/**
 * A run to submit: {@code NewRun.of("charge", order).key("order-42")}.
 *
 * @param job the job's name
 * @param input null for none
 * @param params its own parameters
 * @param key empty for none. A second submission with the same job and key gives the first one's
 *     run, so the client can repeat it across a failover
 * @param at when it is due; null for now
 * @param delay in place of {@code at}, by the server's clock
 * @param traceparent W3C trace context. In a handler, an empty one means the attempt's
 * @param tags to find the run by
 * @param priority in place of the job's; null for the job's
 */
public record NewRun(
    String job,
    Object input,
    Map<String, String> params,
    String key,
    Instant at,
    Duration delay,
    String traceparent,
    Map<String, String> tags,
    Integer priority) {
  public NewRun {
    Objects.requireNonNull(job, "job");
    Objects.requireNonNull(key, "key");
    Objects.requireNonNull(traceparent, "traceparent");
    params = Map.copyOf(params);
    tags = Map.copyOf(tags);
    Arguments.notNegative("delay", delay);
    Arguments.check(at == null || delay == null, "give `at` or `delay`, not both");
  }

  /** With no tags, and the job's priority. */
  public NewRun(
      String job,
      Object input,
      Map<String, String> params,
      String key,
      Instant at,
      Duration delay,
      String traceparent) {
    this(job, input, params, key, at, delay, traceparent, Map.of(), null);
  }

  public static NewRun of(String job) {
    return of(job, null);
  }

  public static NewRun of(String job, Object input) {
    return new NewRun(job, input, Map.of(), "", null, null, "");
  }

  public NewRun params(Map<String, String> value) {
    return new NewRun(job, input, value, key, at, delay, traceparent, tags, priority);
  }

  public NewRun key(String value) {
    return new NewRun(job, input, params, value, at, delay, traceparent, tags, priority);
  }

  public NewRun at(Instant value) {
    return new NewRun(job, input, params, key, value, delay, traceparent, tags, priority);
  }

  public NewRun delay(Duration value) {
    return new NewRun(job, input, params, key, at, value, traceparent, tags, priority);
  }

  public NewRun traceparent(String value) {
    return new NewRun(job, input, params, key, at, delay, value, tags, priority);
  }

  public NewRun tags(Map<String, String> value) {
    return new NewRun(job, input, params, key, at, delay, traceparent, value, priority);
  }

  public NewRun priority(int value) {
    return new NewRun(job, input, params, key, at, delay, traceparent, tags, value);
  }
}
