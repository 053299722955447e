package dev.duely.internal;

import com.google.protobuf.ByteString;
import duely.worker.v1.Worker.Log;

/** An attempt's log: its head goes out as it comes, and its tail at the end. */
final class Output {
  private static final int PIECE = 64 << 10;
  private static final int TAIL = 256 << 10;

  private final String token;
  private int headRoom = 768 << 10;
  private ByteString unsent = ByteString.EMPTY;
  private ByteString tail = ByteString.EMPTY;
  private long leftOut;
  private int sequence;
  private boolean tailIsNews;
  private boolean closed;
  private boolean ended;

  Output(String token) {
    this.token = token;
  }

  boolean isCut() {
    return leftOut > 0;
  }

  void write(String text) {
    ByteString data = ByteString.copyFromUtf8(text);
    if (tail.isEmpty()) {
      int head = Utf8.boundary(data, headRoom);
      unsent = unsent.concat(data.substring(0, head));
      headRoom -= head;
      data = data.substring(head);
      tailIsNews = !data.isEmpty();
    }
    tail = tail.concat(data);
    if (tail.size() > 2 * TAIL) {
      trimTail();
    }
  }

  void close() {
    trimTail();
    if (isCut()) {
      unsent =
          unsent.concat(
              ByteString.copyFromUtf8("\n[duely: log cut, " + leftOut + " bytes left out]\n"));
    }
    unsent = unsent.concat(tail);
    closed = true;
  }

  boolean hasNews() {
    return closed ? !ended && (!unsent.isEmpty() || sequence > 0) : !unsent.isEmpty() || tailIsNews;
  }

  /** The next piece. An empty one tells readers that the rest is being kept back. */
  Log take() {
    int size = Utf8.boundary(unsent, PIECE);
    var piece =
        Log.newBuilder().setToken(token).setSequence(sequence++).setData(unsent.substring(0, size));
    unsent = unsent.substring(size);
    tailIsNews &= size > 0;
    ended = closed && unsent.isEmpty();
    return piece.setLast(ended).build();
  }

  private void trimTail() {
    int excess = Utf8.boundary(tail, Math.max(tail.size() - TAIL, 0));
    // A copy, since a substring would keep all of a long line in memory.
    tail = ByteString.copyFrom(tail.substring(excess).toByteArray());
    leftOut += excess;
  }
}
