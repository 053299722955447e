package dev.duely;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Marks the method that gives a map job's items. It returns them as a {@code Stream}, an {@code
 * Iterable} or an array, or calls {@link JobContext#emit}.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
public @interface DuelySplit {
  /** The name of the job or handler that maps each item. */
  String value();
}
