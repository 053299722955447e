package dev.duely.spring;

import dev.duely.DuelyClient;
import dev.duely.DuelySettings;
import dev.duely.Jackson2Codec;
import dev.duely.JobRegistry;
import dev.duely.JsonCodec;
import java.util.Objects;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.core.env.Environment;

/** A {@link DuelyClient}, and a worker for the beans' {@link dev.duely.DuelyJob} methods. */
@AutoConfiguration
@EnableConfigurationProperties(DuelyProperties.class)
@Import({
  JsonConfiguration.Jackson3.class,
  JsonConfiguration.Jackson2.class,
  HealthConfiguration.Boot3.class,
  HealthConfiguration.Boot4.class,
  LogbackConfiguration.class
})
public class DuelyAutoConfiguration {
  @Bean
  @ConditionalOnMissingBean
  JsonCodec duelyJsonCodec(ObjectProvider<JsonConfiguration.Source> sources) {
    return sources
        .orderedStream()
        .flatMap(source -> source.codec().stream())
        .findFirst()
        .orElseGet(Jackson2Codec::new);
  }

  @Bean
  @ConditionalOnMissingBean
  DuelySettings duelySettings(DuelyProperties properties, Environment environment) {
    return properties.toSettings(environment);
  }

  @Bean
  @ConditionalOnMissingBean
  DuelyClient duelyClient(DuelySettings settings, JsonCodec codec) {
    return new DuelyClient(settings, codec);
  }

  @Bean
  @ConditionalOnMissingBean
  JobRegistry duelyJobRegistry(
      DuelyProperties properties, Environment environment, JsonCodec codec) {
    String application =
        Objects.requireNonNullElse(
            properties.getApplication(), environment.getProperty("spring.application.name", ""));
    return new JobRegistry(application, codec).takeOver(properties.isTakeOver());
  }

  @Bean
  JobScanner duelyJobScanner(JobRegistry jobs, ConfigurableListableBeanFactory beans) {
    return new JobScanner(jobs, beans);
  }

  @Bean
  @ConditionalOnProperty(name = "duely.enabled", matchIfMissing = true)
  DuelyWorkerLifecycle duelyWorkerLifecycle(
      JobRegistry jobs, DuelySettings settings, DuelyProperties properties) {
    return new DuelyWorkerLifecycle(jobs, settings, properties.getStartupTimeout());
  }
}
