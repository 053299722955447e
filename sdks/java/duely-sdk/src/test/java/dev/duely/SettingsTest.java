package dev.duely;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.duely.internal.Variables;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SettingsTest {
  private static void assertRefused(DuelySettings settings, String message) {
    assertThatThrownBy(() -> new DuelyWorker(new JobRegistry("shop"), settings).start())
        .isInstanceOf(SettingsException.class)
        .hasMessageStartingWith(message);
  }

  @Test
  void variablesAreRead() {
    DuelySettings settings =
        Variables.read(
            Map.of(
                "DUELY_LABEL",
                "a=1, b=2",
                "DUELY_SECRET",
                "KEY",
                "KEY",
                "value",
                "DUELY_DRAIN_TIMEOUT",
                "1m30s",
                "DUELY_QUEUE",
                ""));
    assertThat(settings.labels()).isEqualTo(Map.of("a", "1", "b", "2"));
    assertThat(settings.secrets()).isEqualTo(Map.of("KEY", "value"));
    assertThat(settings.drainTimeout()).hasSeconds(90);
    assertThat(settings.queue()).isEqualTo("default");
  }

  @Test
  void aWrongVariableIsNamedButASecretIsNotShown() {
    Map.of(
            "DUELY_SLOTS",
            "many",
            "DUELY_KILL_GRACE",
            "3",
            "DUELY_LABEL",
            "gpu",
            "DUELY_SECRET",
            "KEY=hunter2")
        .forEach(
            (name, value) ->
                assertThatThrownBy(() -> Variables.read(Map.of(name, value)))
                    .hasMessageStartingWith(name + ": ")
                    .hasMessageNotContaining("hunter2"));
  }

  @Test
  void aWrongSettingIsNamed(@TempDir Path directory) throws IOException {
    assertRefused(new DuelySettings().server("ftp://127.0.0.1"), "server: ");
    assertRefused(new DuelySettings().server("127.0.0.1:70000"), "server: ");
    assertRefused(new DuelySettings().server(" , "), "server: ");
    assertRefused(new DuelySettings().token("a\nb"), "token: ");
    assertRefused(new DuelySettings().slots(0), "slots: ");
    assertRefused(new DuelySettings().slots(1).fastSlots(2), "fastSlots: ");
    assertRefused(new DuelySettings().listen("8080"), "listen: ");
    assertRefused(new DuelySettings().secretsDir(directory.resolve("none")), "secretsDir: ");
    assertRefused(
        new DuelySettings().tlsCa(Files.writeString(directory.resolve("ca"), "words")), "tlsCa: ");
  }
}
