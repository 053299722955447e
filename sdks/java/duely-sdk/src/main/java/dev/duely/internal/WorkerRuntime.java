package dev.duely.internal;

import dev.duely.DuelyException;
import dev.duely.DuelySettings;
import dev.duely.SettingsException;
import dev.duely.StepContext;
import duely.worker.v1.Worker.Ending;
import duely.worker.v1.Worker.Hello;
import duely.worker.v1.Worker.Outcome;
import duely.worker.v1.Worker.Start;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicInteger;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A worker's life, from its start to the end of its drain. */
public final class WorkerRuntime {
  private static final Logger LOG = LoggerFactory.getLogger(WorkerRuntime.class);
  private static final long TICK_MILLIS = 40;
  private static final long GOODBYE_MILLIS = 1000;
  private static final long COMMIT_WAIT = 10 * Time.SECOND;

  private final Catalog catalog;
  private final String name;
  private final String listen;
  private final Duration drainTimeout;
  private final Secrets secrets;
  private final Ledger ledger;
  private final Connection connection;
  private final Channels channels;
  private final RecentItems recentItems = new RecentItems();
  // The slots bound it. A fixed size would lose a place to each handler that is left running.
  private final ExecutorService handlers = Executors.newCachedThreadPool(daemons("duely-handler-"));
  private final Thread streams;
  private final Thread timers;
  private Runnable stopProbes = () -> {};
  private volatile boolean draining;
  private volatile DuelyException failure;

  public WorkerRuntime(Catalog catalog, DuelySettings settings) {
    if (settings.slots() < 1) {
      throw new SettingsException("slots: must be at least 1");
    } else if (settings.fastSlots() < 0 || settings.fastSlots() > settings.slots()) {
      throw new SettingsException(
          "fastSlots: must be from 0 to slots, which is " + settings.slots());
    }
    this.catalog = catalog;
    name = settings.name().isEmpty() ? defaultName() : settings.name();
    listen = settings.listen();
    drainTimeout = settings.drainTimeout();
    secrets = new Secrets(settings);
    var hello =
        Hello.newBuilder()
            .setId(new SecureRandom().nextLong() | 1)
            .setName(name)
            .setNamespace(settings.namespace())
            .setQueue(settings.queue())
            .setFastSlots(settings.fastSlots())
            .setHandlerSlots(settings.handlerSlots())
            .setResizable(true)
            .putAllLabels(settings.labels())
            .setVersion(
                "java "
                    + Objects.requireNonNullElse(
                        WorkerRuntime.class.getPackage().getImplementationVersion(), "unpackaged"));
    catalog.describe(hello);
    if (catalog.hasOnlyJobsOfOtherQueues(settings.queue())) {
      LOG.warn("this worker serves the queue {}, but none of its jobs has it", settings.queue());
    }
    var endpoint = new Endpoint(settings);
    ledger = new Ledger(settings.slots(), settings.fastSlots(), settings.killGrace(), this::launch);
    connection = new Connection(endpoint, hello.build(), catalog, secrets, ledger, this::drain);
    channels = new Channels(endpoint, Duration.ofSeconds(4));
    streams = thread("duely-stream", connection::run);
    streams.setDaemon(true);
    timers = thread("duely-timers", this::live);
    timers.setDaemon(false);
  }

  public synchronized void start() {
    if (timers.getState() != Thread.State.NEW) {
      throw new IllegalStateException("a worker starts only once");
    }
    if (!listen.isEmpty()) {
      stopProbes = Probes.serve(listen, this::problem);
    }
    streams.start();
    timers.start();
  }

  public boolean awaitReady(Duration timeout, boolean onlyIfReachable) throws InterruptedException {
    long end = Time.after(timeout);
    while (connection.welcome() == null) {
      if (failure != null) {
        awaitTermination();
      } else if (Time.now() >= end
          || !timers.isAlive()
          || onlyIfReachable && connection.isUnreachable()) {
        return false;
      }
      Thread.sleep(10);
    }
    return true;
  }

