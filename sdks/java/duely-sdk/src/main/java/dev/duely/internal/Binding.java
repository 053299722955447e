package dev.duely.internal;

import dev.duely.JobContext;
import dev.duely.JsonCodec;
import dev.duely.PermanentFailureException;
import java.lang.reflect.Type;

/**
 * A handler, with the way to call it.
 *
 * @param where names it in errors
 * @param input null if it takes none
 * @param nullable whether its input may be absent, though the type does not say so
 * @param body calls it
 */
public record Binding(String where, Type input, boolean nullable, Body body) {
  /** A call of the user's code. */
  @FunctionalInterface
  public interface Body {
    Object call(JobContext context, Object input) throws Throwable;
  }

  Object readInput(JsonCodec codec, String text) {
    if (input == null || nullable && text.isEmpty()) {
      return null;
    }
    Object value =
        Json.read(codec, "the input", text.isEmpty() ? text : Json.orString(text), input);
    if (value == null && !nullable && input != Object.class) {
      throw new PermanentFailureException(
          "cannot read the input: the run has none, and the parameter is neither Optional nor"
              + " @Nullable");
    }
    return value;
  }
}
