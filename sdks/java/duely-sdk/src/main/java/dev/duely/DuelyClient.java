package dev.duely;

import dev.duely.internal.Arguments;
import dev.duely.internal.Json;
import dev.duely.internal.Masters;
import dev.duely.internal.Protos;
import dev.duely.internal.Time;
import duely.v1.Api;
import duely.v1.EventOuterClass;
import duely.v1.JobOuterClass;
import duely.v1.RunOuterClass;
import duely.v1.SchedulerGrpc;
import duely.v1.Step;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;

/**
 * Submits runs and emits events, and reads and steers runs. Threads can share one.
 *
 * <p>If a master fails, the client tries the next. Any method may throw {@link RefusedException} or
 * {@link UnreachableException}. A request that must not be repeated throws {@link
 * UncertainException} if its answer is lost.
 */
public final class DuelyClient implements AutoCloseable {
  private static final Duration LONGEST_POLL = Duration.ofSeconds(20);

  /** A run without a key cannot be sent again, so a failover during this wait loses its id. */
  private static final Duration UNKEYED_WAIT = Duration.ofMillis(100);

  /** How long past a caller's timeout an answer may take to arrive. */
  private static final Duration TRANSIT = Duration.ofSeconds(2);

  private static final int LARGEST_PAGE = 1000;

  /** The first format with tags and a priority, and with finding runs by tag, key or parameter. */
  private static final int TAGS_FORMAT = 2;

  private final String namespace;
  private final JsonCodec codec;
  private final Masters masters;

  /** Once a cluster has stored something of {@link #TAGS_FORMAT}, no older master can join it. */
  private volatile boolean formatIsStored;

  /** With the settings of the {@code DUELY_} variables. It connects at its first request. */
  public DuelyClient() {
    this(DuelySettings.fromEnvironment());
  }

  public DuelyClient(DuelySettings settings) {
    this(settings, new Jackson2Codec());
  }

  public DuelyClient(DuelySettings settings, JsonCodec codec) {
    this.namespace = settings.namespace();
    this.codec = codec;
    this.masters = new Masters(settings);
  }

  /** Stores a run durably. */
  public Accepted submit(NewRun run) {
    return submitAll(List.of(run)).get(0);
  }

  public Accepted submit(String job, Object input) {
    return submit(NewRun.of(job, input));
  }

  /** Stores up to 10,000 runs, all or none. The answers are in the same order. */
  public List<Accepted> submitAll(List<NewRun> runs) {
    if (runs.isEmpty()) {
      return List.of();
    }
    return store(Api.SubmitRequest.newBuilder(), runs).stream()
        .map(run -> new Accepted(run.getId(), run.getDuplicate()))
        .toList();
  }

  /** Stores an event, and a run of each job that it triggers. */
  public Emitted emit(NewEvent event) {
    var message =
        EventOuterClass.Emission.newBuilder()
            .setName(event.name())
            .setData(Json.write(codec, "the event's data", event.data()))
            .setId(event.id());
    var request = Api.EmitRequest.newBuilder().setNamespace(namespace).setEvent(message);
    var answer =
        masters.send(SchedulerGrpc.getEmitMethod(), request.build(), !event.id().isEmpty());
    var outcomes = answer.getEvent().getOutcomesList().stream().map(DuelyClient::outcome).toList();
    return new Emitted(answer.getEvent().getId(), answer.getDuplicate(), outcomes);
  }

  public Emitted emit(String name, Object data) {
    return emit(NewEvent.of(name, data));
  }

