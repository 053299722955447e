package dev.duely.spring;

import dev.duely.DeclarationException;
import org.springframework.boot.diagnostics.AbstractFailureAnalyzer;
import org.springframework.boot.diagnostics.FailureAnalysis;

/** Shows a bad declaration by itself, in place of a stack trace. */
class DeclarationFailureAnalyzer extends AbstractFailureAnalyzer<DeclarationException> {
  @Override
  protected FailureAnalysis analyze(Throwable failure, DeclarationException cause) {
    return new FailureAnalysis(
        cause.getMessage(), "Correct the declaration of each Duely job above.", cause);
  }
}
