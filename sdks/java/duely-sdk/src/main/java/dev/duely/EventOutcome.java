package dev.duely;

import java.util.Optional;

/**
 * What an event did for one job.
 *
 * @param job the job's name
 * @param effect what became of the event
 * @param runId the run that it started or joined
 * @param reason why it has no run
 */
public record EventOutcome(String job, Effect effect, Optional<String> runId, String reason) {
  /** The kinds of outcome. */
  public enum Effect {
    STARTED,
    /** It went into the run of an earlier event, by a debounce or a batch. */
    JOINED,
    /** The trigger's condition was false. */
    FILTERED,
    /** The trigger's condition, parameters or key could not be worked out. */
    ERROR,
    /** A quota was full. */
    REFUSED,
    /** An effect of a newer server. */
    UNKNOWN
  }
}
