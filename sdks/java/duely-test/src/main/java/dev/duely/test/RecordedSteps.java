package dev.duely.test;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.duely.Approver;
import dev.duely.RunState;
import dev.duely.internal.Json;
import dev.duely.internal.Time;
import duely.v1.JobOuterClass;
import duely.v1.Step.StepKind;
import duely.v1.Step.StepState;
import duely.worker.v1.Worker.Child;
import duely.worker.v1.Worker.Phase;
import duely.worker.v1.Worker.StepCode;
import duely.worker.v1.Worker.StepRecord;
import duely.worker.v1.Worker.StepReport;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;

/** Stands in for the server's record of one run's steps. Backoffs double, with no jitter. */
final class RecordedSteps {
  private static final int MAX_STEPS = 10_000;
  private static final int MAX_NAME_BYTES = 128;

  private record Sent(String name, String data) {}

  private final JobTester tester;
  private final Map<String, Entry> entries = new LinkedHashMap<>();
  private final List<Sent> signals = new ArrayList<>();
  private boolean changed;

  RecordedSteps(JobTester tester) {
    this.tester = tester;
  }

  List<String> names() {
    return List.copyOf(entries.keySet());
  }

  List<String> waiting() {
    return waits().map(entry -> entry.record.getName()).toList();
  }

  synchronized List<StepRecord> records() {
    return entries.values().stream().map(entry -> entry.record.build()).toList();
  }

  long nextTimer() {
    return waits().mapToLong(entry -> entry.until).min().orElse(Time.NEVER);
  }

  TestRun child(String step) {
    return Optional.ofNullable(entries.get(step))
        .map(entry -> entry.child)
        .orElseThrow(
            () ->
                new AssertionError(
                    "no step " + step + " has started a child; there are " + names()));
  }

  void signal(String name, String data) {
    signals.add(new Sent(name, data));
  }

  void decide(String step, Approver approver, boolean approves) {
    Entry entry =
        waits()
            .filter(wait -> wait.record.getName().equals(step) && wait.needed() > 0)
            .findAny()
            .orElseThrow(
                () ->
                    new AssertionError(
                        "no step " + step + " waits for approval; these wait: " + waiting()));
    entry.approvers.putIfAbsent(approver.by(), approver);
    if (!approves) {
      entry
          .win(StepKind.STEP_KIND_APPROVAL, "")
          .fail(
              StepState.STEP_STATE_REJECTED,
              step
                  + " was rejected by "
                  + approver.by()
                  + (approver.note().isEmpty() ? "" : ": " + approver.note()));
    } else if (entry.approvers.size() >= entry.needed()) {
      entry
          .win(StepKind.STEP_KIND_APPROVAL, "")
          .succeed(
              Json.write(
                  Json.own(), "the approvals", Map.of("approvals", entry.approvers.values())));
    }
  }

  void cancelWaits() {
    waits().forEach(entry -> entry.become(StepState.STEP_STATE_CANCELLED));
  }

  /** Ends the waits that can end. Returns whether any has, since the last report or call. */
  boolean update() {
    waits().forEach(Entry::update);
    boolean news = changed;
    changed = false;
    return news;
  }

  synchronized StepRecord apply(StepReport report) {
    Entry entry = entries.computeIfAbsent(report.getName(), name -> new Entry());
    entry.report = report;
    entry.until = report.hasTimeoutUs() ? tester.micros() + report.getTimeoutUs() : Time.NEVER;
    entry
        .record
        .setName(report.getName())
        .setKind(
            report.hasCancelled()
                ? report.getCancelled()
                : StepKind.valueOf("STEP_KIND_" + report.getKindCase()));
    if (entries.size() > MAX_STEPS) {
      entry.fail(StepState.STEP_STATE_FAILED, "a run may have " + MAX_STEPS + " steps");
    } else if (report.getName().replaceFirst("#.*", "").getBytes(UTF_8).length > MAX_NAME_BYTES) {
      entry.fail(
          StepState.STEP_STATE_FAILED, "a step's name may have " + MAX_NAME_BYTES + " bytes");
    } else {
      entry.begin();
    }
    changed = false;
    return entry.record.build();
  }

  private Stream<Entry> waits() {
    return entries.values().stream().filter(Entry::isWaiting);
  }

  /** One step. */
  private final class Entry {
    final StepRecord.Builder record = StepRecord.newBuilder();
    final Map<String, Approver> approvers = new LinkedHashMap<>();
    StepReport report;
    long until;
    int tries;
    TestRun child;

