package dev.duely;

import java.io.Serial;

/** Someone rejected an approval. */
public final class ApprovalRejectedException extends StepException {
  @Serial private static final long serialVersionUID = 1L;

  public ApprovalRejectedException(String step, String message) {
    super(step, message);
  }
}
