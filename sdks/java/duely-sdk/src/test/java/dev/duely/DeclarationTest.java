package dev.duely;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.List;
import java.util.Map;
import java.util.TimeZone;
import java.util.concurrent.Flow;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

class DeclarationTest {
  private static Map<String, Object> fields(Object target) {
    return new JobRegistry("shop").register(target).catalog().fields("job");
  }

  private static void assertRefused(Object target, String message) {
    assertThatThrownBy(
            () -> new DuelyWorker(new JobRegistry("shop").register(target), new DuelySettings()))
        .isInstanceOf(DeclarationException.class)
        .hasMessageContainingAll(target.getClass().getName() + ".job: ", message);
  }

  @Test
  void attributesBecomeTheFieldsOfAJobFile() {
    Object target =
        new Object() {
          @DuelyJob(
              cron = "0 0 2 * * *",
              zone = "Asia/Tokyo",
              attempts = "3",
              mode = Mode.SHARDED,
              labels = "app.io/team=pay",
              params = "a.b=x=y",
              fields = {"retry.lost=0", "schedule.jitter=5m", "required_params=[day, region]"})
          void job() {}
        };
    assertThat(fields(target))
        .isEqualTo(
            Map.of(
                "name",
                "job",
                "run",
                Map.of("handler", "job"),
                "schedule",
                Map.of("spring", "0 0 2 * * *", "timezone", "Asia/Tokyo", "jitter", "5m"),
                "retry",
                Map.of("attempts", "3", "lost", "0"),
                "mode",
                "sharded",
                "labels",
                Map.of("app.io/team", "pay"),
                "params",
                Map.of("a.b", "x=y"),
                "required_params",
                List.of("day", "region")));
  }

  @Test
  void triggersNeedsKeysAndListsBecomeFields() {
    Object target =
        new Object() {
          @DuelyJob(
              trigger =
                  @Trigger(
                      webhookScheme = "github",
                      webhookSecret = "repo",
                      condition = "event.a == 1",
                      params = "a.b=event.id",
                      debounce = @Trigger.Debounce(key = "{a}", quiet = "1s", max = "5s")),
              needs = {@Need(job = "load"), @Need(job = "pack", same = "{a}")},
              needsTimeout = "1h",
              deadline = "2h",
              onLate = "page",
              concurrency = "2",
              concurrencyKey = "{a}",
              rate = "1/s",
              fair = "{a}",
              fields = {
                "schedules[0].cron=@daily",
                "schedules[0].params.a.b=1",
                "schedules[1].every=1h",
                "on_late[1].http.url=http://127.0.0.1/"
              })
          void job() {}
        };
    assertThat(fields(target))
        .containsEntry(
            "trigger",
            Map.of(
                "webhook",
                Map.of("scheme", "github", "secret", "repo"),
                "if",
                "event.a == 1",
                "params",
                Map.of("a.b", "event.id"),
                "debounce",
                Map.of("key", "{a}", "quiet", "1s", "max", "5s")))
        .containsEntry(
            "needs", List.of(Map.of("job", "load"), Map.of("job", "pack", "same", "{a}")))
        .containsEntry("needs_timeout", "1h")
        .containsEntry("deadline", "2h")
        .containsEntry(
            "on_late",
            List.of(Map.of("job", "page"), Map.of("http", Map.of("url", "http://127.0.0.1/"))))
        .containsEntry("concurrency", Map.of("limit", "2", "key", "{a}"))
        .containsEntry("rate", "1/s")
        .containsEntry("fair", "{a}")
        .containsEntry(
            "schedules",
            List.of(Map.of("cron", "@daily", "params", Map.of("a.b", "1")), Map.of("every", "1h")));
    assertRefused(
        new Object() {
          @DuelyJob(fields = "schedules[1].cron=@daily")
          void job() {}
        },
        "schedules[1].cron: give item 0 first");
  }

  @Test
  void ratesAndDelaysAreReadAsSpringReadsThem() {
    assertThat(
            fields(
                new Object() {
                  @DuelyJob(fixedRate = 1500)
                  void job() {}
                }))
        .containsEntry("schedule", Map.of("every", "1.5s"))
        .containsEntry("overlap", "queue");
    assertThat(
            fields(
                new Object() {
                  @DuelyJob(fixedDelayString = "2", timeUnit = TimeUnit.MINUTES)
                  void job() {}
                }))
        .containsEntry("schedule", Map.of("after_last", "120s"));
    assertThat(
            fields(
                new Object() {
                  @DuelyJob(fixedRateString = "PT1H", overlap = "skip")
                  void job() {}
                }))
        .containsEntry("schedule", Map.of("every", "3600s"))
        .containsEntry("overlap", "skip");
    assertThat(
            fields(
                new Object() {
                  @DuelyJob(fixedDelayString = "1h 30m")
                  void job() {}
                }))
        .containsEntry("schedule", Map.of("after_last", "5400s"));
    assertThat(
            fields(
                new Object() {
                  @DuelyJob(cron = "-", zone = "UTC", fields = "schedule.jitter=1m")
                  void job() {}
                }))
        .doesNotContainKey("schedule");
  }

  @Test
  void theZoneIsTheJvmsUnlessOneIsGiven() {
    TimeZone before = TimeZone.getDefault();
    TimeZone.setDefault(TimeZone.getTimeZone("GMT+8"));
    try {
      assertThat(
              fields(
                  new Object() {
                    @DuelyJob(cron = "@daily")
                    void job() {}
                  }))
          .containsEntry("schedule", Map.of("spring", "@daily", "timezone", "Etc/GMT-8"));
    } finally {
      TimeZone.setDefault(before);
    }
  }

  @Test
  void aMistakeNamesItsMethodAndField() {
    assertRefused(
        new Object() {
          @DuelyJob(cron = "@daily", fixedRate = 10)
          void job() {}
        },
        "only one of cron");
    assertRefused(
        new Object() {
          @DuelyJob(cron = "@daily", zone = "Mars/Olympus")
          void job() {}
        },
        "zone: ");
    assertRefused(
        new Object() {
          @DuelyJob(cron = "@daily", zone = "GMT+05:30")
          void job() {}
        },
        "zone: an offset must be whole hours");
    assertRefused(
        new Object() {
          @DuelyJob(fixedRateString = "often")
          void job() {}
        },
        "fixedRateString: expected a duration");
    assertRefused(
        new Object() {
          @DuelyJob(attempts = "2", fields = "retry.attempts=3")
          void job() {}
        },
        "retry.attempts: it is given twice");
    assertRefused(
        new Object() {
          @DuelyJob(name = "two words")
          void job() {}
        },
        "name: must be");
    assertRefused(
        new Object() {
          @DuelyJob
          void job(int id, int amount) {}
        },
        "at most one input");
    assertRefused(
        new Object() {
          @DuelyJob
          Flow.Publisher<String> job() {
            return null;
          }
        },
        "subscribe");
    assertRefused(
        new Object() {
          @DuelyJob(mode = Mode.MAP)
          void job(int item) {}
        },
        "mode: it needs a method with @DuelySplit");
    assertRefused(
        new Object() {
          @DuelySplit("other")
          void job() {}
        },
        "no job or handler is named other");
    assertRefused(
        new Object() {
          @DuelyJob
          void job() {}

          @DuelyJob
          void job(int input) {}
        },
        "declares job too");
  }
}
