package dev.duely.internal;

import dev.duely.DuelyException;
import dev.duely.DuelySettings;
import dev.duely.RefusedException;
import dev.duely.RunTimeoutException;
import dev.duely.UncertainException;
import dev.duely.UnreachableException;
import io.grpc.Attributes;
import io.grpc.CallOptions;
import io.grpc.ClientStreamTracer;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** Sends a client's requests. It keeps to one master until that fails, and then takes the next. */
public final class Masters implements AutoCloseable {
  /**
   * Long enough for a master that was started a moment ago, and short enough for a wrong address.
   */
  private static final long FIRST_CONTACT = 2 * Time.SECOND;

  /** The longest that one try may take, against a master that answers pings and nothing else. */
  private static final long ANSWER = 180 * Time.SECOND;

  private final Endpoint endpoint;
  private final Channels channels;
  private final long patience;
  private volatile int chosen;
  private volatile boolean everAnswered;

  public Masters(DuelySettings settings) {
    endpoint = new Endpoint(settings);
    // With no other master to turn to, a silent one is given longer.
    channels = new Channels(endpoint, Duration.ofSeconds(endpoint.addresses().size() > 1 ? 4 : 20));
    patience = Time.micros(settings.patience());
  }

  public <Q, A> A send(MethodDescriptor<Q, A> method, Q request, boolean repeatable) {
    return send(method, request, repeatable, Time.NEVER);
  }

  /** The deadline is when the caller stops waiting. */
  public <Q, A> A send(
      MethodDescriptor<Q, A> method, Q request, boolean repeatable, long deadline) {
    int count = endpoint.addresses().size();
    long failingSince = Time.NEVER;
    for (int failures = 1; ; failures++) {
      int index = chosen;
      var sent = new Sent();
      var options =
          CallOptions.DEFAULT
              .withStreamTracerFactory(sent)
              .withDeadlineAfter(Math.min(ANSWER, deadline - Time.now()), TimeUnit.MICROSECONDS);
      DuelyException error;
      try {
        A answer =
            ClientCalls.blockingUnaryCall(
                channels.to(endpoint.addresses().get(index)), method, options, request);
        everAnswered = true;
        return answer;
      } catch (StatusRuntimeException e) {
        error =
            judge(e, method.getBareMethodName(), sent.happened, repeatable, (index + 1) % count);
      }
      long now = Time.now();
      failingSince = Math.min(failingSince, now);
      if (now >= deadline) {
        throw new RunTimeoutException("no answer in time: " + error.getMessage());
      } else if (failures >= count) {
        if (now - failingSince >= (everAnswered ? patience : Math.min(patience, FIRST_CONTACT))) {
          throw error;
        }
        pause(Math.min(20L * failures, 250));
      }
    }
  }

  @Override
  public void close() {
    channels.close();
  }

  /** Throws what ends the request. Returns the error to throw should patience run out. */
  private DuelyException judge(
      StatusRuntimeException failure, String method, boolean sent, boolean repeatable, int next) {
    Status.Code code = failure.getStatus().getCode();
    String details = Endpoint.describe(failure.getStatus());
    // gRPC makes up a status, with no headers, for a broken connection, and another for a proxy's
    // error page.
    boolean answered =
        failure.getTrailers() != null
            && !failure.getTrailers().keys().isEmpty()
            && !details.contains("HTTP status code");
    if (answered) {
      everAnswered = true;
    }
    boolean lost =
        switch (code) {
          case UNKNOWN, DEADLINE_EXCEEDED, CANCELLED -> true;
          case UNAVAILABLE, INTERNAL -> !answered;
          default -> false;
        };
    if (!lost && code != Status.Code.UNAVAILABLE) {
      throw new RefusedException(details, code);
    }
    chosen = next;
    if (lost && sent && !repeatable) {
      throw new UncertainException(
          "the " + method + " request may or may not have taken effect: " + details);
    } else if (Thread.currentThread().isInterrupted()) {
      throw interrupted();
    }
    return lost
        ? new UnreachableException("no master answers at " + endpoint + ": " + details)
        : new RefusedException(details, code);
  }

  private static void pause(long millis) {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw interrupted();
    }
  }

  private static DuelyException interrupted() {
    return new DuelyException("the request was interrupted", new InterruptedException());
  }

  /** Notes whether a call got as far as a connection. */
  private static final class Sent extends ClientStreamTracer.Factory {
    private volatile boolean happened;

    @Override
    public ClientStreamTracer newClientStreamTracer(
        ClientStreamTracer.StreamInfo info, Metadata headers) {
      return new ClientStreamTracer() {
        @Override
        public void streamCreated(Attributes transport, Metadata sent) {
          happened = true;
        }
      };
    }
  }
}
