package dev.duely.spring;

import dev.duely.Jackson2Codec;
import dev.duely.Jackson3Codec;
import dev.duely.JsonCodec;
import java.util.Optional;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.annotation.Order;

/** Finds the application's own mapper, of whichever Jackson it has. */
final class JsonConfiguration {
  /** Asked only once all beans are defined, so the order of auto-configurations does not matter. */
  interface Source {
    Optional<JsonCodec> codec();
  }

  private JsonConfiguration() {}

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "tools.jackson.databind.json.JsonMapper")
  static class Jackson3 {
    @Bean
    @Order(1)
    Source duelyJackson3(ObjectProvider<tools.jackson.databind.json.JsonMapper> mapper) {
      return () -> Optional.ofNullable(mapper.getIfAvailable()).map(Jackson3Codec::new);
    }
  }

  @Configuration(proxyBeanMethods = false)
  static class Jackson2 {
    @Bean
    @Order(2)
    Source duelyJackson2(ObjectProvider<com.fasterxml.jackson.databind.ObjectMapper> mapper) {
      return () -> Optional.ofNullable(mapper.getIfAvailable()).map(Jackson2Codec::new);
    }
  }
}