  /**
   * Up to {@code limit} matching runs, unfinished ones first. {@link #run} gives the whole of one.
   */
  public List<Run> runs(RunFilter filter, int limit) {
    Arguments.check(limit >= 1, "limit: must be at least 1");
    if (!(filter.key().isEmpty() && filter.tags().isEmpty() && filter.params().isEmpty())) {
      requireFormat("key, tags and params");
    }
    var wanted =
        Api.RunFilter.newBuilder()
            .setJob(filter.job())
            .setKey(filter.key())
            .putAllTags(filter.tags())
            .putAllParams(filter.params());
    for (RunState state : filter.states()) {
      wanted.addStates(JobOuterClass.RunState.valueOf("RUN_STATE_" + state.name()));
    }
    var request = Api.ListRunsRequest.newBuilder().setNamespace(namespace).setFilter(wanted);
    // A run that ends meanwhile comes again on a later page.
    Map<String, Run> found = new LinkedHashMap<>();
    do {
      request.setLimit(Math.min(limit - found.size(), LARGEST_PAGE));
      var page = masters.send(SchedulerGrpc.getListRunsMethod(), request.build(), true);
      page.getRunsList().forEach(run -> found.put(run.getId(), new Run(run, codec)));
      request.setPage(page.getNextPage());
    } while (!request.getPage().isEmpty() && found.size() < limit);
    return List.copyOf(found.values());
  }

  /** Submits a run, and waits for its {@link #result}. If it ends soon, that takes one request. */
  public <T> T call(NewRun run, Class<T> type, Duration timeout) {
    return call(run, TypeRef.of(type), timeout);
  }

  public <T> T call(NewRun run, TypeRef<T> type, Duration timeout) {
    long end = Time.after(Arguments.notNegative("timeout", timeout));
    var wait = waitUntil(end, run.key().isEmpty() ? UNKEYED_WAIT : LONGEST_POLL);
    var stored = store(Api.SubmitRequest.newBuilder().setWait(wait), List.of(run)).get(0);
    Run ended = stored.hasRun() ? new Run(stored.getRun(), codec) : awaitUntil(stored.getId(), end);
    return resultOf(ended, type);
  }

  /** The run as it stands now. */
  public Run run(String runId) {
    return new Run(
        masters.send(SchedulerGrpc.getGetRunMethod(), getRun(runId).build(), true), codec);
  }

  /**
   * Waits until the run has ended, in whatever state.
   *
   * @param timeout null waits for ever
   * @throws RunTimeoutException if the time runs out, which leaves the run as it is
   */
  public Run await(String runId, Duration timeout) {
    return awaitUntil(runId, Time.after(Arguments.notNegative("timeout", timeout)));
  }

  private Run awaitUntil(String runId, long end) {
    while (true) {
      var request = getRun(runId).setWait(waitUntil(end, LONGEST_POLL));
      Run run =
          new Run(
              masters.send(
                  SchedulerGrpc.getGetRunMethod(),
                  request.build(),
                  true,
                  end + Time.micros(TRANSIT)),
              codec);
      if (run.state().hasEnded()) {
        return run;
      } else if (Time.now() >= end) {
        throw new RunTimeoutException("the time ran out, and " + run);
      }
    }
  }

  /**
   * Waits as {@link #await} does, and returns the run's result.
   *
   * @throws RunFailedException if it ends without success
   */
  public <T> T result(String runId, TypeRef<T> type, Duration timeout) {
    return resultOf(await(runId, timeout), type);
  }

  public <T> T result(String runId, Class<T> type, Duration timeout) {
    return result(runId, TypeRef.of(type), timeout);
  }

  /** What the run's attempts have logged so far. */
  public String logs(String runId) {
    boolean ended = run(runId).state().hasEnded();
    // The end of a log can arrive after the end of its run.
    var request =
        Api.GetLogsRequest.newBuilder()
            .setNamespace(namespace)
            .setId(runId)
            .setWait(Protos.duration(Duration.ofSeconds(ended ? 1 : 0)));
    var text = new StringBuilder();
    while (true) {
      var page = masters.send(SchedulerGrpc.getGetLogsMethod(), request.build(), true);
      page.getLogsList().forEach(piece -> text.append(piece.getText()));
      if (!page.getMore() && (page.getFinished() || !ended || page.getLogsCount() == 0)) {
        return text.toString();
      }
      request.setCursor(page.getCursor());
    }
  }

