package dev.duely;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import java.util.concurrent.TimeUnit;

/**
 * Declares a job, whose handler is this method. The method may take a {@link JobContext} and one
 * input, in any order, and its return value is the result.
 *
 * <p>The schedule's attributes are those of Spring's {@code @Scheduled}. The others are the fields
 * of a job file, and take the same text. An empty one has its default. In a Spring application, any
 * text may hold {@code ${...}} placeholders.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
public @interface DuelyJob {
  /** The job's name. The default is the method's. */
  String name() default "";

  /** What operators are shown. */
  String description() default "";

  /** To find, count and act on the job and its runs by, each as {@code KEY=VALUE}. */
  String[] labels() default {};

  /** A Spring cron expression: six fields, or a macro. With {@code "-"} there is no schedule. */
  String cron() default "";

  /** A Quartz cron expression, in place of {@link #cron}. */
  String quartz() default "";

  /** The time zone of the expression. The default is the JVM's. */
  String zone() default "";

  /** The time from one run's due time to the next one's, in {@link #timeUnit}. */
  long fixedRate() default -1;

  /** {@link #fixedRate} as a number, or as a duration such as {@code 5s} or {@code PT5S}. */
  String fixedRateString() default "";

  /** The time from the end of one run to the start of the next, in {@link #timeUnit}. */
  long fixedDelay() default -1;

  /** {@link #fixedDelay} as a number, or as a duration such as {@code 5s} or {@code PT5S}. */
  String fixedDelayString() default "";

  /** The unit of a rate or a delay that is only a number. */
  TimeUnit timeUnit() default TimeUnit.MILLISECONDS;

  /**
   * If the last run has not ended: {@code skip}, {@code queue}, {@code allow} or {@code replace}.
   * As in Spring, a fixed rate queues by default, and a cron expression skips.
   */
  String overlap() default "";

  /** What runs after an outage: {@code once}, {@code skip} or {@code all}. */
  String misfire() default "";

  /** The job's earlier name. It keeps that job's history and state. */
  String renamedFrom() default "";

  /** Pauses the job after so many failed runs in a row. */
  String pauseAfterFailures() default "";

  /** The events that start a run. */
  Trigger trigger() default @Trigger;

  /** A run waits until a matching run of each has succeeded. */
  Need[] needs() default {};

  /** A run whose needs are not met for this long is missed. */
  String needsTimeout() default "";

  /** A run that has not succeeded this long after it is due is late. */
  String deadline() default "";

  /** The jobs that run when a run is late. */
  String[] onLate() default {};

  /** The number of attempts, including the first. */
  String attempts() default "";

  /** The wait after the first failure, such as {@code 30s}. */
  String backoff() default "";

  /** How long each attempt may run, such as {@code 10m}. */
  String timeout() default "";

  /** The queue of the workers that run it. The default is this worker's. */
  String queue() default "";

  /** A lock that each task holds, such as {@code budget/{account}}. */
  String lock() default "";

  /** How many of its tasks may run at once in the whole cluster. */
  String concurrency() default "";

  /** How many of its tasks may start in a given time, such as {@code 100/s}. */
  String rate() default "";

  /** A template, such as {@code {customer}}. {@link #concurrency} then holds for each key. */
  String concurrencyKey() default "";

  /** The same for {@link #rate}. */
  String rateKey() default "";

  /** A template, such as {@code {customer}}. The waiting tasks of different keys take turns. */
  String fair() default "";

  /** How a run divides into tasks. */
  Mode mode() default Mode.SINGLE;

  /** For {@link Mode#SHARDED}: how many. The default is one for each live worker. */
  String shards() default "";

  /** Whether each run gets the state that the last successful one set. */
  boolean stateful() default false;

  /** The defaults of parameters, each as {@code NAME=VALUE}. */
  String[] params() default {};

  /** The names of the secrets that it may read. */
  String[] secrets() default {};

  /**
   * Any other field of a job file, each as {@code PATH=VALUE}, such as {@code retry.lost=0}. A
   * value in square brackets is a list, such as {@code required_params=[day, region]}. A path may
   * name an item of a list, as in {@code schedules[0].cron=@daily}.
   */
  String[] fields() default {};
}
