package dev.duely;

import java.util.List;

/**
 * The server has stored an event.
 *
 * @param eventId the server's name for it, such as {@code e-42}
 * @param duplicate whether its id was known. It is then the earlier event, and has no outcomes
 * @param outcomes one for each job that has the event's trigger
 */
public record Emitted(String eventId, boolean duplicate, List<EventOutcome> outcomes) {
  public Emitted {
    outcomes = List.copyOf(outcomes);
  }

  /** The runs that it started or joined. */
  public List<String> runIds() {
    return outcomes.stream().flatMap(outcome -> outcome.runId().stream()).toList();
  }
}
