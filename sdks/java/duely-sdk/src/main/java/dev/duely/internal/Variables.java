package dev.duely.internal;

import dev.duely.DuelySettings;
import dev.duely.SettingsException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.stream.Stream;

/** Reads settings from the {@code DUELY_} variables. An empty one counts as not set. */
public final class Variables {
  private final Map<String, String> environment;

  private Variables(Map<String, String> environment) {
    this.environment = environment;
  }

  public static DuelySettings read(Map<String, String> environment) {
    var settings = new DuelySettings();
    var variables = new Variables(environment);
    variables.ifSet("SERVER", settings::server);
    variables.ifSet("TOKEN", settings::token);
    variables.ifSet("TOKEN_FILE", text -> settings.tokenFile(Path.of(text)));
    variables.ifSet("NAMESPACE", settings::namespace);
    variables.ifSet("TLS_CA", text -> settings.tlsCa(Path.of(text)));
    variables.ifSet("TLS_NAME", settings::tlsName);
    variables.ifSet("QUEUE", settings::queue);
    variables.ifSet("NAME", settings::name);
    variables.ifSet("SLOTS", text -> settings.slots(count(text)));
    variables.ifSet("FAST_SLOTS", text -> settings.fastSlots(count(text)));
    variables.ifSet("HANDLER_SLOTS", settings::handlerSlots);
    variables.ifSet("SECRETS_DIR", text -> settings.secretsDir(Path.of(text)));
    variables.ifSet("DRAIN_TIMEOUT", text -> settings.drainTimeout(Durations.parse(text)));
    variables.ifSet("KILL_GRACE", text -> settings.killGrace(Durations.parse(text)));
    variables.ifSet("LISTEN", settings::listen);
    variables.ifSet("LABEL", text -> list(text).forEach(label -> pair(label, settings::label)));
    variables.ifSet(
        "SECRET",
        text -> list(text).forEach(name -> settings.secret(name, variables.secret(name))));
    return settings;
  }

  static List<String> list(String text) {
    return Stream.of(text.split(",")).map(String::strip).filter(part -> !part.isEmpty()).toList();
  }

  static void pair(String text, BiConsumer<String, String> use) {
    int equals = text.indexOf('=');
    Arguments.check(equals > 0, "expected KEY=VALUE, not `" + text + "`");
    use.accept(text.substring(0, equals).strip(), text.substring(equals + 1).strip());
  }

  private static int count(String text) {
    Arguments.check(text.matches("\\d{1,9}"), "expected a whole number, not `" + text + "`");
    return Integer.parseInt(text);
  }

  private String secret(String name) {
    // Whoever wrote NAME=VALUE must not find the value in a log.
    Arguments.check(Secrets.NAME.matcher(name).matches(), "expected the names of variables");
    Arguments.check(environment.containsKey(name), "the environment has no variable " + name);
    return environment.get(name);
  }

  private void ifSet(String name, Consumer<String> use) {
    try {
      Protos.optional(environment.getOrDefault("DUELY_" + name, "")).ifPresent(use);
    } catch (IllegalArgumentException e) {
      throw new SettingsException("DUELY_" + name + ": " + e.getMessage());
    }
  }
}
