package dev.duely;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Offers a method to job files and pipelines, as {@code run: {handler: NAME}}. It declares no job.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
public @interface DuelyHandler {
  /** The handler's name. The default is the method's. */
  String value() default "";
}
