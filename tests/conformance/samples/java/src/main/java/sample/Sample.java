package sample;

import com.fasterxml.jackson.databind.JsonNode;
import dev.duely.AttemptStoppedError;
import dev.duely.ChildJob;
import dev.duely.DuelyException;
import dev.duely.DuelyHandler;
import dev.duely.DuelyReduce;
import dev.duely.DuelySettings;
import dev.duely.DuelySplit;
import dev.duely.DuelyWorker;
import dev.duely.ItemOutcome;
import dev.duely.Jackson2Codec;
import dev.duely.JobContext;
import dev.duely.JobDefinition;
import dev.duely.JobLock;
import dev.duely.JobRegistry;
import dev.duely.PermanentFailureException;
import dev.duely.RetryAfterException;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.LongStream;

/** The Java SDK's sample worker. The suite's README says what each handler does. */
public final class Sample {
  record Sum(long a, long b) {}

  record Failure(String message, Boolean permanent, Long retry_after_ms) {}

  record Text(int bytes) {}

  record Repeated(String text, int times) {}

  record Secret(String name, Boolean fail) {}

  record Millis(long ms) {}

  record Count(int count) {}

  record TwoLocks(String first, String second, String file) {}

  record Exact(long id, BigDecimal amount) {}

  record ExactInput(long id, BigDecimal amount, String job) {}

  public static void main(String[] arguments) throws Exception {
    Map<String, String> environment = System.getenv();
    var jobs =
        new JobRegistry(environment.getOrDefault("SAMPLE_OWNER", "sample"))
            .takeOver("1".equals(environment.get("SAMPLE_TAKE_OVER")))
            .register(new Sample());
    jobs.handler("script", JsonNode.class, (context, input) -> new Script(context, input).run());
    if (environment.containsKey("SAMPLE_JOB")) {
      declare(jobs, environment.get("SAMPLE_JOB"));
    }
    var worker = new DuelyWorker(jobs, DuelySettings.fromEnvironment());
    // The suite wants the code 0 after a drain, where a JVM would give 143.
    Runtime runtime = Runtime.getRuntime();
    runtime.addShutdownHook(
        new Thread(
            () -> {
              worker.close();
              runtime.halt(0);
            }));
    try {
      worker.start().awaitTermination();
    } catch (DuelyException e) {
      System.err.println("error: " + e.getMessage());
      runtime.halt(1);
    }
  }

  private static void declare(JobRegistry jobs, String json) throws Exception {
    Map<?, ?> fields = (Map<?, ?>) new Jackson2Codec().read(json, Map.class);
    var job = JobDefinition.named(fields.remove("name").toString()).set("run.handler", "declared");
    fields.forEach((field, value) -> job.set(field.toString(), value));
    jobs.handler("declared", Void.class, (context, input) -> "declared").declare(job);
  }

  @DuelyHandler
  Object echo(Object input) {
    return input;
  }

  @DuelyHandler
  long add(Sum sum) {
    return sum.a() + sum.b();
  }

  @DuelyHandler
  Map<String, Object> context(JobContext context) {
    Map<String, Object> fields = new HashMap<>();
    fields.put("job", context.job());
    fields.put("run_id", context.runId());
    fields.put("task", context.task());
    fields.put("task_key", context.taskKey());
    fields.put("attempt_number", context.attemptNumber());
    fields.put("params", context.params());
    fields.put("shard", context.shard());
    fields.put("shards", context.shards());
    fields.put("step_name", context.stepName());
    fields.put("fencing_token", context.fencingToken());
    fields.put("traceparent", context.traceparent());
    return fields;
  }

  @DuelyHandler
  void fail(Failure failure) {
    if (Boolean.TRUE.equals(failure.permanent())) {
      throw new PermanentFailureException(failure.message());
    } else if (failure.retry_after_ms() != null) {
      throw new RetryAfterException(failure.message(), Duration.ofMillis(failure.retry_after_ms()));
    }
    throw new IllegalStateException(failure.message());
  }

  @DuelyHandler
  void crash() {
    throw new AssertionError("boom");
  }

  @DuelyHandler("not_json")
  Object notJson() {
    return new Object();
  }

  @DuelyHandler
  String text(Text text) {
    return "x".repeat(text.bytes());
  }

  @DuelyHandler
  void log(JobContext context, Repeated lines) {
    for (int number = 0; number < lines.times(); number++) {
      context.log(number + " " + lines.text());
    }
  }

  @DuelyHandler
  Map<String, Object> secret(JobContext context, Secret secret) {
    String value = context.secret(secret.name());
    context.log("secret " + value);
    if (Boolean.TRUE.equals(secret.fail())) {
      throw new IllegalStateException("secret " + value);
    }
    return Map.of("value", value, "length", value.length());
  }

