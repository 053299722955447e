package dev.duely.internal;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.io.JsonStringEncoder;
import dev.duely.Jackson2Codec;
import dev.duely.JsonCodec;
import dev.duely.PermanentFailureException;
import dev.duely.TypeRef;
import java.io.IOException;
import java.io.StringWriter;
import java.io.UncheckedIOException;
import java.lang.reflect.Type;
import java.util.HashMap;
import java.util.Map;
import java.util.function.UnaryOperator;

/** Users' values as JSON, in which an empty text means none. Numbers keep their digits. */
public final class Json {
  private static final JsonFactory FACTORY = new JsonFactory();

  private Json() {}

  /** For the SDK's own messages, which the application's mapper must not reshape. */
  public static JsonCodec own() {
    return Own.CODEC;
  }

  public static String write(JsonCodec codec, String what, Object value) {
    try {
      return value == null ? "" : codec.write(value);
    } catch (IOException e) {
      throw new PermanentFailureException("cannot write " + what + " as JSON: " + e.getMessage());
    }
  }

  @SuppressWarnings("unchecked")
  public static <T> T read(JsonCodec codec, String what, String json, TypeRef<T> type) {
    return (T) read(codec, what, json, type.type());
  }

  static Object read(JsonCodec codec, String what, String json, Type type) {
    try {
      return codec.read(json.isEmpty() ? "null" : json, type);
    } catch (IOException e) {
      throw new PermanentFailureException("cannot read " + what + ": " + e.getMessage());
    }
  }

  /** Text that is not JSON becomes a string. */
  static String orString(String text) {
    try (JsonParser parser = FACTORY.createParser(text)) {
      boolean valid = parser.nextToken() != null && parser.skipChildren().nextToken() == null;
      return valid ? text : quote(text);
    } catch (IOException e) {
      return quote(text);
    }
  }

  public static String quote(String text) {
    return '"' + new String(JsonStringEncoder.getInstance().quoteAsString(text)) + '"';
  }

  /** The JSON of each field of an object. */
  static Map<String, String> fields(String object) {
    Map<String, String> fields = new HashMap<>();
    try (JsonParser parser = FACTORY.createParser(object)) {
      parser.nextToken();
      for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
        fields.put(name, copyValue(parser, UnaryOperator.identity()));
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return fields;
  }

  /** Changes each string and each name. */
  static String mapStrings(String json, UnaryOperator<String> change) {
    try (JsonParser parser = FACTORY.createParser(json)) {
      return copyValue(parser, change);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static String copyValue(JsonParser parser, UnaryOperator<String> change)
      throws IOException {
    var text = new StringWriter();
    try (JsonGenerator copy = FACTORY.createGenerator(text)) {
      do {
        JsonToken token = parser.nextToken();
        switch (token) {
          case FIELD_NAME -> copy.writeFieldName(change.apply(parser.getText()));
          case VALUE_STRING -> copy.writeString(change.apply(parser.getText()));
          case VALUE_NUMBER_INT, VALUE_NUMBER_FLOAT -> copy.writeNumber(parser.getText());
          default -> copy.copyCurrentEvent(parser);
        }
      } while (!copy.getOutputContext().inRoot());
    }
    return text.toString();
  }

  /** Made at its first use, since a mapper is slow to start. */
  private static final class Own {
    static final JsonCodec CODEC = new Jackson2Codec();
  }
}
