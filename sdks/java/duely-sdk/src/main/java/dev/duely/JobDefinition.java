package dev.duely;

import dev.duely.internal.Arguments;
import dev.duely.internal.Durations;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * A job by the fields of a job file, for what {@link DuelyJob} cannot say, such as a pipeline. In a
 * Spring application, each bean of this type is declared.
 */
public final class JobDefinition {
  /** The keys of these maps are the user's own, and may have dots. */
  private static final Pattern OWN_KEY =
      Pattern.compile(
          "((?:(?:trigger|schedule|schedules\\[\\d+])\\.)?params|(?:placement\\.)?labels)\\.(.*)");

  private static final Pattern ITEM = Pattern.compile("(\\w+)\\[(\\d{1,9})]");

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
   * Sets a field, such as {@code retry.attempts} or {@code schedules[0].cron}. A list's items must
   * be begun in order.
   *
   * @param value text, a number, a boolean, a {@link Duration}, an {@link Instant}, a {@link
   *     ZoneId}, or a list or a map of these
   * @throws IllegalArgumentException if the field is set already
   */
  public JobDefinition set(String path, Object value) {
    List<Object> keys = keys(path);
    String top = (String) keys.get(0);
    fields.put(top, put(path, fields.get(top), keys.subList(1, keys.size()), plain(path, value)));
    return this;
  }

  public String name() {
    return name;
  }

  /** The top-level fields, as maps, lists and text. */
  public Map<String, Object> fields() {
    return Collections.unmodifiableMap(fields);
  }

  /** A path's keys of maps, as text, and its positions in lists, as numbers. */
  private static List<Object> keys(String path) {
    Matcher own = OWN_KEY.matcher(path);
    boolean hasOwnKey = own.matches();
    List<Object> keys = new ArrayList<>();
    for (String part : (hasOwnKey ? own.group(1) : path).split("\\.", -1)) {
      Matcher item = ITEM.matcher(part);
      if (item.matches()) {
        keys.add(item.group(1));
        keys.add(Integer.valueOf(item.group(2)));
      } else {
        keys.add(part);
      }
    }
    if (hasOwnKey) {
      keys.add(own.group(2));
    }
    return keys;
  }

  /** A copy of {@code old}, which may be null, with the value at these keys. */
  private static Object put(String path, Object old, List<Object> keys, Object value) {
    if (keys.isEmpty()) {
      return merge(path, old, value);
    }
    Object key = keys.get(0);
    List<Object> rest = keys.subList(1, keys.size());
    if (key instanceof Integer index) {
      Arguments.check(old == null || old instanceof List<?>, path + ": it is given twice");
      List<Object> items = new ArrayList<>(old == null ? List.of() : (List<?>) old);
      Arguments.check(index <= items.size(), path + ": give item " + items.size() + " first");
      if (index == items.size()) {
        items.add(null);
      }
      items.set(index, put(path, items.get(index), rest, value));
      return items;
    }
    Arguments.check(old == null || old instanceof Map<?, ?>, path + ": it is given twice");
    Map<Object, Object> map = new TreeMap<>(old == null ? Map.of() : (Map<?, ?>) old);
    map.put(key, put(path, map.get(key), rest, value));
    return map;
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