  @DuelyHandler
  int count(JobContext context, JsonNode input) {
    int count = context.state(Integer.class).orElse(0) + 1;
    context.setState(count);
    if (input.path("fail").asBoolean()) {
      throw new IllegalStateException("it was told to fail");
    }
    return count;
  }

  @DuelyHandler
  void spin(Millis time) {
    long end = System.nanoTime() + Duration.ofMillis(time.ms()).toNanos();
    while (System.nanoTime() < end) {
      Thread.onSpinWait();
    }
  }

  @DuelyHandler
  void block(Millis time) throws InterruptedException {
    Thread.sleep(time.ms());
  }

  @DuelyHandler
  Map<String, Object> hold(JobContext context, JsonNode input) throws InterruptedException {
    var trace = new Trace(input.get("file").asText());
    trace.append("started");
    try {
      return holdUntilGo(context, input, trace);
    } catch (InterruptedException | AttemptStoppedError e) {
      trace.append("stopped");
      return null;
    }
  }

  private Map<String, Object> holdUntilGo(JobContext context, JsonNode input, Trace trace)
      throws InterruptedException {
    JobLock lock = input.has("lock") ? context.lock(input.get("lock").asText()) : null;
    if (lock != null) {
      trace.append("locked " + lock.fencingToken());
    }
    Optional<JsonNode> checkpoint = context.checkpoint(JsonNode.class);
    if (input.has("checkpoint") && checkpoint.isEmpty()) {
      context.saveCheckpoint(input.get("checkpoint"));
    }
    if (input.has("progress")) {
      context.progress(input.get("progress").asDouble(), "holding");
    }
    context.log("holding");
    while (true) {
      Thread.sleep(20);
      if (lock != null && trace.has("release")) {
        lock.close();
        lock = null;
        trace.append("released");
      }
      if (trace.has("go")) {
        trace.append("done");
        return Map.of(
            "attempt_number",
            context.attemptNumber(),
            "fencing_token",
            context.fencingToken(),
            "checkpoint",
            checkpoint);
      } else if (input.path("ticks").asBoolean()) {
        context.progress(0.5, "holding");
      }
    }
  }

  @DuelyHandler
  void deaf(JsonNode input) {
    new Trace(input.get("file").asText()).append("started");
    new CompletableFuture<>().completeOnTimeout(null, 1, TimeUnit.HOURS).join();
  }

  @DuelyHandler("lock_twice")
  List<Long> lockTwice(JobContext context, TwoLocks names) throws InterruptedException {
    var trace = new Trace(names.file());
    try (JobLock first = context.lock(names.first())) {
      trace.append("locked");
      trace.await(context, "go");
      try (JobLock second = context.lock(names.second())) {
        return List.of(first.fencingToken(), second.fencingToken());
      }
    }
  }

  @DuelySplit("squares")
  LongStream items(Count count) {
    return LongStream.range(0, count.count());
  }

  @DuelyHandler
  long squares(long item) {
    if (item == 13) {
      throw new PermanentFailureException("13 is unlucky");
    }
    return item * item;
  }

  @DuelyReduce("squares")
  Map<String, Long> total(JobContext context) {
    List<ItemOutcome<Long, Long>> outcomes = context.outcomes(Long.class, Long.class).toList();
    return Map.of(
        "sum",
        outcomes.stream().filter(ItemOutcome::succeeded).mapToLong(ItemOutcome::result).sum(),
        "failed",
        outcomes.stream().filter(outcome -> !outcome.succeeded()).count());
  }

  @DuelySplit("squares_batched")
  void batchedItems(JobContext context, Count count) {
    items(count).forEach(context::emit);
  }

  @DuelyHandler("squares_batched")
  List<Long> squaresBatched(List<Long> items) {
    return items.stream().map(item -> item * item).toList();
  }

  @DuelyReduce("squares_batched")
  Map<String, Long> batchedTotal(JobContext context) {
    return total(context);
  }

  @DuelyHandler
  Exact exact(JobContext context, ExactInput input) {
    Exact kept = context.step("keep", Exact.class, () -> new Exact(input.id(), input.amount()));
    context.sleep("nap", Duration.ofMillis(300));
    return input.job() == null
        ? kept
        : context.call("pass", ChildJob.of(input.job(), kept), Exact.class);
  }

  /** For the test in three languages, whose caller sends only these two fields. */
  @DuelyHandler
  Exact relay(JobContext context, Exact input) {
    return exact(context, new ExactInput(input.id(), input.amount(), context.param("child")));
  }
}