  /** Stops a run, whether or not it has started. */
  public void cancel(String runId) {
    var request = Api.CancelRequest.newBuilder().setNamespace(namespace).setId(runId);
    masters.send(SchedulerGrpc.getCancelMethod(), request.build(), true);
  }

  /** Cancels the run that has this key, unless it has started. */
  public CancelOutcome cancelByKey(String job, String key) {
    var request =
        Api.CancelRequest.newBuilder()
            .setNamespace(namespace)
            .setKey(RunOuterClass.RunKey.newBuilder().setJob(job).setKey(key));
    var answer = masters.send(SchedulerGrpc.getCancelMethod(), request.build(), true);
    return Protos.constant(answer.getOutcome(), "CANCEL_OUTCOME_", CancelOutcome.UNKNOWN);
  }

  /** Sends a signal to an unfinished run, which keeps it until a step waits for it. */
  public Accepted signal(String runId, Signal signal) {
    return send(Step.Signal.newBuilder().setRun(runId), signal);
  }

  /** Sends a signal to the run that was submitted with this key. */
  public Accepted signalByKey(String job, String key, Signal signal) {
    return send(Step.Signal.newBuilder().setJob(job).setKey(key), signal);
  }

  /** Approves a step. Its name may be empty while only one of the run's steps needs approval. */
  public RunStep approve(String runId, String step, String note) {
    return decide(SchedulerGrpc.getApproveStepMethod(), runId, step, note);
  }

  /** Rejects a step, which is final. */
  public RunStep reject(String runId, String step, String note) {
    return decide(SchedulerGrpc.getRejectStepMethod(), runId, step, note);
  }

  /** All of the run's steps, in order. */
  public List<RunStep> steps(String runId) {
    var request = listSteps(runId).setLimit(1000);
    List<RunStep> steps = new ArrayList<>();
    do {
      var page = masters.send(SchedulerGrpc.getListStepsMethod(), request.build(), true);
      page.getStepsList().forEach(step -> steps.add(step(runId, step)));
      request.setPage(page.getNextPage());
    } while (!request.getPage().isEmpty());
    return steps;
  }

  /** Reopens a finished run, and runs again what did not succeed. */
  public Run retry(String runId) {
    var request = Api.RunRequest.newBuilder().setNamespace(namespace).setId(runId);
    return new Run(masters.send(SchedulerGrpc.getRetryRunMethod(), request.build(), false), codec);
  }

  /**
   * Reopens a finished run, even one that succeeded, and runs this step and the later ones again.
   */
  public Run retryFrom(String runId, String step) {
    var request =
        Api.RetryFromRequest.newBuilder().setNamespace(namespace).setId(runId).setStep(step);
    return new Run(masters.send(SchedulerGrpc.getRetryFromMethod(), request.build(), false), codec);
  }

  @Override
  public void close() {
    masters.close();
  }

  /** How long a master may hold its answer. */
  private static com.google.protobuf.Duration waitUntil(long end, Duration most) {
    long micros = Math.max(0, Math.min(Time.micros(most), end - Time.now()));
    return Protos.duration(Duration.of(micros, ChronoUnit.MICROS));
  }

  private static <T> T resultOf(Run ended, TypeRef<T> type) {
    if (ended.state() != RunState.SUCCEEDED) {
      throw new RunFailedException(ended);
    }
    return ended.result(type);
  }

  private List<Api.Submitted> store(Api.SubmitRequest.Builder request, List<NewRun> runs) {
    request.setNamespace(namespace);
    runs.forEach(run -> request.addRuns(submission(run)));
    boolean repeatable = runs.stream().noneMatch(run -> run.key().isEmpty());
    boolean newer = runs.stream().anyMatch(run -> !run.tags().isEmpty() || run.priority() != null);
    if (newer) {
      requireFormat("tags and priority");
    }
    var answer = masters.send(SchedulerGrpc.getSubmitMethod(), request.build(), repeatable);
    if (newer && answer.getRunsList().stream().noneMatch(Api.Submitted::getDuplicate)) {
      formatIsStored = true;
    }
    return answer.getRunsList();
  }

