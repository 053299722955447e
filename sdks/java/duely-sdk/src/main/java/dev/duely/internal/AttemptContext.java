package dev.duely.internal;

import dev.duely.ItemOutcome;
import dev.duely.JobLock;
import dev.duely.PermanentFailureException;
import dev.duely.RunState;
import dev.duely.TypeRef;
import duely.worker.v1.Worker.Phase;
import duely.worker.v1.Worker.Start;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;

/** The context that a handler gets. */
final class AttemptContext extends DurableSteps {
  private static final int PROGRESS_BYTES = 256;
  private static final int CHUNK_ITEMS = 2000;
  private static final int CHUNK_BYTES = 256 << 10;

  private final Start start;
  private final Host host;
  private final StepBook book;
  private final Values values;
  private final Map<String, String> secrets = new ConcurrentHashMap<>();
  private final List<String> chunk = new ArrayList<>();
  private int chunkBytes;

  AttemptContext(Start start, Host host, StepBook book, Values values, Branches branches) {
    super(start, host, book, values, branches);
    this.start = start;
    this.host = host;
    this.book = book;
    this.values = values;
  }

  void loadSecrets() {
    start.getSecretsList().forEach(name -> secrets.put(name, host.secret(name)));
    values.hide(secrets.values());
  }

  @Override
  public String job() {
    return start.getJob();
  }

  @Override
  public String runId() {
    return start.getRunId();
  }

  @Override
  public String task() {
    return start.getTask();
  }

  @Override
  public String taskKey() {
    return start.getTaskKey();
  }

  @Override
  public int attemptNumber() {
    return start.getAttemptNumber();
  }

  @Override
  public Instant due() {
    return Time.instant(start.getDueUs());
  }

  @Override
  public String worker() {
    return host.worker();
  }

  @Override
  public Optional<String> stepName() {
    return Protos.optional(start.getStepName());
  }

  @Override
  public int shard() {
    return start.getShard();
  }

  @Override
  public int shards() {
    return start.getShards();
  }

  @Override
  public Map<String, String> params() {
    return start.getParamsMap();
  }

  @Override
  public String param(String name) {
    return require(params().get(name), "the run has no parameter " + name);
  }

  @Override
  public String secret(String name) {
    return require(secrets.get(name), "the job does not list " + name + " in its secrets");
  }

  @Override
  public OptionalLong fencingToken() {
    return start.getLock().isEmpty()
        ? OptionalLong.empty()
        : OptionalLong.of(start.getFencingToken());
  }

  @Override
  public Optional<String> traceparent() {
    return Protos.optional(start.getTraceparent());
  }

  @Override
  public void log(String line) {
    host.log(values.masked(line + "\n"));
  }

  @Override
  public void progress(double fraction, String message) {
    Arguments.check(
        fraction >= 0 && fraction <= 1, "fraction: must be from 0 to 1, not " + fraction);
    host.progress(fraction, Utf8.shorten(values.masked(message), PROGRESS_BYTES));
  }

  @Override
  public <T> Optional<T> checkpoint(TypeRef<T> type) {
    return Protos.optional(start.getCheckpoint())
        .map(json -> values.read("the checkpoint", json, type));
  }

  @Override
  public void saveCheckpoint(Object value) {
    host.saveCheckpoint(values.small("the checkpoint", value));
  }

  @Override
  public <T> Optional<T> state(TypeRef<T> type) {
    check(start.hasState(), "only a stateful job has a state");
    return Protos.optional(start.getState()).map(json -> values.read("the state", json, type));
  }

  @Override
  public void setState(Object value) {
    check(start.hasState(), "only a stateful job has a state");
    host.setState(values.small("the state", value));
  }

  @Override
  public boolean isCancelled() {
    return book.isStopped();
  }

  @Override
  public JobLock lock(String name) {
    return lock(name, null);
  }

  @Override
  public JobLock lock(String name, Duration timeout) {
    book.checkRunning();
    return host.lock(name, Arguments.notNegative("timeout", timeout));
  }

  @Override
  public synchronized void emit(Object item) {
    check(start.getPhase() == Phase.PHASE_SPLIT, "only a split emits items");
    book.checkRunning();
    String json = values.small("an item", item);
    int size = Utf8.size(json);
    if (chunk.size() == CHUNK_ITEMS || chunkBytes + size > CHUNK_BYTES) {
      flushItems();
    }
    chunk.add(json);
    chunkBytes += size;
    host.touch();
  }

  synchronized void flushItems() {
    if (!chunk.isEmpty()) {
      host.sendItems(List.copyOf(chunk));
      chunk.clear();
      chunkBytes = 0;
    }
  }

  @Override
  public <I, R> Stream<ItemOutcome<I, R>> outcomes(TypeRef<I> item, TypeRef<R> result) {
    check(start.getPhase() == Phase.PHASE_REDUCE, "only a reduce has outcomes");
    return host.readOutcomes()
        .map(
            line -> {
              host.touch();
              Map<String, String> fields = Json.fields(line);
              RunState state =
                  Protos.constant(fields.get("state").replace("\"", ""), "", RunState.UNKNOWN);
              String json = fields.getOrDefault("result", "null");
              return new ItemOutcome<>(
                  values.read("an item", fields.get("item"), item),
                  state,
                  json.equals("null") ? null : values.read("an item's result", json, result));
            });
  }

  private static String require(String value, String otherwise) {
    check(value != null, otherwise);
    return value;
  }

  private static void check(boolean holds, String otherwise) {
    if (!holds) {
      throw new PermanentFailureException(otherwise);
    }
  }
}
