package dev.duely.internal;

import dev.duely.Approval;
import dev.duely.Approver;
import dev.duely.Branch;
import dev.duely.ChildJob;
import dev.duely.ChildRun;
import dev.duely.JobContext;
import dev.duely.RetryPolicy;
import dev.duely.TypeRef;
import dev.duely.Waits;
import dev.duely.Winner;
import dev.duely.internal.StepRunner.Call;
import duely.v1.JobOuterClass;
import duely.v1.Step.StepKind;
import duely.worker.v1.Worker.Child;
import duely.worker.v1.Worker.First;
import duely.worker.v1.Worker.Sleep;
import duely.worker.v1.Worker.Start;
import duely.worker.v1.Worker.StepRecord;
import duely.worker.v1.Worker.StepReport;
import java.time.Duration;
import java.time.Instant;
import java.util.Collection;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import java.util.stream.IntStream;

/** Each kind of step, as a report and a way to read its value. */
abstract class DurableSteps implements JobContext {
  private static final TypeRef<List<Approver>> APPROVERS = new TypeRef<>() {};

  private final StepBook book;
  private final Values values;
  private final Branches branches;
  private final StepRunner runner;

  DurableSteps(Start start, Host host, StepBook book, Values values, Branches branches) {
    this.book = book;
    this.values = values;
    this.branches = branches;
    this.runner = new StepRunner(start, host, book, values, branches);
  }

  @Override
  public <T> T step(String name, TypeRef<T> type, RetryPolicy retry, Callable<? extends T> code) {
    return read(name, runner.runCode(name, retry, code), type);
  }

  @Override
  public String stepKey() {
    return runner.stepKey();
  }

  @Override
  public void sleep(String name, Duration duration) {
    sleep(
        name,
        Sleep.newBuilder().setDurationUs(Time.micros(Arguments.notNegative("duration", duration))));
  }

  private void sleep(String name, Sleep.Builder sleep) {
    runner.perform(
        name,
        StepKind.STEP_KIND_SLEEP,
        () -> StepReport.newBuilder().setSleep(sleep),
        record -> null);
  }

  @Override
  public void sleepUntil(String name, Instant time) {
    sleep(name, Sleep.newBuilder().setUntilUs(Time.unix(time)));
  }

  @Override
  public <T> T waitFor(String signal, TypeRef<T> type, Duration timeout) {
    return read(
        signal,
        runner.perform(
            signal,
            StepKind.STEP_KIND_SIGNAL,
            () -> report(timeout).setSignal(signal),
            runner::value),
        type);
  }

  @Override
  public List<Approver> approval(String name, Approval approval, Duration timeout) {
    return approvers(
        runner.perform(
            name,
            StepKind.STEP_KIND_APPROVAL,
            () -> report(timeout).setApproval(message(approval)),
            runner::value));
  }

  @Override
  public <T> T call(String name, ChildJob child, TypeRef<T> type) {
    return read(
        name,
        runner.perform(name, StepKind.STEP_KIND_CHILD, () -> report(child, false), runner::value),
        type);
  }

  @Override
  public <T> ChildRun<T> start(String name, ChildJob child, TypeRef<T> type) {
    return runner.within(
        List.of(name),
        steps -> {
          Call call = childCall(steps.get(0), child);
          runner.startAll(List.of(call));
          // A step with no child has failed to start one, and this throws its error.
          StepRecord record = book.record(call.step());
          return new Started<>(
              call, (record.getChild().isEmpty() ? runner.finish(call) : record).getChild(), type);
        });
  }

  @Override
  public String startDetached(String name, ChildJob child) {
    return runner.perform(
        name, StepKind.STEP_KIND_CHILD, () -> report(child, true), StepRecord::getChild);
  }

