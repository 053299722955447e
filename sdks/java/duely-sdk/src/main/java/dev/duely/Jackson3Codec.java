package dev.duely;

import java.io.IOException;
import java.lang.reflect.Type;
import tools.jackson.core.JacksonException;
import tools.jackson.databind.DeserializationFeature;
import tools.jackson.databind.ObjectMapper;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.ObjectWriter;
import tools.jackson.databind.SerializationFeature;
import tools.jackson.databind.cfg.JsonNodeFeature;

/** As {@link Jackson2Codec}, for an application that has Jackson 3. */
public final class Jackson3Codec implements JsonCodec {
  private final ObjectReader reader;
  private final ObjectWriter writer;

  public Jackson3Codec(ObjectMapper mapper) {
    reader =
        mapper
            .reader()
            .with(
                DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS,
                DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
            .without(DeserializationFeature.ACCEPT_FLOAT_AS_INT)
            .without(JsonNodeFeature.STRIP_TRAILING_BIGDECIMAL_ZEROES);
    writer = mapper.writer().without(SerializationFeature.INDENT_OUTPUT);
  }

  @Override
  public String write(Object value) throws IOException {
    try {
      return writer.writeValueAsString(value);
    } catch (JacksonException e) {
      throw new IOException(e.getMessage(), e);
    }
  }

  @Override
  public Object read(String json, Type type) throws IOException {
    try {
      return reader.forType(reader.typeFactory().constructType(type)).readValue(json);
    } catch (JacksonException e) {
      throw new IOException(e.clearLocation().getMessage(), e);
    }
  }
}
