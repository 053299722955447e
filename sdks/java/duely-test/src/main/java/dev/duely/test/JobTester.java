package dev.duely.test;

import dev.duely.ItemOutcome;
import dev.duely.JobHandler;
import dev.duely.JobRegistry;
import dev.duely.internal.Arguments;
import dev.duely.internal.Binding;
import dev.duely.internal.Catalog;
import dev.duely.internal.Time;
import duely.worker.v1.Worker.Phase;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/**
 * Runs handlers on the test's thread, with no server and on a clock that only the test moves.
 * Values go through JSON as on a worker, and a handler that waits is suspended and replayed.
 *
 * <pre>{@code
 * TestRun run = JobTester.of(new Orders()).job("order").input(order).start();
 * run.signal("packed", parcel);
 * assertThat(run.result(Receipt.class)).isEqualTo(receipt);
 * }</pre>
 */
public final class JobTester {
  private final Catalog catalog;
  private final Map<String, Binding> fakes = new HashMap<>();
  private final List<TestRun> runs = new ArrayList<>();
  private long now = Time.unix(Instant.now());
  private boolean replays;

  private JobTester(JobRegistry jobs) {
    catalog = jobs.catalog();
  }

  /** For the annotated methods of these objects. */
  public static JobTester of(Object... targets) {
    return of(new JobRegistry("test").register(targets));
  }

  /** In a Spring test, inject the registry, which has the application's proxies and its mapper. */
  public static JobTester of(JobRegistry jobs) {
    return new JobTester(jobs);
  }

  /**
   * Starts each handler again after each of its steps. A side effect outside a step then happens
   * many times, and a handler that takes another path fails the test.
   */
  public JobTester replayAfterEveryStep() {
    replays = true;
    return this;
  }

  /** Runs this in place of a child's job. Any other child runs its real handler. */
  public <I> JobTester fake(String job, Class<I> input, JobHandler<? super I> handler) {
    fakes.put(
        job,
        new JobRegistry("fake")
            .handler(job, input, handler)
            .catalog()
            .handler(job, Phase.PHASE_MAIN)
            .orElseThrow());
    return this;
  }

  /** A run of a job or a handler. For a map job, this is the map of one item or one batch. */
  public TestJob job(String name) {
    return new TestJob(this, name, Phase.PHASE_MAIN, List.of());
  }

  /** A map job's split, whose items are in {@link TestRun#items}. */
  public TestJob split(String name) {
    return new TestJob(this, name, Phase.PHASE_SPLIT, List.of());
  }

  /** A map job's reduce, over these outcomes. */
  public TestJob reduce(String name, List<? extends ItemOutcome<?, ?>> outcomes) {
    return new TestJob(this, name, Phase.PHASE_REDUCE, outcomes);
  }

  public Instant now() {
    return Time.instant(now);
  }

  /** Moves the clock, through each sleep, backoff and timeout on the way. */
  public void advance(Duration duration) {
    long end = now + Time.micros(Arguments.notNegative("duration", duration));
    while (nextTimer() <= end) {
      skip();
    }
    now = end;
  }

  Catalog catalog() {
    return catalog;
  }

  boolean replays() {
    return replays;
  }

  long micros() {
    return now;
  }

  Binding handler(String name, Phase phase) {
    return Optional.ofNullable(fakes.get(name))
        .or(() -> catalog.handler(name, phase))
        .orElseThrow(
            () ->
                new AssertionError(
                    "there is no handler for " + name + "; register it, or fake it"));
  }

  /** The run starts at the next {@link #settle}. */
  TestRun add(TestJob job) {
    var run = new TestRun(this, job, "r-" + (runs.size() + 1));
    runs.add(run);
    return run;
  }

  /** Runs handlers until all have ended or wait. */
  void settle() {
    boolean moved = true;
    while (moved) {
      moved = false;
      for (TestRun run : List.copyOf(runs)) {
        moved |= run.proceed();
      }
    }
  }

  /** Moves the clock to the next timer. Returns false if there is none. */
  boolean skip() {
    long next = nextTimer();
    if (next != Time.NEVER) {
      now = Math.max(now, next);
      settle();
    }
    return next != Time.NEVER;
  }

  private long nextTimer() {
    return runs.stream().mapToLong(TestRun::nextTimer).min().orElse(Time.NEVER);
  }
}