  @Override
  public <T> List<T> callMany(String name, String job, Collection<?> inputs, TypeRef<T> type) {
    List<ChildJob> children = inputs.stream().map(input -> ChildJob.of(job, input)).toList();
    List<String> names =
        IntStream.range(0, children.size()).mapToObj(index -> name + "/" + index).toList();
    return runner.within(
        names,
        steps -> {
          List<Call> calls =
              IntStream.range(0, steps.size())
                  .mapToObj(index -> childCall(steps.get(index), children.get(index)))
                  .toList();
          runner.startAll(calls);
          return runner.finishAll(calls).stream()
              .map(record -> read(record.getName(), runner.value(record), type))
              .toList();
        });
  }

  @Override
  public Winner first(String name, Waits waits, Duration timeout) {
    var first = First.newBuilder().addAllSignals(waits.signals());
    waits.children().forEach(child -> first.addChildren(child.step()));
    if (waits.approval() != null) {
      first.setApproval(message(waits.approval()));
    }
    return runner.perform(
        name,
        StepKind.STEP_KIND_FIRST,
        () -> report(timeout).setFirst(first),
        record -> new Won(record, runner.value(record)));
  }

  @Override
  public <T> Branch<T> fork(Callable<? extends T> code) {
    runner.checkOutsideStep("a branch");
    return branches.fork(this, code);
  }

  private <T> T read(String step, String json, TypeRef<T> type) {
    return values.read("the value of the step " + step, json, type);
  }

  private Call childCall(String step, ChildJob child) {
    return new Call(step, StepKind.STEP_KIND_CHILD, () -> report(child, false));
  }

  private StepReport.Builder report(ChildJob child, boolean detached) {
    Arguments.check(
        !detached || child.timeout() == null, "timeout: nothing waits for a detached child");
    var message =
        Child.newBuilder()
            .setJob(child.job())
            .putAllParams(child.params())
            .setKey(child.key())
            .setDetached(detached);
    values.place(values.input(child.input()), message::setInput, message::setInputReference);
    return report(child.timeout()).setChild(message);
  }

  private static StepReport.Builder report(Duration timeout) {
    var report = StepReport.newBuilder();
    return timeout == null
        ? report
        : report.setTimeoutUs(Time.micros(Arguments.notNegative("timeout", timeout)));
  }

  private static JobOuterClass.Approval.Builder message(Approval approval) {
    return JobOuterClass.Approval.newBuilder()
        .setCount(approval.count())
        .setRole(approval.role().name().toLowerCase(Locale.ROOT))
        .setNotSubmitter(approval.notSubmitter())
        .setDescription(approval.description());
  }

  private static List<Approver> approvers(String json) {
    return Json.read(Json.own(), "the approvals", Json.fields(json).get("approvals"), APPROVERS);
  }

  private final class Started<T> implements ChildRun<T> {
    private final Call call;
    private final String runId;
    private final TypeRef<T> type;

    Started(Call call, String runId, TypeRef<T> type) {
      this.runId = runId;
      this.call = call;
      this.type = type;
    }

    @Override
    public String step() {
      return call.step();
    }

    @Override
    public String runId() {
      return runId;
    }

    @Override
    public T result() {
      return read(step(), runner.resume(() -> runner.value(runner.finish(call))), type);
    }
  }

  private final class Won implements Winner {
    private final StepRecord record;
    private final String json;

    Won(StepRecord record, String json) {
      this.record = record;
      this.json = json;
    }

    @Override
    public Kind kind() {
      return Kind.valueOf(record.getWinnerKind().name().replace("STEP_KIND_", ""));
    }

    @Override
    public String name() {
      return kind() == Kind.APPROVAL ? "" : record.getWinner();
    }

    @Override
    public <T> T value(TypeRef<T> type) {
      return read(record.getName(), kind() == Kind.APPROVAL ? "" : json, type);
    }

    @Override
    public List<Approver> approvers() {
      return kind() == Kind.APPROVAL ? DurableSteps.approvers(json) : List.of();
    }
  }
}
