package dev.duely;

/**
 * What became of one item of a map job.
 *
 * @param <I> the type of the item
 * @param <R> the type of its result
 * @param item as the split gave it
 * @param state how its task ended
 * @param result null if it has none
 */
public record ItemOutcome<I, R>(I item, RunState state, R result) {
  public boolean succeeded() {
    return state == RunState.SUCCEEDED;
  }
}
