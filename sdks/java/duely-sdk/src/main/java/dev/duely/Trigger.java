package dev.duely;

import java.lang.annotation.Documented;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * The events that start a {@link DuelyJob}. Give one of {@link #event}, {@link #job}, {@link
 * #webhookScheme} and {@link #kafkaTopic}. The event's data is the run's input.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({})
public @interface Trigger {
  /** The name of the events, as in {@link DuelyClient#emit}. */
  String event() default "";

  /** The job whose successes are the events. */
  String job() default "";

  /** How calls of the job's URL are signed: {@code github} or {@code standard}. */
  String webhookScheme() default "";

  /** The name of the masters' secret that checks those calls. */
  String webhookSecret() default "";

  /** A topic that an admin has allowed the namespace to read. */
  String kafkaTopic() default "";

  /** A job file's {@code if}: CEL over {@code event}. Nothing starts if it is false. */
  String condition() default "";

  /** The run's parameters, each as {@code NAME=EXPRESSION}, in CEL over {@code event}. */
  String[] params() default {};

  /** Makes one run of a burst of events, with the last one's data. */
  Debounce debounce() default @Debounce(quiet = "");

  /** Makes one run of several events, with the list of their data. */
  Batch batch() default @Batch(size = "", maxWait = "");

  /** A trigger's {@code debounce}. */
  @Documented
  @Retention(RetentionPolicy.RUNTIME)
  @Target({})
  @interface Debounce {
    /** A template, such as {@code {document}}. With none, all events share a key. */
    String key() default "";

    /** The run is due once its key has had no event for this long. */
    String quiet();

    /** The longest wait from the first event. The default is ten times {@link #quiet}. */
    String max() default "";
  }

  /** A trigger's {@code batch}. */
  @Documented
  @Retention(RetentionPolicy.RUNTIME)
  @Target({})
  @interface Batch {
    /** As in {@link Debounce}. */
    String key() default "";

    /** The run is due once it has this many events. */
    String size();

    /** A job file's {@code wait}: the longest wait from the first event. */
    String maxWait();
  }
}
