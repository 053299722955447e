package dev.duely.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class TokenFileTest {
  private static final class Nowhere extends Channel {
    @Override
    public String authority() {
      return "";
    }

    @Override
    public <Q, A> ClientCall<Q, A> newCall(MethodDescriptor<Q, A> method, CallOptions options) {
      return new ClientCall<>() {
        @Override
        public void start(Listener<A> listener, Metadata headers) {}

        @Override
        public void request(int count) {}

        @Override
        public void cancel(String message, Throwable cause) {}

        @Override
        public void halfClose() {}

        @Override
        public void sendMessage(Q message) {}
      };
    }
  }

  @Test
  void eachCallHasTheLastGoodToken(@TempDir Path dir) throws IOException {
    Path file = Files.writeString(dir.resolve("token"), "first");
    var settings = Variables.read(Map.of("DUELY_TOKEN", "a", "DUELY_TOKEN_FILE", file.toString()));
    var tokens = new TokenFile(settings.tokenFile().orElseThrow());
    for (String text : List.of("\uFEFFsecond\r\n", "")) {
      Files.writeString(file, text);
      var headers = new Metadata();
      tokens.interceptCall(null, CallOptions.DEFAULT, new Nowhere()).start(null, headers);
      var name = Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);
      assertThat(headers.getAll(name)).containsExactly("Bearer second");
    }
    assertThat(settings.token("own").tokenFile()).isEmpty();
  }
}
