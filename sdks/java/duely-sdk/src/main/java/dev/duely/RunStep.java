package dev.duely;

import dev.duely.internal.Json;
import dev.duely.internal.Protos;
import duely.v1.Step;
import java.util.Locale;
import java.util.Optional;
import java.util.function.Supplier;

/** A step of a run, as it stood when it was read. */
public final class RunStep {
  /** What a step does. */
  public enum Kind {
    TASK,
    CODE,
    SLEEP,
    SIGNAL,
    APPROVAL,
    CHILD,
    FIRST,
    UNKNOWN
  }

  /** How far a step is. */
  public enum State {
    SCHEDULED,
    QUEUED,
    RUNNING,
    WAITING,
    SUCCEEDED,
    FAILED,
    TIMED_OUT,
    REJECTED,
    CANCELLED,
    SKIPPED,
    UNKNOWN
  }

  private final Step.RunStep proto;
  private final JsonCodec codec;
  private final Supplier<String> result;

  RunStep(Step.RunStep proto, JsonCodec codec, Supplier<String> result) {
    this.proto = proto;
    this.codec = codec;
    this.result = result;
  }

  public String name() {
    return proto.getName();
  }

  public Kind kind() {
    return Protos.constant(proto.getKind(), "STEP_KIND_", Kind.UNKNOWN);
  }

  public State state() {
    return Protos.constant(proto.getState(), "STEP_STATE_", State.UNKNOWN);
  }

  /** Why it last failed. */
  public Optional<String> error() {
    return Protos.optional(proto.getError());
  }

  /** The id of the child run that it started. */
  public Optional<String> child() {
    return Protos.optional(proto.getChild());
  }

  /** Its result, or null if it has none. For a large one, this asks the server. */
  public <T> T result(TypeRef<T> type) {
    return Json.read(codec, "the result of step " + name(), result.get(), type);
  }

  public <T> T result(Class<T> type) {
    return result(TypeRef.of(type));
  }

  /** Every field of the API's message. */
  public Step.RunStep proto() {
    return proto;
  }

  @Override
  public String toString() {
    return "step " + name() + " is " + state().name().toLowerCase(Locale.ROOT);
  }
}
