package dev.duely.internal;

import dev.duely.AttemptStoppedError;
import duely.worker.v1.Worker.Ending;
import duely.worker.v1.Worker.Heartbeat;
import duely.worker.v1.Worker.Lock;
import duely.worker.v1.Worker.Outcome;
import duely.worker.v1.Worker.Progress;
import duely.worker.v1.Worker.Start;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/** What the ledger knows of one running attempt. The ledger's monitor guards its fields. */
final class Attempt {
  /** A lock that the handler holds, or waits for while it has no fencing token. */
  record NamedLock(Lock.Builder listed, CompletableFuture<Long> answer) {}

  final Start start;
  final long claim;
  final boolean fastOnly;
  final StepBook book = new StepBook();
  final Output output;
  final Map<Long, NamedLock> locks = new LinkedHashMap<>();

  long began = Time.NEVER;
  long beganUnix;
  long active = Time.NEVER;
  Progress progress;
  String state;

  /** The latest one that is not yet in a report. */
  String checkpoint;

  long checkpointReport;
  int items;
  CompletableFuture<Void> chunkCommitted = new CompletableFuture<>();

  /** Set when the handler has ended. It is reported after the last piece of the log. */
  Outcome outcome;

  /** The first reason for which it was stopped, if it was. */
  Ending stoppedBy;

  String cause = "";
  long graceEnd = Time.NEVER;
  boolean interruptedAgain;

  Attempt(Start start, boolean fastOnly) {
    this.start = start;
    this.claim = start.getClaim();
    this.fastOnly = fastOnly;
    this.output = new Output(start.getToken());
  }

  static String describe(Start start) {
    return "task " + start.getTask() + " of run " + start.getRunId() + " of " + start.getJob();
  }

  boolean isRunning() {
    return stoppedBy == null && outcome == null;
  }

  void describeIn(Heartbeat.Builder heartbeat) {
    locks.values().forEach(lock -> heartbeat.addLocks(lock.listed()));
    if (!start.getLock().isEmpty()) {
      heartbeat.addLocks(
          Lock.newBuilder()
              .setId(claim)
              .setClaim(claim)
              .setName(start.getLock())
              .setFencingToken(start.getFencingToken()));
    }
    if (progress != null) {
      heartbeat.addProgress(progress);
    }
  }

  /** Why the cluster may be about to give the task to another worker, if it may. */
  Optional<String> cutOff(long now, long alive, long locked) {
    if (now - alive >= start.getMaxSilenceUs()) {
      return Optional.of("no master confirmed a heartbeat for " + seconds(start.getMaxSilenceUs()));
    } else if (now - locked >= start.getMaxLockSilenceUs() && holdsLock()) {
      return Optional.of(
          "no master confirmed its lock for " + seconds(start.getMaxLockSilenceUs()));
    }
    return Optional.empty();
  }

  Optional<Ending> overdue(long now) {
    if (began == Time.NEVER) {
      return Optional.empty();
    } else if (start.getTimeoutUs() > 0 && now - began - book.idleTime() >= start.getTimeoutUs()) {
      return Optional.of(Ending.ENDING_TIMED_OUT);
    } else if (start.getStallTimeoutUs() > 0 && now - active >= start.getStallTimeoutUs()) {
      return Optional.of(Ending.ENDING_STALLED);
    }
    return Optional.empty();
  }

  /** Wakes the handler wherever it waits for the server. */
  void endWaits() {
    book.stop();
    locks.values().removeIf(lock -> lock.answer().completeExceptionally(new AttemptStoppedError()));
    chunkCommitted.completeExceptionally(new AttemptStoppedError());
  }

  @Override
  public String toString() {
    return describe(start);
  }

  private boolean holdsLock() {
    return !start.getLock().isEmpty()
        || locks.values().stream().anyMatch(lock -> lock.listed().getFencingToken() != 0);
  }

  private static String seconds(long micros) {
    return Durations.format(Duration.of(micros, ChronoUnit.MICROS));
  }
}
