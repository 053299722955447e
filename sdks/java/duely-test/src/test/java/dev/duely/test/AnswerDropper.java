package dev.duely.test;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** A proxy that breaks a connection as soon as a request with a certain word has come on it. */
final class AnswerDropper implements AutoCloseable {
  private final ServerSocket listener = new ServerSocket(0, 8, InetAddress.getByName("127.0.0.1"));
  private final ExecutorService threads = Executors.newCachedThreadPool();

  AnswerDropper(String server, String word) throws IOException {
    threads.submit(
        () -> {
          while (true) {
            try (Socket client = listener.accept();
                var master =
                    new Socket(listener.getInetAddress(), Integer.parseInt(server.split(":")[1]))) {
              threads.submit(() -> master.getInputStream().transferTo(client.getOutputStream()));
              forwardUntil(word, client.getInputStream(), master.getOutputStream());
            }
          }
        });
  }

  private static void forwardUntil(String word, InputStream from, OutputStream to)
      throws IOException {
    var seen = new StringBuilder();
    byte[] buffer = new byte[8192];
    for (int size = from.read(buffer); size >= 0; size = from.read(buffer)) {
      if (seen.append(new String(buffer, 0, size, UTF_8)).indexOf(word) >= 0) {
        return;
      }
      to.write(buffer, 0, size);
    }
  }

  String address() {
    return "127.0.0.1:" + listener.getLocalPort();
  }

  @Override
  public void close() throws IOException {
    listener.close();
    threads.shutdownNow();
  }
}
