package dev.duely.internal;

import dev.duely.JobContext;
import java.util.Map;
import java.util.Optional;
import java.util.function.Supplier;
import org.slf4j.MDC;

/** Ties a thread to its attempt, here and in the MDC. */
public final class CurrentAttempt {
  private static final ThreadLocal<JobContext> CURRENT = new ThreadLocal<>();

  private CurrentAttempt() {}

  public static Optional<JobContext> get() {
    return Optional.ofNullable(CURRENT.get());
  }

  /** Afterwards the MDC is as it was, so that nothing reaches the thread's next attempt. */
  static <T> T within(JobContext context, Supplier<T> work) {
    JobContext outer = CURRENT.get();
    Map<String, String> before = MDC.getCopyOfContextMap();
    CURRENT.set(context);
    MDC.put("duely.job", context.job());
    MDC.put("duely.run", context.runId());
    MDC.put("duely.task", context.task());
    MDC.put("duely.attempt", Integer.toString(context.attemptNumber()));
    try {
      return work.get();
    } finally {
      CURRENT.set(outer);
      MDC.setContextMap(before == null ? Map.of() : before);
    }
  }
}
