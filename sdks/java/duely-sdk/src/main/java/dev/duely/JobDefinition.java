package dev.duely;

import dev.duely.internal.Arguments;
import dev.duely.internal.Durations;
import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;

/**
 * A job by the fields of a job file, for what {@link DuelyJob} cannot say, such as a pipeline. In a
 * Spring application, each bean of this type is declared.
 */
public final class JobDefinition {
  private final String name;
  private final Map<String, Object> fields = new LinkedHashMap<>();

  private JobDefinition(String name) {
    this.name = Objects.requireNonNull(name, "name");
    fields.put("name", name);
  }

  public static JobDefinition named(String name) {
    return new JobDefinition(name);
  }

  /**
   * Sets a field, such as {@code retry.attempts}.
   *
   * @param value text, a number, a boolean, a {@link Duration}, an {@link Instant}, a {@link
   *     ZoneId}, or a list or a map of these
   * @throws IllegalArgumentException if the field is set already
   */
  public JobDefinition set(String path, Object value) {
    // The keys of these maps are the user's own, and may have dots.
    int depth = path.startsWith("params.") ? 2 : path.startsWith("placement.labels.") ? 3 : -1;
    Object tree = plain(path, value);
    List<String> keys = List.of(path.split("\\.", depth));
    for (int at = keys.size() - 1; at > 0; at--) {
      tree = Map.of(keys.get(at), tree);
    }
    fields.put(keys.get(0), merge(path, fields.get(keys.get(0)), tree));
    return this;
  }

  public String name() {
    return name;
  }

  /** The top-level fields, as maps, lists and text. */
  public Map<String, Object> fields() {
    return Collections.unmodifiableMap(fields);
  }

  private static Object merge(String path, Object old, Object added) {
    if (old == null) {
      return added;
    }
    if (!(old instanceof Map<?, ?> left && added instanceof Map<?, ?> right)) {
      throw new IllegalArgumentException(path + ": it is given twice");
    }
    Map<Object, Object> merged = new TreeMap<>(left);
    right.forEach((key, value) -> merged.put(key, merge(path, left.get(key), value)));
    return merged;
  }

  private static Object plain(String path, Object value) {
    if (value instanceof Map<?, ?> map) {
      Map<String, Object> copy = new TreeMap<>();
      map.forEach((key, inner) -> copy.put(key.toString(), plain(path + "." + key, inner)));
      return copy;
    } else if (value instanceof Collection<?> items) {
      return items.stream().map(item -> plain(path, item)).toList();
    } else if (value instanceof Duration duration) {
      return Durations.format(duration);
    } else if (value instanceof Enum<?> constant) {
      return constant.name().toLowerCase(Locale.ROOT);
    }
    Arguments.check(value != null, path + ": must not be null");
    return value.toString();
  }
}
