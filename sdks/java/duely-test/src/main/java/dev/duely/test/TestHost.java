package dev.duely.test;

import dev.duely.JobLock;
import dev.duely.LockTimeoutException;
import dev.duely.internal.Durations;
import dev.duely.internal.Host;
import dev.duely.internal.StepBook;
import duely.worker.v1.Worker.StepRecord;
import duely.worker.v1.Worker.StepReport;
import duely.worker.v1.Worker.Welcome;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.stream.Stream;

/** Stands in for the worker, for one attempt. */
final class TestHost implements Host {
  private static final int MAX_BODY_BYTES = 8 << 20;
  private static final Welcome LIMITS =
      Welcome.newBuilder().setMaxValueBytes(64 << 10).setMaxBodyBytes(MAX_BODY_BYTES).build();

  /** What a run's attempts have done, besides their steps. */
  static final class Effects {
    final StringBuffer log = new StringBuffer();
    final List<Double> progress = Collections.synchronizedList(new ArrayList<>());
    final List<String> locks = Collections.synchronizedList(new ArrayList<>());
    final List<String> items = new ArrayList<>();
    volatile String state;
    volatile String checkpoint;
  }

  private final TestJob job;
  private final RecordedSteps steps;
  private final StepBook book;
  private final Effects effects;
  private final boolean replays;
  private volatile boolean replaying;

  TestHost(TestJob job, RecordedSteps steps, StepBook book, Effects effects, boolean replays) {
    this.job = job;
    this.steps = steps;
    this.book = book;
    this.effects = effects;
    this.replays = replays;
  }

  /** Whether it has stopped the attempt so that the next one replays it. */
  boolean isReplaying() {
    return replaying;
  }

  @Override
  public String worker() {
    return "test";
  }

  @Override
  public Welcome limits() {
    return LIMITS;
  }

  @Override
  public String secret(String name) {
    return job.secrets().get(name);
  }

  @Override
  public boolean begin() {
    if (job.isStopped()) {
      book.stop();
    }
    return true;
  }

  @Override
  public void log(String text) {
    effects.log.append(text);
  }

  @Override
  public void progress(double fraction, String message) {
    effects.progress.add(fraction);
  }

  @Override
  public void touch() {}

  @Override
  public void setState(String json) {
    effects.state = json;
  }

  @Override
  public void saveCheckpoint(String json) {
    effects.checkpoint = json;
  }

  @Override
  public JobLock lock(String name, Duration timeout) {
    if (job.isBusy(name)) {
      if (timeout == null) {
        throw new AssertionError("the handler would wait for ever for the lock " + name);
      }
      throw new LockTimeoutException(
          "the lock " + name + " was not free within " + Durations.format(timeout));
    }
    effects.locks.add(name);
    return new Held(effects.locks.size());
  }

  @Override
  public void sendItems(List<String> items) {
    effects.items.addAll(items);
  }

  @Override
  public List<String> readItems() {
    return List.of(job.message().getInput());
  }

  @Override
  public Stream<String> readOutcomes() {
    return job.outcomes().stream();
  }

  @Override
  public List<StepRecord> readSteps() {
    return steps.records();
  }

  /** Here a value is its own reference. */
  @Override
  public String readValue(String reference) {
    return reference;
  }

  @Override
  public String writeValue(String json) {
    return json;
  }

  @Override
  public void report(StepReport report) {
    StepRecord record = steps.apply(report);
    if (replays && !report.hasCancelled() && !book.isStopped()) {
      replaying = true;
      book.stop();
    }
    book.receive(record);
  }

  @Override
  public void suspend() {}

  private record Held(long fencingToken) implements JobLock {
    @Override
    public void close() {}
  }
}
