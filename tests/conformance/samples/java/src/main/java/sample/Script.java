package sample;

import com.fasterxml.jackson.databind.JsonNode;
import dev.duely.Approval;
import dev.duely.ApprovalRejectedException;
import dev.duely.Branch;
import dev.duely.ChildFailedException;
import dev.duely.ChildJob;
import dev.duely.ChildRun;
import dev.duely.Jackson2Codec;
import dev.duely.JobContext;
import dev.duely.PermanentFailureException;
import dev.duely.RetryPolicy;
import dev.duely.RunCancelledException;
import dev.duely.StepException;
import dev.duely.StepFailedException;
import dev.duely.StepTimeoutException;
import dev.duely.Waits;
import dev.duely.Winner;
import java.nio.file.Files;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.StreamSupport;

/** The handler {@code script}, which does the steps that its input describes. */
final class Script {
  private final JobContext context;
  private final JsonNode input;
  private final Trace trace;
  private final Map<String, ChildRun<Object>> children = new ConcurrentHashMap<>();

  Script(JobContext context, JsonNode input) {
    this.context = context;
    this.input = input;
    this.trace = new Trace(input.get("file").asText());
  }

  List<Object> run() throws Exception {
    trace.append("attempt " + context.attemptNumber() + " " + context.fencingToken().orElse(0));
    return performAll(
        input.has("ops")
            ? input.get("ops")
            : (JsonNode)
                new Jackson2Codec().read(Files.readString(trace.sibling("ops")), JsonNode.class));
  }

  private List<Object> performAll(JsonNode ops) throws Exception {
    List<Object> values = new ArrayList<>();
    for (JsonNode op : ops) {
      Object value = perform(op);
      values.add(op.path("length").asBoolean() ? ((String) value).length() : value);
    }
    return values;
  }

  private Object perform(JsonNode op) throws Exception {
    String name = op.path("name").asText();
    return switch (op.get("op").asText()) {
      case "step" ->
          context.step(name, Object.class, retry(op.path("retry")), () -> step(name, op));
      case "wait" -> context.waitFor(name, Object.class, millis(op, "timeout_ms"));
      case "approval" ->
          context.approval(name, approval(op.path("approval")), millis(op, "timeout_ms"));
      case "call" -> context.call(name, child(op), Object.class);
      case "start" -> start(name, op);
      case "result" -> children.get(name).result();
      case "many" ->
          context.callMany(name, op.get("job").asText(), list(op.get("inputs")), Object.class);
      case "first" -> first(name, op);
      case "all" ->
          list(op.get("branches")).stream()
              .map(ops -> context.fork(() -> performAll(ops)))
              .toList()
              .stream()
              .map(Branch::join)
              .toList();
      case "try" -> attempt(op);
      default -> {
        performWithNoValue(name, op);
        yield null;
      }
    };
  }

  private void performWithNoValue(String name, JsonNode op) throws InterruptedException {
    switch (op.get("op").asText()) {
      case "sleep" -> {
        if (op.has("ms")) {
          context.sleep(name, millis(op, "ms"));
        } else {
          context.sleepUntil(name, Instant.ofEpochMilli(op.get("until_ms").asLong()));
        }
      }
      case "swallow" -> {
        try {
          performAll(op.get("ops"));
        } catch (Throwable thrown) {
          context.log("swallowed " + thrown);
        }
      }
      case "gate" -> trace.await(context, op.get("gate").asText());
      case "fail" -> throw new IllegalStateException(op.get("message").asText());
      default -> throw new PermanentFailureException("unknown operation " + op);
    }
  }

  private Object step(String name, JsonNode op) throws Exception {
    trace.append("run " + name + " " + context.stepKey());
    if (op.has("gate")) {
      trace.await(context, op.get("gate").asText());
    }
    if (op.has("inner")) {
      perform(op.get("inner"));
    }
    if (op.has("fail") && trace.count("run " + name + " ") <= op.get("fail").asLong()) {
      throw op.path("permanent").asBoolean()
          ? new PermanentFailureException(name + " broke")
          : new IllegalStateException(name + " broke");
    }
    return value(op, "value");
  }

  private String start(String name, JsonNode op) {
    if (op.path("detached").asBoolean()) {
      return context.startDetached(name, child(op));
    }
    children.put(name, context.start(name, child(op), Object.class));
    return children.get(name).runId();
  }

  private Map<String, Object> first(String name, JsonNode op) {
    List<ChildRun<?>> started = new ArrayList<>();
    op.path("children").forEach(child -> started.add(children.get(child.asText())));
    var waits =
        new Waits(
            list(op.path("signals")).stream().map(JsonNode::asText).toList(),
            started,
            op.has("approval") ? approval(op.get("approval")) : null);
    Winner winner = context.first(name, waits, millis(op, "timeout_ms"));
    return Map.of(
        "kind",
        winner.kind().name().toLowerCase(Locale.ROOT),
        "name",
        Optional.of(winner.name()).filter(text -> !text.isEmpty()),
        "value",
        Optional.ofNullable(winner.value(Object.class)));
  }

  private Object attempt(JsonNode op) throws Exception {
    try {
      return performAll(op.get("ops"));
    } catch (RunCancelledException e) {
      performAll(op.path("catch"));
      throw e;
    } catch (StepException e) {
      performAll(op.path("catch"));
      var kinds =
          Map.of(
              StepFailedException.class,
              "step",
              ChildFailedException.class,
              "child",
              StepTimeoutException.class,
              "timeout",
              ApprovalRejectedException.class,
              "rejected");
      return Map.of("error", kinds.get(e.getClass()), "message", e.getMessage());
    }
  }

  private static ChildJob child(JsonNode op) {
    Map<String, String> params = new HashMap<>();
    op.path("params")
        .properties()
        .forEach(param -> params.put(param.getKey(), param.getValue().asText()));
    return new ChildJob(
        op.get("job").asText(),
        value(op, "input"),
        params,
        op.path("key").asText(),
        millis(op, "timeout_ms"));
  }

  private static Approval approval(JsonNode fields) {
    return Approval.of(fields.path("description").asText())
        .count(fields.path("count").asInt(1))
        .role(
            Approval.Role.valueOf(fields.path("role").asText("operator").toUpperCase(Locale.ROOT)))
        .notSubmitter(fields.path("not_submitter").asBoolean());
  }

  private static RetryPolicy retry(JsonNode fields) {
    return RetryPolicy.attempts(fields.path("attempts").asInt(1))
        .backoff(millis(fields, "backoff_ms"));
  }

  private static Object value(JsonNode op, String field) {
    return op.has("bytes") ? "x".repeat(op.get("bytes").asInt()) : op.get(field);
  }

  private static Duration millis(JsonNode fields, String name) {
    return fields.has(name) ? Duration.ofMillis(fields.get(name).asLong()) : null;
  }

  private static List<JsonNode> list(JsonNode array) {
    return StreamSupport.stream(array.spliterator(), false).toList();
  }
}