  private RunOuterClass.Submission.Builder submission(NewRun run) {
    var message =
        RunOuterClass.Submission.newBuilder()
            .setJob(run.job())
            .setInput(Json.write(codec, "the input", run.input()))
            .setKey(run.key())
            .putAllParams(run.params())
            .putAllTags(run.tags());
    if (run.priority() != null) {
      message.setPriority(run.priority());
    }
    Protos.optional(run.traceparent())
        .or(() -> JobContext.current().flatMap(JobContext::traceparent))
        .ifPresent(message::setTraceparent);
    if (run.at() != null) {
      message.setAt(Protos.timestamp(run.at()));
    } else if (run.delay() != null) {
      message.setDelay(Protos.duration(run.delay()));
    }
    return message;
  }

  /** Keeps a request away from older masters, which would ignore these parts of it. */
  private void requireFormat(String parts) {
    if (formatIsStored) {
      return;
    }
    var who =
        masters.send(SchedulerGrpc.getWhoAmIMethod(), Api.Everything.getDefaultInstance(), true);
    if (who.getFormat() < TAGS_FORMAT) {
      String cause = "this cluster has a master of an older release, which would ignore them";
      throw new RefusedException(
          parts + ": " + cause + "; upgrade the masters", Status.Code.FAILED_PRECONDITION);
    }
  }

  private static EventOutcome outcome(EventOuterClass.EventOutcome message) {
    var effect = Protos.constant(message.getEffect(), "EVENT_EFFECT_", EventOutcome.Effect.UNKNOWN);
    return new EventOutcome(
        message.getJob(), effect, Protos.optional(message.getRun()), message.getReason());
  }

  private Accepted send(Step.Signal.Builder message, Signal signal) {
    message
        .setName(signal.name())
        .setData(Json.write(codec, "the signal's data", signal.data()))
        .setId(signal.id().isEmpty() ? UUID.randomUUID().toString() : signal.id());
    var request = Api.SendSignalRequest.newBuilder().setNamespace(namespace).setSignal(message);
    var answer = masters.send(SchedulerGrpc.getSendSignalMethod(), request.build(), true);
    // An id that was made up here can only be known from this call's own earlier try.
    return new Accepted(answer.getRun(), answer.getDuplicate() && !signal.id().isEmpty());
  }

  private RunStep decide(
      MethodDescriptor<Api.DecideRequest, Step.RunStep> method,
      String runId,
      String step,
      String note) {
    var request =
        Api.DecideRequest.newBuilder()
            .setNamespace(namespace)
            .setId(runId)
            .setStep(step)
            .setNote(note);
    return step(runId, masters.send(method, request.build(), false));
  }

  private RunStep step(String runId, Step.RunStep step) {
    if (step.getResultSize() == 0) {
      return new RunStep(step, codec, step::getResult);
    }
    var request = listSteps(runId).setName(step.getName()).build();
    return new RunStep(
        step,
        codec,
        () ->
            masters.send(SchedulerGrpc.getListStepsMethod(), request, true).getStepsList().stream()
                .findFirst()
                .orElseThrow(
                    () ->
                        new DuelyException(
                            "run " + runId + " no longer has the step " + step.getName()))
                .getResult());
  }

  private Api.GetRunRequest.Builder getRun(String runId) {
    return Api.GetRunRequest.newBuilder().setNamespace(namespace).setId(runId);
  }

  private Api.ListStepsRequest.Builder listSteps(String runId) {
    return Api.ListStepsRequest.newBuilder().setNamespace(namespace).setId(runId);
  }
}
