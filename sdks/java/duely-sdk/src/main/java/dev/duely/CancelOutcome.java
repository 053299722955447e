package dev.duely;

/** What a cancel by key found. */
public enum CancelOutcome {
  CANCELLED,
  /** The run goes on. */
  ALREADY_STARTED,
  /** No run has the key, which is remembered as cancelled. */
  UNKNOWN
}
