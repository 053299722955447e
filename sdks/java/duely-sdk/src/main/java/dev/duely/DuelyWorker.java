package dev.duely;

import dev.duely.internal.Protos;
import dev.duely.internal.WorkerRuntime;
import java.time.Duration;
import java.util.Optional;

/** Runs an application's handlers. It starts once, and keeps the JVM alive until it has stopped. */
public final class DuelyWorker implements AutoCloseable {
  private final WorkerRuntime runtime;

  /**
   * Checks the settings and the declarations, and starts nothing.
   *
   * @throws SettingsException if a setting is wrong
   * @throws DeclarationException if a map job lacks its split or its reduce
   */
  public DuelyWorker(JobRegistry jobs, DuelySettings settings) {
    runtime = new WorkerRuntime(jobs.catalog(), settings);
  }

  /** For a {@code main} method: works until the JVM shuts down or an operator drains it. */
  public void run() throws InterruptedException {
    Runtime.getRuntime().addShutdownHook(new Thread(this::close, "duely-shutdown"));
    start().awaitTermination();
  }

  /** Returns at once. The worker keeps trying until it reaches a master. */
  public DuelyWorker start() {
    runtime.start();
    return this;
  }

  /**
   * Waits until the server has applied the jobs, and returns false if the time runs out first.
   *
   * @throws DeclarationException if the server finds a mistake in a job
   * @throws RefusedException if it refuses the worker, as for a wrong token
   */
  public boolean awaitReady(Duration timeout) throws InterruptedException {
    return runtime.awaitReady(timeout, false);
  }

  /** As {@link #awaitReady}, but gives up as soon as no address takes a connection. */
  public boolean awaitReadyIfReachable(Duration timeout) throws InterruptedException {
    return runtime.awaitReady(timeout, true);
  }

  /** Why the worker takes no tasks now. It is empty while the worker is healthy. */
  public Optional<String> problem() {
    return Protos.optional(runtime.problem());
  }

  /** Whether it has been told to stop, here or by an operator. */
  public boolean isDraining() {
    return runtime.isDraining();
  }

  /** Takes no more tasks, and stops when its attempts have ended. Returns at once. */
  public void drain() {
    runtime.drain();
  }

  /** Waits until the worker has stopped. Throws as {@link #awaitReady} does if it was refused. */
  public void awaitTermination() throws InterruptedException {
    runtime.awaitTermination();
  }

  /** Drains the worker, and waits for that. */
  @Override
  public void close() {
    runtime.close();
  }
}
