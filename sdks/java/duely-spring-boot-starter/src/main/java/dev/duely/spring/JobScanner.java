package dev.duely.spring;

import dev.duely.DeclarationException;
import dev.duely.DuelyJob;
import dev.duely.JobDefinition;
import dev.duely.JobRegistry;
import dev.duely.internal.AnnotatedMethods;
import java.lang.annotation.Annotation;
import java.lang.reflect.AnnotatedElement;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.List;
import java.util.Objects;
import org.springframework.aop.framework.autoproxy.AutoProxyUtils;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.beans.factory.config.EmbeddedValueResolver;
import org.springframework.core.MethodIntrospector;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.annotation.AnnotationUtils;
import org.springframework.scheduling.support.CronExpression;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** Registers the beans' annotated methods, and the beans that are a {@link JobDefinition}. */
final class JobScanner implements SmartInitializingSingleton {
  private final JobRegistry jobs;
  private final ConfigurableListableBeanFactory beans;
  private final EmbeddedValueResolver resolver;

  JobScanner(JobRegistry jobs, ConfigurableListableBeanFactory beans) {
    this.jobs = jobs;
    this.beans = beans;
    this.resolver = new EmbeddedValueResolver(beans);
  }

  @Override
  public void afterSingletonsInstantiated() {
    for (String bean : beans.getBeanNamesForType(Object.class)) {
      Class<?> type =
          ScopedProxyUtils.isScopedTarget(bean)
              ? null
              : AutoProxyUtils.determineTargetClass(beans, bean);
      if (type != null && AnnotationUtils.isCandidateClass(type, AnnotatedMethods.ANNOTATIONS)) {
        ReflectionUtils.MethodFilter annotated = method -> !annotations(method).isEmpty();
        MethodIntrospector.selectMethods(ClassUtils.getUserClass(type), annotated)
            .forEach(method -> register(bean, method));
      }
    }
    beans.getBeanProvider(JobDefinition.class).forEach(jobs::declare);
  }

  private void register(String bean, Method method) {
    AnnotatedElement annotations =
        AnnotatedElementUtils.forAnnotations(annotations(method).toArray(Annotation[]::new));
    try {
      if (beans.containsSingleton(bean)) {
        invocable(method, beans.getBean(bean));
      }
      if (annotations.isAnnotationPresent(DuelyJob.class)) {
        checkCron(annotations.getAnnotation(DuelyJob.class));
      }
    } catch (IllegalArgumentException | IllegalStateException e) {
      throw new DeclarationException(AnnotatedMethods.describe(method) + ": " + e.getMessage());
    }
    // Each attempt asks for the bean, and so gets its proxy, in whatever scope it has.
    AnnotatedMethods.Invoker invoker =
        arguments -> {
          Object target = beans.getBean(bean);
          return invocable(method, target).invoke(target, arguments);
        };
    AnnotatedMethods.register(jobs.catalog(), method, annotations, invoker, this::resolve);
  }

  /** This needs no server, so the mistake shows even where there is none. */
  private void checkCron(DuelyJob job) {
    try {
      String cron = resolve(job.cron()).strip();
      if (!cron.isEmpty() && !cron.equals("-")) {
        CronExpression.parse(cron);
      }
    } catch (IllegalArgumentException e) {
      throw new IllegalArgumentException("cron: " + e.getMessage(), e);
    }
  }

  private String resolve(String text) {
    return Objects.requireNonNullElse(resolver.resolveStringValue(text), "");
  }

  private static List<Annotation> annotations(Method method) {
    return AnnotatedMethods.ANNOTATIONS.stream()
        .<Annotation>map(type -> AnnotatedElementUtils.findMergedAnnotation(method, type))
        .filter(Objects::nonNull)
        .toList();
  }

  private static Method invocable(Method method, Object bean) {
    if (AopUtils.isCglibProxy(bean) && Modifier.isFinal(method.getModifiers())) {
      throw new IllegalStateException("it is final, so the bean's proxy cannot pass the call on");
    }
    Method invocable = AopUtils.selectInvocableMethod(method, bean.getClass());
    ReflectionUtils.makeAccessible(invocable);
    return invocable;
  }
}