  public String problem() {
    if (failure != null) {
      return failure.getMessage();
    }
    return !draining
        ? connection.problem()
        : timers.isAlive() ? "the worker is draining" : "the worker has stopped";
  }

  public boolean isDraining() {
    return draining;
  }

  public void drain() {
    draining = true;
    ledger.drain();
  }

  public void awaitTermination() throws InterruptedException {
    timers.join();
    if (failure != null) {
      throw failure;
    }
  }

  public void close() {
    drain();
    try {
      timers.join();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  /** The threads get the application's class loader, whichever thread asks for them. */
  static ThreadFactory daemons(String prefix) {
    var count = new AtomicInteger();
    ClassLoader loader = Thread.currentThread().getContextClassLoader();
    return work -> {
      var thread = new Thread(work, prefix + count.incrementAndGet());
      thread.setDaemon(true);
      thread.setContextClassLoader(loader);
      return thread;
    };
  }

  private Thread thread(String threadName, StepContext.Action work) {
    return new Thread(
        () -> {
          try {
            work.run();
          } catch (DuelyException e) {
            LOG.error("the worker has stopped: {}", e.getMessage());
            failure = e;
          } catch (Throwable e) {
            LOG.error("the worker has stopped", e);
            failure = new DuelyException("the worker has stopped: " + e, e);
          }
        },
        threadName);
  }

  private void launch(Attempt attempt) {
    try {
      handlers.execute(() -> run(attempt));
    } catch (OutOfMemoryError e) {
      LOG.error("cannot start a thread for {}", attempt, e);
      ledger.stop(attempt, Ending.ENDING_HANDED_BACK, "");
    }
  }

  private void run(Attempt attempt) {
    Start start = attempt.start;
    var outcome =
        Outcome.newBuilder()
            .setEnding(Ending.ENDING_FAILED)
            .setError("the worker could not describe the handler's error; see its own log");
    try (var transfers =
        new Transfers(start, attempt.book, () -> channels.to(connection.gateway()), recentItems)) {
      var host = new WorkerHost(name, connection.welcome(), secrets, ledger, attempt, transfers);
      outcome =
          new Invocation(start, host, attempt.book, catalog.codec())
              .run(catalog.handler(start.getAction().getHandler(), start.getPhase()));
    } finally {
      ledger.finish(attempt, outcome);
    }
  }

  private void live() throws InterruptedException {
    try {
      while (!draining && failure == null) {
        tick();
      }
      if (failure == null && finishAttempts()) {
        connection.sayGoodbye();
        streams.join(GOODBYE_MILLIS);
      }
    } finally {
      connection.close();
      ledger
          .busy()
          .forEach(attempt -> ledger.stop(attempt, Ending.ENDING_LOST, "the worker has stopped"));
      handlers.shutdown();
      channels.close();
      stopProbes.run();
    }
  }

  private void tick() throws InterruptedException {
    Thread.sleep(TICK_MILLIS);
    ledger.tick();
    connection.watch();
  }

  /** Returns whether every report was committed. */
  private boolean finishAttempts() throws InterruptedException {
    LOG.info("draining; attempts that still run: {}", ledger.busy().size());
    long interruptAt = Time.after(drainTimeout);
    long giveUpAt = Time.NEVER;
    for (tick(); ledger.unreported() > 0; tick()) {
      List<Attempt> busy = ledger.busy();
      if (busy.isEmpty()) {
        giveUpAt = Math.min(giveUpAt, Time.now() + COMMIT_WAIT);
      } else if (Time.now() >= interruptAt) {
        busy.forEach(attempt -> ledger.stop(attempt, Ending.ENDING_INTERRUPTED, ""));
      }
      if (Time.now() >= giveUpAt) {
        LOG.error("no master took {} reports, so their tasks may run again", ledger.unreported());
        return false;
      }
    }
    return true;
  }

  private static String defaultName() {
    String host;
    try {
      host = InetAddress.getLocalHost().getHostName();
    } catch (UnknownHostException e) {
      host = System.getenv().getOrDefault("HOSTNAME", "worker");
    }
    return host + "-" + ProcessHandle.current().pid();
  }
}
