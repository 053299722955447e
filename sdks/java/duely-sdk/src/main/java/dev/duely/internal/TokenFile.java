package dev.duely.internal;

import dev.duely.SettingsException;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptor;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.stub.MetadataUtils;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** Gives each call the token that a file holds then. */
final class TokenFile implements ClientInterceptor {
  private final Path file;
  private volatile String last;

  TokenFile(Path file) {
    this.file = file;
    last = read();
  }

  @Override
  public <Q, A> ClientCall<Q, A> interceptCall(
      MethodDescriptor<Q, A> method, CallOptions options, Channel next) {
    try {
      last = read();
    } catch (SettingsException ignored) {
      // While the file is missing or half written, the last token stands.
    }
    var headers = new Metadata();
    var name = Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);
    headers.put(name, "Bearer " + last);
    return MetadataUtils.newAttachHeadersInterceptor(headers).interceptCall(method, options, next);
  }

  private String read() {
    try {
      String token = Files.readString(file).replace("\uFEFF", "").strip();
      if (!token.matches("[ -~]+")) {
        throw new SettingsException("tokenFile: " + file + " must hold one line of ASCII");
      }
      return token;
    } catch (IOException e) {
      throw new SettingsException("tokenFile: cannot read " + file + ": " + e);
    }
  }
}