    boolean isWaiting() {
      return record.getState() == StepState.STEP_STATE_WAITING;
    }

    int needed() {
      return Math.max(report.getApproval().getCount(), report.getFirst().getApproval().getCount());
    }

    void begin() {
      become(StepState.STEP_STATE_WAITING);
      switch (report.getKindCase()) {
        case CODE -> tried(report.getCode());
        case SLEEP ->
            until =
                report.getSleep().hasUntilUs()
                    ? report.getSleep().getUntilUs()
                    : tester.micros() + report.getSleep().getDurationUs();
        case CHILD -> start(report.getChild());
        case CANCELLED -> become(StepState.STEP_STATE_CANCELLED);
        default -> {}
      }
      if (isWaiting()) {
        update();
      }
    }

    void update() {
      List<String> names =
          report.hasSignal() ? List.of(report.getSignal()) : report.getFirst().getSignalsList();
      Optional<Sent> signal =
          signals.stream().filter(sent -> names.contains(sent.name())).findFirst();
      Optional<Entry> ended =
          report.getFirst().getChildrenList().stream()
              .map(entries::get)
              .filter(other -> !other.isWaiting())
              .findFirst();
      if (signal.isPresent()) {
        signals.remove(signal.get());
        win(StepKind.STEP_KIND_SIGNAL, signal.get().name()).succeed(signal.get().data());
      } else if (ended.isPresent()) {
        StepRecord.Builder other = ended.get().record;
        record.setValue(other.getValue()).setError(other.getError());
        win(StepKind.STEP_KIND_CHILD, other.getName()).become(other.getState());
      } else if (child != null && child.state() == RunState.SUCCEEDED) {
        succeed(child.outcome().getResult() + child.outcome().getResultReference());
      } else if (child != null && child.state().hasEnded()) {
        fail(
            StepState.STEP_STATE_FAILED,
            "the child run "
                + child.id()
                + (child.state() == RunState.CANCELLED
                    ? " was cancelled"
                    : " failed: " + child.outcome().getError()));
      } else if (until <= tester.micros()) {
        switch (report.getKindCase()) {
          case CODE -> become(StepState.STEP_STATE_QUEUED);
          case SLEEP -> succeed("");
          default -> fail(StepState.STEP_STATE_TIMED_OUT, record.getName() + " timed out");
        }
      }
    }

    Entry win(StepKind kind, String name) {
      if (report.hasFirst()) {
        record.setWinnerKind(kind).setWinner(name);
      }
      return this;
    }

    void succeed(String value) {
      record.setValue(value);
      become(StepState.STEP_STATE_SUCCEEDED);
    }

    void fail(StepState state, String error) {
      record.setError(error);
      become(state);
    }

    void become(StepState state) {
      record.setState(state).setRevision(record.getRevision() + 1);
      changed = true;
      if (child != null && !report.getChild().getDetached()) {
        child.markCancelled();
      }
    }

    private void tried(StepCode code) {
      JobOuterClass.Retry retry = code.getRetry();
      tries++;
      if (code.getError().isEmpty()) {
        succeed(code.getResult() + code.getResultReference());
      } else if (code.getNoRetry() || tries >= retry.getAttempts()) {
        fail(StepState.STEP_STATE_FAILED, code.getError());
      } else {
        long backoff =
            retry.hasBackoff() ? micros(retry.getBackoff()) : Time.micros(Duration.ofSeconds(1));
        long longest =
            retry.hasMaxBackoff()
                ? micros(retry.getMaxBackoff())
                : Math.max(backoff, Time.micros(Duration.ofMinutes(5)));
        until =
            tester.micros()
                + Math.max(
                    code.getRetryAfterUs(),
                    (long) Math.min(longest, backoff * Math.pow(2, tries - 1)));
      }
    }

    private void start(Child wanted) {
      tester.handler(wanted.getJob(), Phase.PHASE_MAIN);
      TestJob job = tester.job(wanted.getJob());
      job.message()
          .setInput(wanted.getInput() + wanted.getInputReference())
          .putAllParams(wanted.getParamsMap());
      child = tester.add(job);
      record.setChild(child.id());
      if (wanted.getDetached()) {
        succeed("");
      }
    }

    private long micros(com.google.protobuf.Duration duration) {
      return Time.micros(Duration.ofSeconds(duration.getSeconds(), duration.getNanos()));
    }
  }
}
