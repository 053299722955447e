package dev.duely.internal;

import dev.duely.ApprovalRejectedException;
import dev.duely.AttemptStoppedError;
import dev.duely.ChildFailedException;
import dev.duely.PermanentFailureException;
import dev.duely.RetryPolicy;
import dev.duely.StepException;
import dev.duely.StepFailedException;
import dev.duely.StepTimeoutException;
import duely.v1.Step.StepKind;
import duely.v1.Step.StepState;
import duely.worker.v1.Worker.Start;
import duely.worker.v1.Worker.StepCode;
import duely.worker.v1.Worker.StepRecord;
import duely.worker.v1.Worker.StepReport;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;
import java.util.function.Supplier;

/** Takes each step from its record to its end, as the worker protocol says. */
final class StepRunner {
  private final Start start;
  private final Host host;
  private final StepBook book;
  private final Values values;
  private final Branches branches;

  /** The step whose code this thread runs. */
  private final ThreadLocal<String> running = new ThreadLocal<>();

  private boolean loaded;

  /** One use of a name. {@code report} does the step's work, if it has any. */
  record Call(String step, StepKind kind, Supplier<StepReport.Builder> report) {}

  StepRunner(Start start, Host host, StepBook book, Values values, Branches branches) {
    this.start = start;
    this.host = host;
    this.book = book;
    this.values = values;
    this.branches = branches;
  }

  String stepKey() {
    if (running.get() == null) {
      throw new IllegalStateException("only the code of a step has a step's key");
    }
    return start.getTaskKey() + ":" + running.get();
  }

  void checkOutsideStep(String what) {
    if (running.get() != null) {
      throw new PermanentFailureException(what + " cannot begin inside the step " + running.get());
    }
  }

  /** Begins a step for each name, and gives {@code call} their names with their numbers. */
  <T> T within(List<String> names, Function<List<String>, T> call) {
    checkOutsideStep(names.isEmpty() ? "a wait for a child" : "the step " + names.get(0));
    book.enter(names);
    try {
      List<String> steps = names.stream().map(book::begin).toList();
      load();
      return call.apply(steps);
    } finally {
      book.leave(names);
    }
  }

  /** Goes on with a step that an earlier call began. */
  <T> T resume(Supplier<T> call) {
    return within(List.of(), steps -> call.get());
  }

  /** A whole step, from its name to its value. */
  <T> T perform(
      String name,
      StepKind kind,
      Supplier<StepReport.Builder> report,
      Function<StepRecord, T> read) {
    return within(List.of(name), steps -> read.apply(finish(new Call(steps.get(0), kind, report))));
  }

  /** Returns the JSON of the code's result. */
  String runCode(String name, RetryPolicy retry, Callable<?> code) {
    return within(
        List.of(name),
        steps -> {
          var latest = new AtomicReference<String>();
          String step = steps.get(0);
          StepRecord record =
              finish(
                  new Call(
                      step, StepKind.STEP_KIND_CODE, () -> tryCode(step, retry, code, latest)));
          return latest.get() == null || record.getValueReference().isEmpty()
              ? value(record)
              : latest.get();
        });
  }

  /** Reports all the steps that are new before it waits for the first answer. */
  void startAll(List<Call> calls) {
    Map<String, Integer> reported = new LinkedHashMap<>();
    for (Call call : calls) {
      StepRecord record = record(call);
      if (isFresh(record)) {
        meetCancellation(call, record);
        report(call, record, call.report().get());
        reported.put(call.step(), record.getRevision());
      } else if (record.getState() == StepState.STEP_STATE_CANCELLED
          && record.getChild().isEmpty()) {
        // An earlier attempt met the cancellation here, and so started none of the rest.
        finish(call);
      }
    }
    reported.forEach(book::awaitAnswer);
  }

  /** Waits for all, and then throws the first error. A retry runs each that failed again. */
  List<StepRecord> finishAll(List<Call> calls) {
    // The last is likely to end last, so this wakes the handler least often.
    for (int index = calls.size() - 1; index >= 0; index--) {
      block(calls.get(index).step());
    }
    calls.stream()
        .filter(call -> isFailure(record(call)))
        .forEach(call -> book.addUncaught(call.step()));
    // The cancellation comes before any error, or a handler that catches the error would miss it.
    calls.stream()
        .filter(call -> record(call).getState() == StepState.STEP_STATE_CANCELLED)
        .findFirst()
        .ifPresent(this::finish);
    return calls.stream().map(this::finish).toList();
  }

