package dev.duely.test;

import dev.duely.Approver;
import dev.duely.AttemptStoppedError;
import dev.duely.RunState;
import dev.duely.TypeRef;
import dev.duely.internal.Invocation;
import dev.duely.internal.Json;
import dev.duely.internal.StepBook;
import duely.worker.v1.Worker.Ending;
import duely.worker.v1.Worker.Outcome;
import duely.worker.v1.Worker.Start;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletionException;

/** A run in a {@link JobTester}. Each method that acts returns when all handlers are at rest. */
public final class TestRun {
  /** Time is skipped this often at most, since a handler may sleep in a loop for ever. */
  private static final int MAX_SKIPS = 100_000;

  private final JobTester tester;
  private final TestJob job;
  private final Start.Builder start;
  private final RecordedSteps steps;
  private final TestHost.Effects effects = new TestHost.Effects();
  private Outcome outcome;
  private Throwable error;
  private boolean due = true;

  TestRun(JobTester tester, TestJob job, String id) {
    this.tester = tester;
    this.job = job;
    this.steps = new RecordedSteps(tester);
    this.start = job.message().clone().setRunId(id).setTaskKey(id + "/main").setHasSteps(true);
    if (start.getDueUs() == 0) {
      start.setDueUs(tester.micros());
    }
  }

  public String id() {
    return start.getRunId();
  }

  /** {@code WAITING}, {@code SUCCEEDED}, {@code FAILED} or {@code CANCELLED}. It skips no time. */
  public RunState state() {
    if (outcome == null) {
      return RunState.WAITING;
    } else if (start.getCancelled() || job.isStopped()) {
      return RunState.CANCELLED;
    }
    return error == null ? RunState.SUCCEEDED : RunState.FAILED;
  }

  /** The names of the steps on record, in order. */
  public List<String> steps() {
    return steps.names();
  }

  /** The names of the steps that wait now. */
  public List<String> waitingFor() {
    return steps.waiting();
  }

  /** The run that this step started. */
  public TestRun child(String step) {
    return steps.child(step);
  }

  public TestRun signal(String name) {
    return signal(name, null);
  }

  public TestRun signal(String name, Object data) {
    return act(
        () -> steps.signal(name, Json.write(tester.catalog().codec(), "the signal's data", data)));
  }

  /** Each person counts once. Roles and the submitter are not checked. */
  public TestRun approve(String step, String by, String note) {
    return act(() -> steps.decide(step, new Approver(by, note), true));
  }

  public TestRun reject(String step, String by, String note) {
    return act(() -> steps.decide(step, new Approver(by, note), false));
  }

  /** The handler gets the cancellation at its first unfinished step. */
  public TestRun cancel() {
    return act(this::markCancelled);
  }

  /** Skips time until the run has ended. Fails the test if it would wait for ever. */
  public TestRun finish() {
    for (int skips = 0; outcome == null; skips++) {
      if (skips == MAX_SKIPS || !tester.skip()) {
        throw new AssertionError(start.getJob() + " does not end: it waits for " + waitingFor());
      }
    }
    return this;
  }

  /**
   * {@linkplain #finish Finishes} the run, and returns its result or throws the handler's error. A
   * checked exception comes in a {@link CompletionException}.
   */
  public <T> T result(TypeRef<T> type) {
    finish();
    if (error instanceof Error fatal) {
      throw fatal;
    } else if (error != null) {
      throw error instanceof RuntimeException unchecked
          ? unchecked
          : new CompletionException(error);
    }
    return read("the result", outcome.getResult(), type);
  }

  public <T> T result(Class<T> type) {
    return result(TypeRef.of(type));
  }

  /** {@linkplain #finish Finishes} the run, and returns what the handler threw. */
  public Optional<Throwable> error() {
    return Optional.ofNullable(finish().error);
  }

  /** What all of its attempts have logged. */
  public String log() {
    return effects.log.toString();
  }

  /** Each fraction that it has reported. */
  public List<Double> progress() {
    return List.copyOf(effects.progress);
  }

  /** The name of each lock that it has taken. */
  public List<String> locks() {
    return List.copyOf(effects.locks);
  }

  /** The items of a split. */
  public <T> List<T> items(Class<T> type) {
    return effects.items.stream().map(item -> read("an item", item, TypeRef.of(type))).toList();
  }

  /** The state that it has set for the job's next run. */
  public <T> Optional<T> savedState(Class<T> type) {
    return Optional.ofNullable(effects.state)
        .map(json -> read("the state", json, TypeRef.of(type)));
  }

  public <T> Optional<T> checkpoint(Class<T> type) {
    return Optional.ofNullable(effects.checkpoint)
        .map(json -> read("the checkpoint", json, TypeRef.of(type)));
  }

  /** Null until it has ended. */
  Outcome outcome() {
    return outcome;
  }

  long nextTimer() {
    return steps.nextTimer();
  }

  void markCancelled() {
    if (outcome == null && !start.getCancelled()) {
      start.setCancelled(true);
      steps.cancelWaits();
      due = true;
    }
  }

  /** Makes one attempt if there is cause to, and returns whether it has. */
  boolean proceed() {
    if (outcome != null || !(steps.update() || due)) {
      return false;
    }
    var book = new StepBook();
    var host = new TestHost(job, steps, book, effects, tester.replays());
    var invocation = new Invocation(start.build(), host, book, tester.catalog().codec());
    Outcome.Builder ended =
        invocation.run(Optional.of(tester.handler(start.getJob(), start.getPhase())));
    if (invocation.thrown().orElse(null) instanceof AssertionError failed) {
      throw failed;
    }
    due = host.isReplaying();
    boolean goesOn = due || book.isSuspended();
    boolean succeeded = ended.getEnding() == Ending.ENDING_SUCCEEDED;
    // Branches may be cut short at any point, so with them only the end tells.
    if (succeeded || goesOn && !book.hasForked()) {
      steps.names().stream()
          .filter(step -> !book.hasBegun(step))
          .findFirst()
          .ifPresent(
              step -> {
                throw new AssertionError(
                    start.getJob() + " is not deterministic: its replay left out the step " + step);
              });
    }
    if (goesOn) {
      start.setAttemptNumber(start.getAttemptNumber() + 1);
      Optional.ofNullable(effects.checkpoint).ifPresent(start::setCheckpoint);
    } else {
      outcome = ended.build();
      error =
          invocation
              .thrown()
              .filter(thrown -> !(thrown instanceof AttemptStoppedError))
              .orElse(null);
      steps.cancelWaits();
    }
    return true;
  }

  private TestRun act(Runnable action) {
    if (outcome != null) {
      throw new AssertionError(start.getJob() + " has ended already: " + state(), error);
    }
    action.run();
    tester.settle();
    return this;
  }

  private <T> T read(String what, String json, TypeRef<T> type) {
    return Json.read(tester.catalog().codec(), what, json, type);
  }
}
