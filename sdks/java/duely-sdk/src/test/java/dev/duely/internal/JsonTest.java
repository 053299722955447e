package dev.duely.internal;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import dev.duely.Jackson2Codec;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class JsonTest {
  @Test
  void numbersKeepTheirDigitsWhateverTheMapperSays() throws IOException {
    String json = "{\"id\":9223372036854775807,\"amount\":12345678901234567890.100}";
    var codec = new Jackson2Codec(new ObjectMapper().enable(SerializationFeature.INDENT_OUTPUT));
    for (Class<?> type : List.of(Object.class, Map.class, JsonNode.class)) {
      assertThat(codec.write(codec.read(json, type))).isEqualTo(json);
    }
    assertThatThrownBy(() -> codec.read("1.5", long.class)).isInstanceOf(IOException.class);
  }

  @Test
  void maskingKeepsJsonValidAndItsNumbersAsTheyAre() {
    var mask = new Mask(List.of("pass \"word\"", "1.10", ""));
    assertThat(mask.json("{\"a\":[1.10,\"my pass \\\"word\\\"!\"]}"))
        .isEqualTo("{\"a\":[1.10,\"my ***!\"]}");
    assertThat(mask.text("?q=pass+%22word%22&r=pass%20%22word%22")).isEqualTo("?q=***&r=***");
  }

  @Test
  void textThatIsNotOneJsonValueBecomesAString() {
    assertThat(Json.orString("[1]")).isEqualTo("[1]");
    assertThat(Json.orString("1 2")).isEqualTo("\"1 2\"");
    assertThat(Json.orString("\"open")).isEqualTo("\"\\\"open\"");
  }
}
