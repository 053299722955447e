package dev.duely;

import java.time.Duration;
import java.time.Instant;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.Callable;

/**
 * The durable steps of a {@link JobContext}.
 *
 * <p>The server records each step under its name. When the handler runs again, after a wait or a
 * crash, a recorded step gives its value or throws its {@link StepException} at once. So keep side
 * effects inside steps.
 *
 * <p>A long wait gives the slot back by throwing {@link AttemptStoppedError}. Once the run is
 * cancelled, its first unfinished step throws {@link RunCancelledException}.
 */
public interface StepContext {
  /** The code of a step that has no value. */
  @FunctionalInterface
  interface Action {
    void run() throws Exception;
  }

  /**
   * Runs the code, unless the step is on record, and returns its value as read back from JSON.
   *
   * @throws StepFailedException if its last try failed
   */
  <T> T step(String name, TypeRef<T> type, RetryPolicy retry, Callable<? extends T> code);

  default <T> T step(String name, TypeRef<T> type, Callable<? extends T> code) {
    return step(name, type, RetryPolicy.NONE, code);
  }

  default <T> T step(String name, Class<T> type, RetryPolicy retry, Callable<? extends T> code) {
    return step(name, TypeRef.of(type), retry, code);
  }

  default <T> T step(String name, Class<T> type, Callable<? extends T> code) {
    return step(name, type, RetryPolicy.NONE, code);
  }

  default void step(String name, RetryPolicy retry, Action code) {
    step(
        name,
        Object.class,
        retry,
        () -> {
          code.run();
          return null;
        });
  }

  default void step(String name, Action code) {
    step(name, RetryPolicy.NONE, code);
  }

  /** In a step's code: a key that is the same in each of its tries, for idempotent requests. */
  String stepKey();

  void sleep(String name, Duration duration);

  void sleepUntil(String name, Instant time);

  /**
   * Takes the run's oldest signal of this name, and returns its data, or null if it has none.
   *
   * @param timeout null waits for ever
   * @throws StepTimeoutException if none comes in time
   */
  <T> T waitFor(String signal, TypeRef<T> type, Duration timeout);

  default <T> T waitFor(String signal, Class<T> type, Duration timeout) {
    return waitFor(signal, TypeRef.of(type), timeout);
  }

  default <T> T waitFor(String signal, Class<T> type) {
    return waitFor(signal, type, null);
  }

  /**
   * Waits until enough people have approved, and returns them.
   *
   * @param timeout null waits for ever
   * @throws ApprovalRejectedException if one rejects
   * @throws StepTimeoutException if the time runs out
   */
  List<Approver> approval(String name, Approval approval, Duration timeout);

  default List<Approver> approval(String name, Approval approval) {
    return approval(name, approval, null);
  }

  /**
   * Runs another job as a child, and returns its result.
   *
   * @throws ChildFailedException if it ends without success
   * @throws StepTimeoutException if it outlasts {@link ChildJob#timeout}
   */
  <T> T call(String name, ChildJob child, TypeRef<T> type);

  default <T> T call(String name, ChildJob child, Class<T> type) {
    return call(name, child, TypeRef.of(type));
  }

  /** Starts a child without waiting for it. It is cancelled if this run ends first. */
  <T> ChildRun<T> start(String name, ChildJob child, TypeRef<T> type);

  default <T> ChildRun<T> start(String name, ChildJob child, Class<T> type) {
    return start(name, child, TypeRef.of(type));
  }

  /** Starts a child that goes on whatever becomes of this run, and returns its id. */
  String startDetached(String name, ChildJob child);

  /**
   * Runs a child for each input, as the steps {@code NAME/0} and so on. It waits for all, and then
   * returns their results or throws the first one's error.
   */
  <T> List<T> callMany(String name, String job, Collection<?> inputs, TypeRef<T> type);

  default <T> List<T> callMany(String name, String job, Collection<?> inputs, Class<T> type) {
    return callMany(name, job, inputs, TypeRef.of(type));
  }

  /**
   * Waits for whichever of these comes first. Children that lose go on.
   *
   * @param timeout null waits for ever
   * @throws StepTimeoutException if none comes in time
   */
  Winner first(String name, Waits waits, Duration timeout);

  default Winner first(String name, Waits waits) {
    return first(name, waits, null);
  }

  /**
   * Runs code that uses steps on a thread of its own. It is no step itself, so it runs in each
   * replay. Give the steps of different branches different names. The handler ends only when all of
   * its branches have.
   */
  <T> Branch<T> fork(Callable<? extends T> code);
}
