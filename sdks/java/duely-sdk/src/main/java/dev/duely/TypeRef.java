package dev.duely;

import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.util.Objects;

/**
 * A generic type to read JSON as: {@code new TypeRef<List<Order>>() {}}.
 *
 * @param <T> the type
 */
public abstract class TypeRef<T> {
  private final Type type;

  protected TypeRef() {
    if (!(getClass().getGenericSuperclass() instanceof ParameterizedType generic)) {
      throw new IllegalArgumentException("a TypeRef needs a type argument");
    }
    type = generic.getActualTypeArguments()[0];
  }

  private TypeRef(Class<T> type) {
    this.type = Objects.requireNonNull(type, "type");
  }

  public static <T> TypeRef<T> of(Class<T> type) {
    return new TypeRef<T>(type) {};
  }

  public final Type type() {
    return type;
  }
}
