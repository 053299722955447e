package dev.duely.spring;

import static org.assertj.core.api.Assertions.assertThat;

import dev.duely.DuelyJob;
import dev.duely.internal.AnnotatedMethods;
import dev.duely.internal.Catalog;
import dev.duely.internal.Json;
import dev.duely.internal.Masters;
import dev.duely.internal.Protos;
import dev.duely.test.DevServer;
import duely.v1.Api;
import duely.v1.SchedulerGrpc;
import java.time.DayOfWeek;
import java.time.Instant;
import java.time.LocalDate;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import java.time.zone.ZoneOffsetTransition;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.annotation.AnnotationUtils;
import org.springframework.scheduling.support.CronExpression;
import org.springframework.util.StringUtils;

/**
 * Takes random expressions from {@code @DuelyJob} to a real server, and compares its fire times
 * with Spring's. {@code -Dcron.seed} and {@code -Dcron.count} choose others.
 */
class CronTest {
  private static final List<String> ZONES =
      List.of(
          "UTC",
          "GMT+8",
          "GMT-3",
          "PST",
          "Europe/Berlin",
          "Europe/London",
          "America/New_York",
          "Australia/Sydney",
          "Asia/Kolkata",
          "Pacific/Auckland");
  private static final List<String> MACROS =
      List.of("@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly");
  private static final List<String> MONTHS =
      List.of("JAN", "FEB", "mar", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "Oct", "NOV", "DEC");
  private static final List<String> DAYS =
      List.of("SUN", "MON", "tue", "WED", "THU", "Fri", "SAT", "SUN");

  private final long seed = Long.getLong("cron.seed", 1);
  private final Random random = new Random(seed);

  private record Case(String cron, String zone, Instant start) {
    ZoneId zoneId() {
      return StringUtils.parseTimeZoneString(zone).toZoneId();
    }
  }

  @Test
  void theServerFiresWhenSpringWould() throws Exception {
    List<String> differences = new ArrayList<>();
    int compared = 0;
    int count = Integer.getInteger("cron.count", 1000);
    try (DevServer server = DevServer.start();
        var masters = new Masters(server.settings())) {
      for (int number = 0; number < count; number++) {
        Case one = randomCase();
        var answer =
            masters.send(
                SchedulerGrpc.getCheckJobsMethod(),
                Api.CheckJobsRequest.newBuilder().setText(declare(one)).build(),
                true);
        List<Instant> fires =
            answer.getJobsList().stream()
                .flatMap(job -> job.getNextList().stream())
                .map(Protos::instant)
                .filter(fire -> !isInAMonthThatSpringSkips(one, fire))
                .toList();
        List<Instant> expected = springFires(one, Math.max(fires.size(), 1));
        compared += fires.size();
        if (!fires.equals(expected)) {
          differences.add(
              one + ": Spring " + expected + ", Duely " + fires + answer.getErrorsList());
        }
      }
    }
    assertThat(differences).as("with the seed %d", seed).isEmpty();
    assertThat(compared).isGreaterThan(3 * count);
  }

  /**
   * The one difference: when the day of {@code 31W} is a Sunday and the month's last, Spring passes
   * over the month, and Duely takes the Friday.
   */
  private static boolean isInAMonthThatSpringSkips(Case one, Instant fire) {
    LocalDate day = fire.atZone(one.zoneId()).toLocalDate();
    return day.getDayOfWeek() == DayOfWeek.FRIDAY
        && day.getDayOfMonth() == day.lengthOfMonth() - 2
        && one.cron().contains(" " + day.lengthOfMonth() + "W ");
  }

  private static String declare(Case one) throws Exception {
    var attributes =
        Map.<String, Object>of(
            "name",
            "job",
            "cron",
            one.cron(),
            "zone",
            one.zone(),
            "fields",
            new String[] {"schedule.start=" + one.start()});
    var annotations =
        AnnotatedElementUtils.forAnnotations(
            AnnotationUtils.synthesizeAnnotation(attributes, DuelyJob.class, null));
    var catalog = new Catalog("test", Json.own());
    AnnotatedMethods.register(
        catalog, Runnable.class.getMethod("run"), annotations, arguments -> null, text -> text);
    return Json.own().write(catalog.fields("job"));
  }

  /** None for an expression that Spring refuses. */
  private static List<Instant> springFires(Case one, int count) {
    if (!CronExpression.isValidExpression(one.cron())) {
      return List.of();
    }
    CronExpression cron = CronExpression.parse(one.cron());
    ZonedDateTime before = one.start().minusSeconds(1).atZone(one.zoneId());
    return Stream.iterate(cron.next(before), Objects::nonNull, cron::next)
        .limit(count)
        .map(ZonedDateTime::toInstant)
        .toList();
  }

  private Case randomCase() {
    String zone = pick(ZONES);
    Instant start = Instant.parse("2050-01-01T00:00:00Z").plusSeconds(random.nextInt(300_000_000));
    ZoneOffsetTransition change =
        StringUtils.parseTimeZoneString(zone).toZoneId().getRules().nextTransition(start);
    if (change != null && random.nextBoolean()) {
      String cron =
          String.join(
              " ", "0", pick(List.of("0", "30", "*/20", "15,45")), field(0, 4, List.of()), "* * *");
      return new Case(
          cron,
          zone,
          change.getInstant().minusSeconds(random.nextInt(pick(List.of(4000, 100_000)))));
    } else if (random.nextInt(20) == 0) {
      return new Case(pick(MACROS), zone, start);
    }
    return new Case(
        String.join(
            " ",
            time(59),
            time(59),
            time(23),
            dayOfMonth(),
            random.nextBoolean() ? "*" : field(1, 12, MONTHS),
            dayOfWeek()),
        zone,
        start);
  }

  private String time(int most) {
    return random.nextInt(4) > 0 ? value(0, most, List.of()) : field(0, most, List.of());
  }

  private String dayOfMonth() {
    return switch (random.nextInt(10)) {
      case 0 -> pick(List.of("L", "LW", "L,15"));
      case 1 -> "L-" + (1 + random.nextInt(27));
      case 2 -> (1 + random.nextInt(31)) + "W";
      case 3, 4 -> field(1, 31, List.of());
      default -> pick(List.of("*", "?"));
    };
  }

  private String dayOfWeek() {
    return switch (random.nextInt(10)) {
      case 0 -> value(0, 7, DAYS) + "L";
      case 1 -> value(0, 7, DAYS) + "#" + (1 + random.nextInt(5));
      case 2, 3 -> field(0, 7, DAYS);
      default -> pick(List.of("*", "?"));
    };
  }

  private String field(int least, int most, List<String> names) {
    String step = "/" + (1 + random.nextInt(most));
    int middle = least + random.nextInt(most - least + 1);
    String range = value(least, middle, names) + "-" + value(middle, most, names);
    return switch (random.nextInt(8)) {
      case 0 -> "*";
      case 1 -> "*" + step;
      case 2 -> value(least, most, names) + step;
      case 3 -> range;
      case 4 -> range + step;
      case 5 -> range + "," + value(least, most, names);
      default -> value(least, most, names);
    };
  }

  private String value(int least, int most, List<String> names) {
    int value = least + random.nextInt(most - least + 1);
    return names.isEmpty() || random.nextBoolean()
        ? Integer.toString(value)
        : names.get(value - least);
  }

  private <T> T pick(List<T> choices) {
    return choices.get(random.nextInt(choices.size()));
  }
}
