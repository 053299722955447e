package dev.duely;

import java.io.Serial;

/** The run was cancelled. The handler may catch this, and run steps that undo its work. */
public final class RunCancelledException extends DuelyException {
  @Serial private static final long serialVersionUID = 1L;

  public RunCancelledException() {
    super("the run was cancelled");
  }
}
