package dev.duely;

import java.util.Objects;

/**
 * An event to emit: {@code NewEvent.of("order.paid", order).id(paymentId)}.
 *
 * @param name what jobs' triggers name
 * @param data null for none. It is the input of each run that the event starts
 * @param id empty for none. A second event with the same name and id is dropped, so the client can
 *     repeat it across a failover
 */
public record NewEvent(String name, Object data, String id) {
  public NewEvent {
    Objects.requireNonNull(name, "name");
    Objects.requireNonNull(id, "id");
  }

  public static NewEvent of(String name) {
    return of(name, null);
  }

  public static NewEvent of(String name, Object data) {
    return new NewEvent(name, data, "");
  }

  public NewEvent id(String value) {
    return new NewEvent(name, data, value);
  }
}
