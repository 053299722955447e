package dev.duely.test;

import java.io.IOException;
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
              var seen = new StringBuilder();
              for (int next = client.getInputStream().read();
                  next >= 0 && seen.append((char) next).indexOf(word) < 0;
                  next = client.getInputStream().read()) {
                master.getOutputStream().write(next);
              }
            }
          }
        });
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
