package dev.duely.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.ByteString;

/** Sizes and cuts of text, in the bytes that the server counts. */
final class Utf8 {
  private Utf8() {}

  static int size(String text) {
    return text.getBytes(UTF_8).length;
  }

  /** The length of the longest start within the limit that ends between characters. */
  static int boundary(ByteString data, int limit) {
    int end = Math.min(limit, data.size());
    while (end > 0 && end < data.size() && (data.byteAt(end) & 0xC0) == 0x80) {
      end--;
    }
    return end;
  }

  /** At most this many bytes, with a mark if that is not all. */
  static String shorten(String text, int limit) {
    ByteString data = ByteString.copyFromUtf8(text);
    return data.size() <= limit
        ? text
        : data.substring(0, boundary(data, limit - size("…"))).toStringUtf8() + "…";
  }
}