  /** Returns the record of the step's success, or throws its error. */
  StepRecord finish(Call call) {
    while (true) {
      StepRecord record = record(call);
      if (isFresh(record)) {
        startAll(List.of(call));
      } else if (record.getState() == StepState.STEP_STATE_WAITING) {
        block(call.step());
      } else if (record.getState() == StepState.STEP_STATE_SUCCEEDED) {
        return record;
      } else if (record.getState() == StepState.STEP_STATE_CANCELLED) {
        meetCancellation(call, record);
        throw branches.giveCancellation();
      } else {
        book.addUncaught(call.step());
        throw error(record);
      }
    }
  }

  String value(StepRecord record) {
    return record.getValueReference().isEmpty()
        ? record.getValue()
        : host.readValue(record.getValueReference());
  }

  private synchronized void load() {
    if (!loaded && start.getHasSteps()) {
      host.readSteps().forEach(book::receive);
    }
    loaded = true;
  }

  private StepRecord record(Call call) {
    book.checkRunning();
    StepRecord record = book.record(call.step());
    if (record.getRevision() > 0 && record.getKind() != call.kind()) {
      throw new PermanentFailureException(
          "the step %s is on record with the kind %s, but now has the kind %s; give it a new name"
              .formatted(call.step(), word(record.getKind()), word(call.kind())));
    }
    return record;
  }

  private void block(String step) {
    if (!book.block(step)) {
      host.suspend();
      throw new AttemptStoppedError();
    }
  }

  private void meetCancellation(Call call, StepRecord record) {
    if (branches.owesCancellation()) {
      report(call, record, StepReport.newBuilder().setCancelled(call.kind()));
      book.awaitAnswer(call.step(), record.getRevision());
      throw branches.giveCancellation();
    }
  }

  private void report(Call call, StepRecord record, StepReport.Builder report) {
    host.report(report.setName(call.step()).setRevision(record.getRevision()).build());
  }

  private StepReport.Builder tryCode(
      String step, RetryPolicy retry, Callable<?> code, AtomicReference<String> result) {
    StepCode.Builder report = StepCode.newBuilder();
    if (retry.attempts() > 1) {
      var policy = report.getRetryBuilder().setAttempts(retry.attempts());
      Optional.ofNullable(retry.backoff()).map(Protos::duration).ifPresent(policy::setBackoff);
      Optional.ofNullable(retry.maxBackoff())
          .map(Protos::duration)
          .ifPresent(policy::setMaxBackoff);
    }
    long began = Time.now();
    running.set(step);
    try {
      String json = values.result(code.call());
      values.place(json, report::setResult, report::setResultReference);
      result.set(json);
    } catch (Throwable thrown) {
      book.checkRunning();
      Values.Failure failure =
          values.failure("the step " + step + " of run " + start.getRunId(), Values.unwrap(thrown));
      report
          .setError(failure.error())
          .setNoRetry(failure.noRetry())
          .setRetryAfterUs(failure.retryAfter());
    } finally {
      running.remove();
    }
    return StepReport.newBuilder().setCode(report.setTookUs(Time.now() - began));
  }

  private static boolean isFresh(StepRecord record) {
    return record.getRevision() == 0 || record.getState() == StepState.STEP_STATE_QUEUED;
  }

  private static boolean isFailure(StepRecord record) {
    return switch (record.getState()) {
      case STEP_STATE_FAILED, STEP_STATE_TIMED_OUT, STEP_STATE_REJECTED -> true;
      default -> false;
    };
  }

  private static StepException error(StepRecord record) {
    boolean ofChild =
        record.getKind() == StepKind.STEP_KIND_CHILD
            || record.getWinnerKind() == StepKind.STEP_KIND_CHILD;
    return switch (record.getState()) {
      case STEP_STATE_TIMED_OUT -> new StepTimeoutException(record.getName(), record.getError());
      case STEP_STATE_REJECTED ->
          new ApprovalRejectedException(record.getName(), record.getError());
      default ->
          ofChild
              ? new ChildFailedException(record.getName(), record.getError())
              : new StepFailedException(record.getName(), record.getError());
    };
  }

  private static String word(StepKind kind) {
    return kind.name().replace("STEP_KIND_", "").toLowerCase(Locale.ROOT);
  }
}
