package dev.duely.internal;

import io.grpc.ConnectivityState;
import io.grpc.ManagedChannel;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;

/** One lasting connection to each master that has been asked for. */
final class Channels implements AutoCloseable {
  private final Endpoint endpoint;
  private final Duration silence;
  private final Map<Endpoint.Address, ManagedChannel> open = new HashMap<>();
  private boolean closed;

  Channels(Endpoint endpoint, Duration silence) {
    this.endpoint = endpoint;
    this.silence = silence;
  }

  synchronized ManagedChannel to(Endpoint.Address address) {
    if (closed) {
      throw new IllegalStateException("the client is closed");
    }
    ManagedChannel channel = open.get(address);
    // Left alone, gRPC waits for up to two minutes before it connects again.
    if (channel == null || channel.getState(false) == ConnectivityState.TRANSIENT_FAILURE) {
      if (channel != null) {
        channel.shutdown();
      }
      channel = endpoint.connect(address, silence);
      open.put(address, channel);
    }
    return channel;
  }

  @Override
  public synchronized void close() {
    closed = true;
    open.values().forEach(ManagedChannel::shutdownNow);
  }
}
