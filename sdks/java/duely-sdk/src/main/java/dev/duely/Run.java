package dev.duely;

import dev.duely.internal.Json;
import dev.duely.internal.Protos;
import duely.v1.RunOuterClass;
import java.time.Instant;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;

/** A run as it stood when it was read. */
public final class Run {
  private final RunOuterClass.Run proto;
  private final JsonCodec codec;

  Run(RunOuterClass.Run proto, JsonCodec codec) {
    this.proto = proto;
    this.codec = codec;
  }

  public String id() {
    return proto.getId();
  }

  public String job() {
    return proto.getJob();
  }

  public Map<String, String> tags() {
    return proto.getTagsMap();
  }

  public RunState state() {
    return Protos.constant(proto.getState(), "RUN_STATE_", RunState.UNKNOWN);
  }

  /** What it waits for, or why it ended as it did. */
  public String reason() {
    return proto.getReason();
  }

  /** The error of the latest attempt that had one. */
  public Optional<String> error() {
    return proto.getAttemptsList().stream()
        .map(RunOuterClass.Attempt::getError)
        .filter(error -> !error.isEmpty())
        .reduce((earlier, later) -> later);
  }

  /** The most attempts that one of its tasks has had. */
  public int attemptCount() {
    return proto.getAttemptCount();
  }

  public Instant due() {
    return Protos.instant(proto.getDue());
  }

  /** Its result, or null if it has none. */
  public <T> T result(TypeRef<T> type) {
    if (proto.getResult().isEmpty() && proto.getResultSize() > 0) {
      throw new DuelyException(
          "a list leaves out a result of " + proto.getResultSize() + " bytes: use DuelyClient.run");
    }
    return Json.read(codec, "the result of run " + id(), proto.getResult(), type);
  }

  public <T> T result(Class<T> type) {
    return result(TypeRef.of(type));
  }

  /** Every field of the API's message. */
  public RunOuterClass.Run proto() {
    return proto;
  }

  @Override
  public String toString() {
    return "run %s of %s is %s%s"
        .formatted(
            id(),
            job(),
            state().name().toLowerCase(Locale.ROOT),
            reason().isEmpty() ? "" : ": " + reason());
  }
}
