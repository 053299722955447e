package dev.duely;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.cfg.JsonNodeFeature;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.datatype.jdk8.Jdk8Module;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import java.io.IOException;
import java.lang.reflect.Type;

/**
 * JSON through a Jackson 2 mapper. Whatever the mapper says, decimals keep all their digits, and a
 * fraction is never cut to fit an integer.
 */
public final class Jackson2Codec implements JsonCodec {
  private final ObjectReader reader;
  private final ObjectWriter writer;

  /**
   * With ISO dates. It passes over unknown properties, and refuses a missing primitive in a record.
   */
  public Jackson2Codec() {
    this(
        JsonMapper.builder()
            .addModules(new Jdk8Module(), new JavaTimeModule())
            .disable(
                SerializationFeature.WRITE_DATES_AS_TIMESTAMPS,
                SerializationFeature.WRITE_DURATIONS_AS_TIMESTAMPS)
            .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
            .enable(DeserializationFeature.FAIL_ON_NULL_FOR_PRIMITIVES)
            .build());
  }

  /** The mapper itself stays as it is. */
  public Jackson2Codec(ObjectMapper mapper) {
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
    return writer.writeValueAsString(value);
  }

  @Override
  public Object read(String json, Type type) throws IOException {
    try {
      return reader.forType(type).readValue(json);
    } catch (JsonProcessingException e) {
      e.clearLocation();
      throw e;
    }
  }
}
