package shop;

import static org.assertj.core.api.Assertions.assertThat;

import dev.duely.TypeRef;
import dev.duely.test.DevServer;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;

class ShopTest {
  private static final String ID = "9007199254740993";
  private static final String AMOUNT = "12345678901234567890.10";

  private final HttpClient http = HttpClient.newHttpClient();

  @Test
  void anOrderGoesThroughARealServer() throws Exception {
    try (DevServer server = DevServer.start();
        var shop =
            SpringApplication.run(
                Shop.class,
                "--duely.server=" + server.address(),
                "--duely.startup-timeout=2m",
                "--server.address=127.0.0.1",
                "--server.port=0",
                "--spring.jackson.property-naming-strategy=SNAKE_CASE")) {
      assertThat(send(shop, "GET", "/actuator/health/duely", "")).contains("\"status\":\"UP\"");

      String run =
          send(shop, "POST", "/orders", "{\"id\": " + ID + ", \"amount\": " + AMOUNT + "}");
      send(shop, "POST", "/orders/" + ID + "/packed/parcel-7", "");

      assertThat(send(shop, "GET", "/runs/" + run, ""))
          .contains("\"id\":" + ID, "\"amount\":" + AMOUNT, "sent in parcel-7 with invoice-" + ID);
      assertThat(server.client().result(run, new TypeRef<Map<String, Object>>() {}, null))
          .containsKey("final_state");
      assertThat(server.client().logs(run)).contains("moving " + AMOUNT);
    }
  }

  private String send(ConfigurableApplicationContext shop, String method, String path, String body)
      throws Exception {
    var request =
        HttpRequest.newBuilder(
                URI.create(
                    "http://127.0.0.1:"
                        + shop.getEnvironment().getProperty("local.server.port")
                        + path))
            .header("content-type", "application/json")
            .method(method, HttpRequest.BodyPublishers.ofString(body));
    var response = http.send(request.build(), HttpResponse.BodyHandlers.ofString());
    assertThat(response.statusCode()).as(response.body()).isEqualTo(200);
    return response.body();
  }
}
