package dev.duely;

/**
 * The server has stored a run, or a signal.
 *
 * @param runId the new run, or the one that has the signal
 * @param duplicate whether the run's key or the signal's id was known, so that nothing changed
 */
public record Accepted(String runId, boolean duplicate) {}
