package dev.duely;

import dev.duely.internal.CurrentAttempt;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.stream.Stream;

/** What a handler knows of its attempt, and what it can do in it. Any thread may use it. */
public interface JobContext extends StepContext {
  /** The context of the handler or the branch that this thread runs. */
  static Optional<JobContext> current() {
    return CurrentAttempt.get();
  }

  String job();

  String runId();

  /** The task's name within its run, such as {@code main} or {@code shard-3}. */
  String task();

  /** The same in all of the task's attempts, so it serves as an idempotency key. */
  String taskKey();

  /** From 1. */
  int attemptNumber();

  Instant due();

  /** The name of this worker. */
  String worker();

  /** The name of the task's step, in a pipeline. */
  Optional<String> stepName();

  /** From 0, and below {@link #shards}. */
  int shard();

  /** 1 for a task that is neither a shard nor a copy of a broadcast. */
  int shards();

  /** The job's parameters, with the run's own over them. */
  Map<String, String> params();

  /** Fails the attempt for good if there is no such parameter. */
  String param(String name);

  /** Fails the attempt for good unless the job lists this secret. */
  String secret(String name);

  /** The token of the job's own lock. */
  OptionalLong fencingToken();

  /** The run's W3C trace context. */
  Optional<String> traceparent();

  /** Adds a line to the attempt's log. */
  void log(String line);

  /** Reports how far the attempt is, from 0 to 1. */
  void progress(double fraction, String message);

  /** The last checkpoint that the task's earlier attempts saved. */
  <T> Optional<T> checkpoint(TypeRef<T> type);

  default <T> Optional<T> checkpoint(Class<T> type) {
    return checkpoint(TypeRef.of(type));
  }

  /** Saves what the task's next attempt starts from. */
  void saveCheckpoint(Object value);

  /** What the last successful run of a stateful job set. */
  <T> Optional<T> state(TypeRef<T> type);

  default <T> Optional<T> state(Class<T> type) {
    return state(TypeRef.of(type));
  }

  /** Sets what a stateful job's next run gets, if this attempt succeeds. */
  void setState(Object value);

  /** Whether the attempt must stop. Unlike the thread's interrupt, this cannot be cleared. */
  boolean isCancelled();

  /**
   * Waits for a lock that is shared by the whole namespace.
   *
   * @throws LockException if waiting would be a deadlock
   */
  JobLock lock(String name);

  /**
   * Waits for a lock, for this long at most.
   *
   * @throws LockTimeoutException if the time runs out
   */
  JobLock lock(String name, Duration timeout);

  /** In a {@link DuelySplit}: adds an item. */
  void emit(Object item);

  /** In a {@link DuelyReduce}: each item's outcome, in the items' order, read as it is needed. */
  <I, R> Stream<ItemOutcome<I, R>> outcomes(TypeRef<I> item, TypeRef<R> result);

  default <I, R> Stream<ItemOutcome<I, R>> outcomes(Class<I> item, Class<R> result) {
    return outcomes(TypeRef.of(item), TypeRef.of(result));
  }
}
