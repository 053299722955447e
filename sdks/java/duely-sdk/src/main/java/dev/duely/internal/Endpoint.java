package dev.duely.internal;

import dev.duely.DuelySettings;
import dev.duely.SettingsException;
import io.grpc.ChannelCredentials;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.MetadataUtils;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** The masters' addresses and the credentials, for clients and workers alike. */
final class Endpoint {
  private static final int DEFAULT_PORT = 7420;
  private static final int MAX_MESSAGE_BYTES = 64 << 20;

  /** One master. */
  record Address(String host, int port, boolean tls) {
    @Override
    public String toString() {
      return host + ":" + port;
    }
  }

  private final List<Address> addresses;
  private final ChannelCredentials tls;
  private final String tlsName;
  private final Metadata headers = new Metadata();
  private final List<TokenFile> tokenFile;

  Endpoint(DuelySettings settings) {
    addresses =
        Variables.list(settings.server()).stream()
            .map(text -> address(text, settings.tlsCa().isPresent()))
            .toList();
    if (addresses.isEmpty()) {
      throw new SettingsException("server: no address was given");
    }
    tls = settings.tlsCa().map(Endpoint::trusting).orElseGet(TlsChannelCredentials::create);
    tlsName = settings.tlsName();
    tokenFile = settings.tokenFile().map(TokenFile::new).stream().toList();
    String token = tokenFile.isEmpty() ? settings.token().strip() : "";
    if (!token.matches("[ -~]*")) {
      throw new SettingsException("token: it holds a character that is not printable ASCII");
    } else if (!token.isEmpty()) {
      header("authorization", "Bearer " + token);
    }
    // A cluster that asks for no token records this as the actor.
    header("x-duely-user", System.getProperty("user.name", "").replaceAll("[^!-~]", "?"));
  }

  List<Address> addresses() {
    return addresses;
  }

  /** A connection of its own. Its calls fail when a ping goes unanswered for that long. */
  ManagedChannel connect(Address address, Duration silence) {
    ManagedChannelBuilder<?> builder =
        Grpc.newChannelBuilder(
                "dns:///" + address.toString().replace("[", "%5B").replace("]", "%5D"),
                address.tls() ? tls : InsecureChannelCredentials.create())
            .maxInboundMessageSize(MAX_MESSAGE_BYTES)
            .keepAliveTime(10, TimeUnit.SECONDS)
            .keepAliveTimeout(silence.toMillis(), TimeUnit.MILLISECONDS)
            .proxyDetector(target -> null)
            .disableRetry()
            .intercept(MetadataUtils.newAttachHeadersInterceptor(headers));
    tokenFile.forEach(builder::intercept);
    if (address.tls() && !tlsName.isEmpty()) {
      builder.overrideAuthority(tlsName);
    }
    return builder.build();
  }

  /** For a connection that fails, gRPC's own description is only "io exception". */
  static String describe(Status status) {
    String text = Objects.requireNonNullElse(status.getDescription(), status.getCode().name());
    for (Throwable cause = status.getCause(); cause != null; cause = cause.getCause()) {
      if (cause instanceof CertificateException) {
        return "its certificate is not trusted: " + cause.getMessage();
      }
      text = Objects.requireNonNullElse(cause.getMessage(), text);
    }
    return text;
  }

  @Override
  public String toString() {
    return addresses.stream().map(Address::toString).collect(Collectors.joining(", "));
  }

  private void header(String name, String value) {
    headers.put(Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER), value);
  }

  private static Address address(String text, boolean hasCa) {
    // Unlike java.net.URI, this takes the underscores that Compose puts in host names.
    Matcher parts =
        Pattern.compile("(?:(https?)://)?([\\w.-]+|\\[[\\p{XDigit}:.]+])(?::(\\d{1,5}))?/?")
            .matcher(text);
    if (!parts.matches() || parts.group(3) != null && Integer.parseInt(parts.group(3)) > 65535) {
      throw new SettingsException("server: expected HOST:PORT, not `" + text + "`");
    } else if (hasCa && "http".equals(parts.group(1))) {
      throw new SettingsException(
          "server: a CA certificate was given, so `" + text + "` must use https");
    }
    int port = parts.group(3) == null ? DEFAULT_PORT : Integer.parseInt(parts.group(3));
    return new Address(parts.group(2), port, hasCa || "https".equals(parts.group(1)));
  }

  private static ChannelCredentials trusting(Path file) {
    try {
      byte[] pem = Files.readAllBytes(file);
      if (CertificateFactory.getInstance("X.509")
          .generateCertificates(new ByteArrayInputStream(pem))
          .isEmpty()) {
        throw new CertificateException("it is empty");
      }
      return TlsChannelCredentials.newBuilder().trustManager(new ByteArrayInputStream(pem)).build();
    } catch (IOException | CertificateException e) {
      throw new SettingsException("tlsCa: cannot read a PEM certificate from " + file + ": " + e);
    }
  }
}
