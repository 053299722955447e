package dev.duely;

/**
 * A child that {@link StepContext#start} has started.
 *
 * @param <T> the type of its result
 */
public interface ChildRun<T> {
  /** The name of the step that started it. */
  String step();

  String runId();

  /**
   * Waits for its result.
   *
   * @throws ChildFailedException if it ends without success
   */
  T result();
}
