package dev.duely.spring;

import ch.qos.logback.classic.LoggerContext;
import dev.duely.logback.AttemptLogAppender;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.beans.factory.InitializingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Lazy;

/** Sends what handlers log to their attempts' logs, unless the application has seen to that. */
@Configuration(proxyBeanMethods = false)
@ConditionalOnClass(name = "ch.qos.logback.classic.LoggerContext")
@ConditionalOnProperty(name = "duely.capture-logs", matchIfMissing = true)
@Lazy(false)
class LogbackConfiguration implements InitializingBean {
  @Override
  public void afterPropertiesSet() {
    if (!(LoggerFactory.getILoggerFactory() instanceof LoggerContext context)) {
      return;
    }
    var root = context.getLogger(Logger.ROOT_LOGGER_NAME);
    for (var appenders = root.iteratorForAppenders(); appenders.hasNext(); ) {
      if (appenders.next() instanceof AttemptLogAppender) {
        return;
      }
    }
    var appender = new AttemptLogAppender();
    appender.setContext(context);
    appender.setName("duely");
    appender.start();
    root.addAppender(appender);
  }
}
