package dev.duely;

/** The state of a run or of a task. */
public enum RunState {
  SCHEDULED,
  QUEUED,
  RUNNING,
  WAITING,
  SUCCEEDED,
  FAILED,
  CANCELLED,
  SKIPPED,
  MISSED,
  /** A state of a newer server. */
  UNKNOWN;

  public boolean hasEnded() {
    return switch (this) {
      case SUCCEEDED, FAILED, CANCELLED, SKIPPED, MISSED -> true;
      default -> false;
    };
  }
}
