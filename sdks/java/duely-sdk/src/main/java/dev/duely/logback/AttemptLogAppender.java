package dev.duely.logback;

import ch.qos.logback.classic.PatternLayout;
import ch.qos.logback.classic.spi.ILoggingEvent;
import ch.qos.logback.core.UnsynchronizedAppenderBase;
import dev.duely.JobContext;

/**
 * Copies what a handler's thread logs into its attempt's log. The Spring Boot starter adds it;
 * elsewhere, name it in {@code logback.xml}.
 */
public final class AttemptLogAppender extends UnsynchronizedAppenderBase<ILoggingEvent> {
  private final PatternLayout layout = new PatternLayout();

  public AttemptLogAppender() {
    layout.setPattern("%level %logger{0}: %message%n");
  }

  public void setPattern(String pattern) {
    layout.setPattern(pattern);
  }

  @Override
  public void start() {
    layout.setContext(getContext());
    layout.start();
    super.start();
  }

  @Override
  protected void append(ILoggingEvent event) {
    if (!event.getLoggerName().startsWith("dev.duely.internal.")) {
      JobContext.current()
          .ifPresent(attempt -> attempt.log(layout.doLayout(event).stripTrailing()));
    }
  }
}
