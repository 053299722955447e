package dev.duely;

import io.grpc.Status;
import java.io.Serial;

/** The server refused a request, or a worker. */
public final class RefusedException extends DuelyException {
  @Serial private static final long serialVersionUID = 1L;

  private final Status.Code code;

  public RefusedException(String message, Status.Code code) {
    super(message);
    this.code = code;
  }

  public Status.Code code() {
    return code;
  }
}
