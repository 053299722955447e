package dev.duely.test;

import dev.duely.DuelyClient;
import dev.duely.DuelySettings;
import dev.duely.DuelyWorker;
import dev.duely.JobRegistry;
import dev.duely.UnreachableException;
import dev.duely.internal.Masters;
import dev.duely.internal.Time;
import duely.v1.Api;
import duely.v1.SchedulerGrpc;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;

/**
 * An empty {@code duely dev} of a test's own. The program is the variable {@code DUELY_PROGRAM}, or
 * else the {@code duely} on the {@code PATH}.
 */
public final class DevServer implements AutoCloseable {
  private static final Duration PATIENCE = Duration.ofSeconds(60);

  private final Path directory;
  private final String address;
  private final Process process;
  private final Thread killer;
  private final DuelyClient client;
  private final List<DuelyWorker> workers = new CopyOnWriteArrayList<>();

  private DevServer() throws IOException {
    directory = Files.createTempDirectory("duely-");
    try (var socket = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
      address = "127.0.0.1:" + socket.getLocalPort();
    }
    var command =
        new ProcessBuilder(
            System.getenv().getOrDefault("DUELY_PROGRAM", "duely"),
            "dev",
            "--listen",
            address,
            "--data-dir",
            directory.resolve("data").toString());
    // The test's own variables, such as a token for production, must not apply.
    command.environment().keySet().removeIf(name -> name.startsWith("DUELY_"));
    process =
        command.redirectErrorStream(true).redirectOutput(directory.resolve("log").toFile()).start();
    killer = new Thread(process::destroyForcibly);
    Runtime.getRuntime().addShutdownHook(killer);
    client = new DuelyClient(settings());
  }

  /** Returns when the server answers. */
  public static DevServer start() {
    DevServer server;
    try {
      server = new DevServer();
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot start `duely dev`: put `duely` on PATH, or set DUELY_PROGRAM", e);
    }
    try {
      server.awaitAnswer();
      return server;
    } catch (RuntimeException e) {
      server.close();
      throw e;
    }
  }

  /** {@code HOST:PORT}, as {@code duely.server} takes it. */
  public String address() {
    return address;
  }

  /** New settings for this server, whatever the environment says. */
  public DuelySettings settings() {
    return new DuelySettings().server(address).drainTimeout(Duration.ZERO);
  }

  public DuelyClient client() {
    return client;
  }

  /** Runs a worker in this JVM until the server is closed, and waits until its jobs are applied. */
  public DuelyWorker startWorker(JobRegistry jobs) throws InterruptedException {
    var worker = new DuelyWorker(jobs, settings().name("test-" + workers.size())).start();
    workers.add(worker);
    if (!worker.awaitReady(PATIENCE)) {
      throw new UnreachableException("the worker is not ready: " + worker.problem().orElse(""));
    }
    return worker;
  }

  @Override
  public void close() {
    workers.forEach(DuelyWorker::close);
    client.close();
    process.destroyForcibly().onExit().join();
    Runtime.getRuntime().removeShutdownHook(killer);
    try (Stream<Path> files = Files.walk(directory)) {
      files.sorted(Comparator.reverseOrder()).forEach(file -> file.toFile().delete());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private void awaitAnswer() {
    long end = Time.after(PATIENCE);
    try (var masters = new Masters(settings())) {
      while (true) {
        try {
          masters.send(
              SchedulerGrpc.getListJobsMethod(), Api.ListJobsRequest.getDefaultInstance(), true);
          return;
        } catch (UnreachableException e) {
          if (!process.isAlive() || Time.now() >= end) {
            throw new UnreachableException(
                "`duely dev` did not start:\n" + Files.readString(directory.resolve("log")));
          }
        }
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
