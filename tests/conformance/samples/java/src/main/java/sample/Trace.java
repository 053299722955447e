package sample;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.duely.JobContext;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** The file through which a test sees and steers a handler. */
final class Trace {
  private final String file;

  Trace(String file) {
    this.file = file;
  }

  /** Unlike a channel, this stream works on a thread that is interrupted. */
  void append(String line) {
    try (var out = new FileOutputStream(file, true)) {
      out.write((line + "\n").getBytes(UTF_8));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  long count(String prefix) throws IOException {
    return Files.readAllLines(Path.of(file)).stream()
        .filter(line -> line.startsWith(prefix))
        .count();
  }

  Path sibling(String suffix) {
    return Path.of(file + "." + suffix);
  }

  boolean has(String suffix) {
    return Files.exists(sibling(suffix));
  }

  void await(JobContext context, String suffix) throws InterruptedException {
    while (!has(suffix)) {
      if (context.isCancelled()) {
        throw new InterruptedException();
      }
      Thread.sleep(20);
    }
  }
}
