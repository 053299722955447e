package dev.duely;

import java.util.List;

/** The wait that ended a {@link StepContext#first}. */
public interface Winner {
  /** The kinds of wait. */
  enum Kind {
    SIGNAL,
    CHILD,
    APPROVAL
  }

  Kind kind();

  /** The signal's name, or the child's {@link ChildRun#step}. Empty for an approval. */
  String name();

  /** The signal's data or the child's result, or null if it has none. */
  <T> T value(TypeRef<T> type);

  default <T> T value(Class<T> type) {
    return value(TypeRef.of(type));
  }

  /** Those who approved, if the approval won. */
  List<Approver> approvers();
}
