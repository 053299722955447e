package dev.duely;

import java.io.Serial;

/** A run that a client waited for ended without success. */
public final class RunFailedException extends DuelyException {
  @Serial private static final long serialVersionUID = 1L;

  private final transient Run run;

  public RunFailedException(Run run) {
    super(
        run
            + run.error()
                .filter(error -> !run.reason().contains(error))
                .map(error -> ": " + error)
                .orElse(""));
    this.run = run;
  }

  public Run run() {
    return run;
  }
}
