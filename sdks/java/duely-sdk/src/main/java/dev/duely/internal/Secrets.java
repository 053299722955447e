package dev.duely.internal;

import dev.duely.DuelyException;
import dev.duely.DuelySettings;
import dev.duely.SettingsException;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** The secrets that a worker offers. */
final class Secrets {
  /** A name that stays inside the directory, and passes over Kubernetes' own {@code ..data}. */
  static final Pattern NAME = Pattern.compile("[A-Za-z0-9_-][A-Za-z0-9_.-]*");

  private final Map<String, String> values;
  private final Path directory;

  Secrets(DuelySettings settings) {
    values = settings.secrets();
    directory = settings.secretsDir().orElse(null);
    if (directory != null && !Files.isDirectory(directory)) {
      throw new SettingsException("secretsDir: " + directory + " is not a directory");
    }
  }

  /** In order. A directory that cannot be read offers none. */
  List<String> names() {
    SortedSet<String> names = new TreeSet<>(values.keySet());
    var files =
        directory == null
            ? null
            : directory
                .toFile()
                .listFiles(file -> file.isFile() && NAME.matcher(file.getName()).matches());
    if (files != null) {
      Stream.of(files).forEach(file -> names.add(file.getName()));
    }
    return List.copyOf(names);
  }

  String value(String name) {
    if (values.containsKey(name)) {
      return values.get(name);
    } else if (directory == null || !NAME.matcher(name).matches()) {
      throw new DuelyException("this worker does not offer the secret " + name);
    }
    try {
      // Editors add a byte order mark and a line break, which are no part of the secret.
      return Files.readString(directory.resolve(name)).replaceAll("\\A\\uFEFF|\\r?\\n\\z", "");
    } catch (IOException e) {
      throw new DuelyException("cannot read the secret " + name + " as UTF-8 text: " + e);
    }
  }
}
