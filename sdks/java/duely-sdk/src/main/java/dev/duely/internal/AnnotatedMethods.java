package dev.duely.internal;

import dev.duely.DeclarationException;
import dev.duely.DuelyHandler;
import dev.duely.DuelyJob;
import dev.duely.DuelyReduce;
import dev.duely.DuelySplit;
import dev.duely.JobContext;
import dev.duely.JobDefinition;
import dev.duely.StepContext;
import duely.worker.v1.Worker.Phase;
import java.lang.annotation.Annotation;
import java.lang.reflect.AnnotatedElement;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Parameter;
import java.lang.reflect.Type;
import java.lang.reflect.TypeVariable;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Flow;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;

/** Makes handlers and jobs of the methods that have one of the SDK's annotations. */
public final class AnnotatedMethods {
  public static final List<Class<? extends Annotation>> ANNOTATIONS =
      List.of(DuelyJob.class, DuelyHandler.class, DuelySplit.class, DuelyReduce.class);

  /** Calls a method on its object, which in Spring may be a proxy that does not exist yet. */
  @FunctionalInterface
  public interface Invoker {
    Object invoke(Object[] arguments) throws ReflectiveOperationException;
  }

  private AnnotatedMethods() {}

  public static void registerAll(Catalog catalog, Object target) {
    Set<List<Object>> signatures = new HashSet<>();
    for (Method method : methods(target.getClass()).toList()) {
      if (!method.isBridge()
          && ANNOTATIONS.stream().anyMatch(method::isAnnotationPresent)
          && signatures.add(List.of(method.getName(), List.of(method.getParameterTypes())))) {
        method.setAccessible(true);
        register(
            catalog,
            method,
            method,
            arguments -> method.invoke(target, arguments),
            UnaryOperator.identity());
      }
    }
    if (signatures.isEmpty()) {
      throw new DeclarationException(
          target.getClass().getName() + ": no method has @DuelyJob or @DuelyHandler");
    }
  }

  /** Each text in the annotations goes through {@code resolver}, which fills in placeholders. */
  public static void register(
      Catalog catalog,
      Method method,
      AnnotatedElement annotations,
      Invoker invoker,
      UnaryOperator<String> resolver) {
    try {
      Binding handler = bind(method, invoker);
      var attributes = new JobAttributes(resolver);
      if (annotations.isAnnotationPresent(DuelyJob.class)) {
        JobDefinition job =
            attributes.read(annotations.getAnnotation(DuelyJob.class), method.getName());
        catalog.addJob(handler.where(), job);
        catalog.addHandler(job.name(), Phase.PHASE_MAIN, handler);
      }
      if (annotations.isAnnotationPresent(DuelyHandler.class)) {
        String name =
            attributes.text("value", annotations.getAnnotation(DuelyHandler.class).value());
        catalog.addHandler(name.isEmpty() ? method.getName() : name, Phase.PHASE_MAIN, handler);
      }
      if (annotations.isAnnotationPresent(DuelySplit.class)) {
        catalog.addHandler(
            attributes.text("value", annotations.getAnnotation(DuelySplit.class).value()),
            Phase.PHASE_SPLIT,
            handler);
      }
      if (annotations.isAnnotationPresent(DuelyReduce.class)) {
        catalog.addHandler(
            attributes.text("value", annotations.getAnnotation(DuelyReduce.class).value()),
            Phase.PHASE_REDUCE,
            handler);
      }
    } catch (IllegalArgumentException e) {
      throw new DeclarationException(describe(method) + ": " + e.getMessage());
    }
  }

  public static String describe(Method method) {
    return method.getDeclaringClass().getName() + "." + method.getName();
  }

  /** A class's own methods come before those that they may override. */
  private static Stream<Method> methods(Class<?> type) {
    Stream<Class<?>> parents =
        Stream.concat(
            Stream.<Class<?>>ofNullable(type.getSuperclass()), Stream.of(type.getInterfaces()));
    return Stream.concat(
        Stream.of(type.getDeclaredMethods()), parents.flatMap(AnnotatedMethods::methods));
  }

  private static Binding bind(Method method, Invoker invoker) {
    List<Parameter> parameters = List.of(method.getParameters());
    List<Parameter> inputs =
        parameters.stream().filter(parameter -> !isContext(parameter)).toList();
    Arguments.check(
        inputs.size() <= 1,
        "a handler takes a JobContext and at most one input; gather its arguments in a record");
    Arguments.check(
        !isPublisher(method.getReturnType()),
        "nothing would subscribe to the publisher that it returns; block, or return a"
            + " CompletableFuture");
    Parameter input = inputs.isEmpty() ? null : inputs.get(0);
    Type type = input == null ? null : input.getParameterizedType();
    Arguments.check(
        !(type instanceof TypeVariable<?>),
        "the input's type is a type variable, which JSON cannot be read as");
    return new Binding(
        describe(method),
        type,
        input != null && isNullable(input),
        (context, value) -> {
          try {
            return invoker.invoke(
                parameters.stream()
                    .map(parameter -> isContext(parameter) ? context : value)
                    .toArray());
          } catch (InvocationTargetException e) {
            throw e.getCause();
          }
        });
  }

  private static boolean isContext(Parameter parameter) {
    return parameter.getType() == JobContext.class || parameter.getType() == StepContext.class;
  }

  /** There are many annotations of this name, and all mean the same. */
  private static boolean isNullable(Parameter parameter) {
    return Stream.of(parameter.getAnnotations(), parameter.getAnnotatedType().getAnnotations())
        .flatMap(Stream::of)
        .anyMatch(annotation -> annotation.annotationType().getSimpleName().equals("Nullable"));
  }

  private static boolean isPublisher(Class<?> type) {
    return type == Flow.Publisher.class
        || type.getName().equals("org.reactivestreams.Publisher")
        || Stream.of(type.getInterfaces()).anyMatch(AnnotatedMethods::isPublisher);
  }
}
