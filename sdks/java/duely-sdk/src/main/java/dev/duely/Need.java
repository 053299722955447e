package dev.duely;

import java.lang.annotation.Documented;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/** Holds each run of a {@link DuelyJob} until a matching run of another job has succeeded. */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({})
public @interface Need {
  /** The other job's name. */
  String job();

  /**
   * What the two runs share: {@code instant}, {@code hour}, {@code day}, which is the default, or a
   * parameter as {@code {name}}.
   */
  String same() default "";
}
