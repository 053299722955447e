package dev.duely;

/**
 * Code that runs beside its handler, from {@link StepContext#fork}.
 *
 * @param <T> the type of its value
 */
public interface Branch<T> {
  /**
   * Waits for its end, and returns its value or throws its error. A checked exception comes in a
   * {@link java.util.concurrent.CompletionException}.
   */
  T join();
}
