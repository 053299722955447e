package dev.duely.internal;

import dev.duely.DuelyException;
import dev.duely.JsonCodec;
import dev.duely.PermanentFailureException;
import dev.duely.RetryAfterException;
import dev.duely.TypeRef;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One attempt's values and errors, on their way out: masked, and within the limits. */
final class Values {
  private static final Logger LOG = LoggerFactory.getLogger(Values.class);
  private static final int ERROR_BYTES = 4096;
  private static final Duration LONGEST_RETRY_AFTER = Duration.ofDays(1);

  /** A failure, as an outcome and a step's report have it. */
  record Failure(String error, boolean noRetry, long retryAfter) {}

  private final JsonCodec codec;
  private final Host host;
  private volatile Mask mask = new Mask(List.of());

  Values(JsonCodec codec, Host host) {
    this.codec = codec;
    this.host = host;
  }

  void hide(Collection<String> secrets) {
    mask = new Mask(secrets);
  }

  String masked(String text) {
    return mask.text(text);
  }

  <T> T read(String what, String json, TypeRef<T> type) {
    return Json.read(codec, what, json, type);
  }

  /** A state, a checkpoint or an item. */
  String small(String what, Object value) {
    return within(
        what,
        value == null ? "null" : Json.write(codec, what, value),
        host.limits().getMaxValueBytes());
  }

  String input(Object value) {
    return within(
        "the child's input", Json.write(codec, "the child's input", value), maxBodyBytes());
  }

  String result(Object value) {
    return within("the result", mask.json(Json.write(codec, "the result", value)), maxBodyBytes());
  }

  /** Puts the text in a report, or stores it and puts its reference there. */
  void place(String json, Consumer<String> inline, Consumer<String> reference) {
    if (Utf8.size(json) <= host.limits().getMaxValueBytes()) {
      inline.accept(json);
    } else {
      reference.accept(host.writeValue(json));
    }
  }

  /** Also logs the stack trace, in the attempt's log and in the worker's. */
  Failure failure(String what, Throwable thrown) {
    var trace = new StringWriter();
    thrown.printStackTrace(new PrintWriter(trace));
    String masked = mask.text(trace.toString());
    host.log(masked);
    LOG.warn("{} failed: {}", what, masked.stripTrailing());
    String message =
        thrown instanceof DuelyException
                && thrown.getMessage() != null
                && !thrown.getMessage().isEmpty()
            ? thrown.getMessage()
            : thrown.toString();
    long retryAfter =
        cause(thrown, RetryAfterException.class)
            .map(later -> Math.min(Time.micros(later.delay()), Time.micros(LONGEST_RETRY_AFTER)))
            .orElse(0L);
    return new Failure(
        Utf8.shorten(mask.text(message), ERROR_BYTES),
        cause(thrown, PermanentFailureException.class).isPresent(),
        retryAfter);
  }

  /** Futures, proxies and frameworks wrap what a handler throws. */
  static <T extends Throwable> Optional<T> cause(Throwable thrown, Class<T> type) {
    return Stream.iterate(thrown, Objects::nonNull, Throwable::getCause)
        .limit(32)
        .filter(type::isInstance)
        .map(type::cast)
        .findFirst();
  }

  /** Takes off the wrappers that a future puts around an error. */
  static Throwable unwrap(Throwable thrown) {
    boolean wraps = thrown instanceof CompletionException || thrown instanceof ExecutionException;
    return wraps && thrown.getCause() != null ? unwrap(thrown.getCause()) : thrown;
  }

  private int maxBodyBytes() {
    return Math.max(host.limits().getMaxBodyBytes(), host.limits().getMaxValueBytes());
  }

  private static String within(String what, String json, int limit) {
    int size = Utf8.size(json);
    if (size > limit) {
      throw new PermanentFailureException(
          what + " has " + size + " bytes of JSON, and the limit is " + limit);
    }
    return json;
  }
}
