package dev.duely.spring;

import dev.duely.DuelySettings;
import dev.duely.DuelyWorker;
import dev.duely.JobRegistry;
import dev.duely.SettingsException;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.context.SmartLifecycle;

/**
 * Starts the worker after the rest of the application, and drains it before the rest stops. An
 * application with no handler gets no worker.
 */
public final class DuelyWorkerLifecycle implements SmartLifecycle {
  private static final Logger LOG = LoggerFactory.getLogger(DuelyWorkerLifecycle.class);

  /** An Actuator status, and its details. */
  record Health(String status, Map<String, String> details) {}

  private final JobRegistry jobs;
  private final DuelySettings settings;
  private final Duration startupTimeout;
  private volatile DuelyWorker worker;

  DuelyWorkerLifecycle(JobRegistry jobs, DuelySettings settings, Duration startupTimeout) {
    this.jobs = jobs;
    this.settings = settings;
    this.startupTimeout = startupTimeout;
  }

  /** A bad declaration or a refused token fails the start. A master that is away does not. */
  @Override
  public synchronized void start() {
    if (worker != null || jobs.catalog().isEmpty()) {
      return;
    } else if (jobs.catalog().declaresJobs() && jobs.catalog().owner().isEmpty()) {
      throw new SettingsException(
          "set spring.application.name or duely.application, which becomes the owner of the jobs");
    }
    DuelyWorker started = new DuelyWorker(jobs, settings).start();
    try {
      if (!started.awaitReadyIfReachable(startupTimeout)) {
        LOG.warn("starting with no Duely master, and trying on: {}", started.problem().orElse(""));
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    worker = started;
  }

  /** This blocks, so that only {@code duely.drain-timeout} bounds the drain. */
  @Override
  public synchronized void stop() {
    if (worker != null) {
      worker.close();
      worker = null;
    }
  }

  @Override
  public boolean isRunning() {
    return worker != null;
  }

  Health health() {
    DuelyWorker current = worker;
    if (jobs.catalog().isEmpty()) {
      return new Health("UP", Map.of("worker", "the application has no handler"));
    }
    Optional<String> problem =
        current == null ? Optional.of("the worker is not running") : current.problem();
    Map<String, String> details =
        new TreeMap<>(Map.of("namespace", settings.namespace(), "queue", settings.queue()));
    problem.ifPresent(text -> details.put("problem", text));
    return new Health(
        problem.isEmpty()
            ? "UP"
            : current == null || current.isDraining() ? "OUT_OF_SERVICE" : "DOWN",
        details);
  }
}
