package dev.duely;

import java.util.Objects;

/**
 * News for a run: {@code Signal.of("packed", parcel).id(eventId)}.
 *
 * @param name what a step waits for
 * @param data null for none
 * @param id a second signal with the same id, to the same run, is dropped. If it is empty, the
 *     client makes one up for each call
 */
public record Signal(String name, Object data, String id) {
  public Signal {
    Objects.requireNonNull(name, "name");
    Objects.requireNonNull(id, "id");
  }

  public static Signal of(String name) {
    return of(name, null);
  }

  public static Signal of(String name, Object data) {
    return new Signal(name, data, "");
  }

  public Signal id(String value) {
    return new Signal(name, data, value);
  }
}
