package dev.duely;

import dev.duely.internal.Arguments;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/**
 * The runs to find: {@code RunFilter.all().tags(Map.of("customer", "acme"))}. A run must match each
 * part that is not empty.
 *
 * @param job the job's name
 * @param key the key that it was submitted with
 * @param tags it has all of these
 * @param params it has all of these as its own, and not as its job's defaults
 * @param states it is in one of these
 */
public record RunFilter(
    String job,
    String key,
    Map<String, String> tags,
    Map<String, String> params,
    List<RunState> states) {
  public RunFilter {
    Objects.requireNonNull(job, "job");
    Objects.requireNonNull(key, "key");
    tags = Map.copyOf(tags);
    params = Map.copyOf(params);
    states = List.copyOf(states);
    Arguments.check(!states.contains(RunState.UNKNOWN), "states: UNKNOWN cannot be searched for");
  }

  public static RunFilter all() {
    return new RunFilter("", "", Map.of(), Map.of(), List.of());
  }

  public RunFilter job(String value) {
    return new RunFilter(value, key, tags, params, states);
  }

  public RunFilter key(String value) {
    return new RunFilter(job, value, tags, params, states);
  }

  public RunFilter tags(Map<String, String> value) {
    return new RunFilter(job, key, value, params, states);
  }

  public RunFilter params(Map<String, String> value) {
    return new RunFilter(job, key, tags, value, states);
  }

  public RunFilter states(List<RunState> value) {
    return new RunFilter(job, key, tags, params, value);
  }
}
