package dev.duely;

/**
 * A handler that is a lambda.
 *
 * @param <I> the type of its input
 */
@FunctionalInterface
public interface JobHandler<I> {
  /** Runs one attempt, and returns its result or null. */
  Object handle(JobContext context, I input) throws Exception;
}
