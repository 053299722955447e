package dev.duely.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import dev.duely.SettingsException;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** {@code /healthz} and {@code /readyz}, for an orchestrator. */
final class Probes {
  private Probes() {}

  /** {@code problem} says why the worker is not ready. Returns what stops the serving. */
  static Runnable serve(String listen, Supplier<String> problem) {
    Matcher address = Pattern.compile("(.+):(\\d{1,5})").matcher(listen);
    if (!address.matches()) {
      throw new SettingsException("listen: expected HOST:PORT, not `" + listen + "`");
    }
    try {
      HttpServer server =
          HttpServer.create(
              new InetSocketAddress(address.group(1), Integer.parseInt(address.group(2))), 0);
      // A client that never finishes its request must not hold up the others.
      ExecutorService threads =
          Executors.newCachedThreadPool(WorkerRuntime.daemons("duely-probe-"));
      server.setExecutor(threads);
      server.createContext("/", exchange -> answer(exchange, problem.get()));
      server.start();
      return () -> {
        server.stop(0);
        threads.shutdown();
      };
    } catch (IOException | IllegalArgumentException e) {
      throw new SettingsException("listen: cannot listen on " + listen + ": " + e.getMessage());
    }
  }

  private static void answer(HttpExchange exchange, String problem) throws IOException {
    switch (exchange.getRequestURI().getPath()) {
      case "/healthz" -> send(exchange, 200, "ok");
      case "/readyz" ->
          send(exchange, problem.isEmpty() ? 200 : 503, problem.isEmpty() ? "ok" : problem);
      default -> send(exchange, 404, "there are only /healthz and /readyz");
    }
  }

  private static void send(HttpExchange exchange, int status, String text) throws IOException {
    try (exchange) {
      byte[] body = (text + "\n").getBytes(UTF_8);
      exchange.getResponseHeaders().set("Content-Type", "text/plain; charset=utf-8");
      exchange.sendResponseHeaders(status, body.length);
      exchange.getResponseBody().write(body);
    }
  }
}
