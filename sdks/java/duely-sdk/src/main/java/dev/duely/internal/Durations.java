package dev.duely.internal;

import java.math.BigDecimal;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Durations as job files write them. */
public final class Durations {
  private static final Pattern PART = Pattern.compile("(\\d+(?:\\.\\d+)?)(ns|us|ms|s|m|h|d|w)");
  private static final Map<String, ChronoUnit> UNITS =
      Map.of(
          "ns",
          ChronoUnit.NANOS,
          "us",
          ChronoUnit.MICROS,
          "ms",
          ChronoUnit.MILLIS,
          "s",
          ChronoUnit.SECONDS,
          "m",
          ChronoUnit.MINUTES,
          "h",
          ChronoUnit.HOURS,
          "d",
          ChronoUnit.DAYS,
          "w",
          ChronoUnit.WEEKS);

  private Durations() {}

  /** Reads a text such as {@code 1h30m}, in which spaces mean nothing. */
  static Duration parse(String given) {
    String text = given.replace(" ", "").toLowerCase(Locale.ROOT);
    Arguments.check(
        !text.isEmpty() && PART.matcher(text).replaceAll("").isEmpty(),
        "expected a duration such as 20s or 1h30m, not `" + given + "`");
    BigDecimal nanos = BigDecimal.ZERO;
    for (Matcher part = PART.matcher(text); part.find(); ) {
      long unit = UNITS.get(part.group(2)).getDuration().toNanos();
      nanos = nanos.add(new BigDecimal(part.group(1)).multiply(BigDecimal.valueOf(unit)));
    }
    Arguments.check(nanos.toBigInteger().bitLength() < Long.SIZE, "`" + given + "` is too long");
    return Duration.ofNanos(nanos.longValue());
  }

  public static String format(Duration duration) {
    BigDecimal seconds =
        BigDecimal.valueOf(duration.getSeconds()).add(BigDecimal.valueOf(duration.getNano(), 9));
    return seconds.stripTrailingZeros().toPlainString() + "s";
  }
}
