package dev.duely.spring;

import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** The health indicator {@code duely}, whose types Spring Boot 4 has moved. */
final class HealthConfiguration {
  private HealthConfiguration() {}

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.springframework.boot.actuate.health.HealthIndicator")
  @ConditionalOnProperty(
      name = {"duely.enabled", "management.health.duely.enabled"},
      matchIfMissing = true)
  static class Boot3 {
    @Bean
    @ConditionalOnMissingBean(name = "duelyHealthIndicator")
    org.springframework.boot.actuate.health.HealthIndicator duelyHealthIndicator(
        DuelyWorkerLifecycle worker) {
      return () -> {
        DuelyWorkerLifecycle.Health health = worker.health();
        return org.springframework.boot.actuate.health.Health.status(health.status())
            .withDetails(health.details())
            .build();
      };
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.springframework.boot.health.contributor.HealthIndicator")
  @ConditionalOnProperty(
      name = {"duely.enabled", "management.health.duely.enabled"},
      matchIfMissing = true)
  static class Boot4 {
    @Bean
    @ConditionalOnMissingBean(name = "duelyHealthIndicator")
    org.springframework.boot.health.contributor.HealthIndicator duelyHealthIndicator(
        DuelyWorkerLifecycle worker) {
      return () -> {
        DuelyWorkerLifecycle.Health health = worker.health();
        return org.springframework.boot.health.contributor.Health.status(health.status())
            .withDetails(health.details())
            .build();
      };
    }
  }
}
