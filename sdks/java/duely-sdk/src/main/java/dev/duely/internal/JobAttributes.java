package dev.duely.internal;

import dev.duely.DuelyJob;
import dev.duely.JobDefinition;
import dev.duely.Mode;
import dev.duely.Need;
import dev.duely.Trigger;
import java.time.DateTimeException;
import java.time.Duration;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;

/** Reads a {@link DuelyJob} as the fields of a job file. Each mistake names its attribute. */
final class JobAttributes {
  /** Spring's way to turn a cron expression off. */
  private static final String DISABLED = "-";

  private final UnaryOperator<String> resolver;

  JobAttributes(UnaryOperator<String> resolver) {
    this.resolver = resolver;
  }

  JobDefinition read(DuelyJob annotation, String method) {
    String name = Protos.optional(text("name", annotation.name())).orElse(method);
    JobDefinition job = JobDefinition.named(name).set("run.handler", name);
    set(job, "description", annotation.description());
    set(job, "overlap", annotation.overlap());
    set(job, "misfire", annotation.misfire());
    set(job, "renamed_from", annotation.renamedFrom());
    set(job, "pause_after_failures", annotation.pauseAfterFailures());
    set(job, "retry.attempts", annotation.attempts());
    set(job, "retry.backoff", annotation.backoff());
    set(job, "timeout", annotation.timeout());
    set(job, "queue", annotation.queue());
    set(job, "lock", annotation.lock());
    limit(job, "concurrency", annotation.concurrency(), annotation.concurrencyKey());
    limit(job, "rate", annotation.rate(), annotation.rateKey());
    set(job, "fair", annotation.fair());
    set(job, "needs_timeout", annotation.needsTimeout());
    set(job, "deadline", annotation.deadline());
    trigger(job, annotation.trigger());
    Need[] needs = annotation.needs();
    for (int at = 0; at < needs.length; at++) {
      job.set("needs[" + at + "].job", text("needs", needs[at].job()));
      set(job, "needs[" + at + "].same", needs[at].same());
    }
    String[] onLate = annotation.onLate();
    for (int at = 0; at < onLate.length; at++) {
      job.set("on_late[" + at + "].job", text("onLate", onLate[at]));
    }
    set(job, "shards", annotation.shards());
    if (annotation.mode() != Mode.SINGLE) {
      job.set("mode", annotation.mode());
    }
    if (annotation.stateful()) {
      job.set("stateful", true);
    }
    if (annotation.secrets().length > 0) {
      job.set(
          "secrets",
          Stream.of(annotation.secrets()).map(secret -> text("secrets", secret)).toList());
    }
    pairs("labels", annotation.labels(), (key, value) -> job.set("labels." + key, value));
    pairs("params", annotation.params(), (key, value) -> job.set("params." + key, value));
    boolean disabled = text("cron", annotation.cron()).equals(DISABLED);
    pairs(
        "fields",
        annotation.fields(),
        (path, value) -> {
          if (!(disabled && path.startsWith("schedule."))) {
            job.set(
                path,
                value.matches("\\[.*]")
                    ? Variables.list(value.substring(1, value.length() - 1))
                    : value);
          }
        });
    schedule(job, annotation);
    return job;
  }

  String text(String attribute, String text) {
    return naming(attribute, () -> resolver.apply(text).strip());
  }

  private void limit(JobDefinition job, String field, String limit, String key) {
    Optional<String> given = Protos.optional(text(field + "Key", key));
    given.ifPresent(template -> job.set(field + ".key", template));
    set(job, given.isPresent() ? field + ".limit" : field, limit);
  }

  private void trigger(JobDefinition job, Trigger trigger) {
    set(job, "trigger.event", trigger.event());
    set(job, "trigger.job", trigger.job());
    set(job, "trigger.webhook.scheme", trigger.webhookScheme());
    set(job, "trigger.webhook.secret", trigger.webhookSecret());
    set(job, "trigger.kafka.topic", trigger.kafkaTopic());
    set(job, "trigger.if", trigger.condition());
    pairs(
        "trigger.params",
        trigger.params(),
        (key, value) -> job.set("trigger.params." + key, value));
    set(job, "trigger.debounce.key", trigger.debounce().key());
    set(job, "trigger.debounce.quiet", trigger.debounce().quiet());
    set(job, "trigger.debounce.max", trigger.debounce().max());
    set(job, "trigger.batch.key", trigger.batch().key());
    set(job, "trigger.batch.size", trigger.batch().size());
    set(job, "trigger.batch.wait", trigger.batch().maxWait());
  }

  private void schedule(JobDefinition job, DuelyJob annotation) {
    Map<String, Object> given = new LinkedHashMap<>();
    Protos.optional(text("cron", annotation.cron())).ifPresent(cron -> given.put("spring", cron));
    Protos.optional(text("quartz", annotation.quartz()))
        .ifPresent(cron -> given.put("quartz", cron));
    interval(
            "fixedRate",
            annotation.fixedRate(),
            annotation.fixedRateString(),
            annotation.timeUnit())
        .ifPresent(rate -> given.put("every", rate));
    interval(
            "fixedDelay",
            annotation.fixedDelay(),
            annotation.fixedDelayString(),
            annotation.timeUnit())
        .ifPresent(delay -> given.put("after_last", delay));
    given.values().removeIf(DISABLED::equals);
    Arguments.check(given.size() <= 1, "give only one of cron, quartz, fixedRate and fixedDelay");
    if (given.isEmpty()) {
      return;
    }
    String zone = text("zone", annotation.zone());
    if (!zone.isEmpty() || given.containsKey("spring") || given.containsKey("quartz")) {
      given.put("timezone", naming("zone", () -> ianaName(zone)));
    }
    job.set("schedule", given);
    if (given.containsKey("every") && !job.fields().containsKey("overlap")) {
      job.set("overlap", "queue");
    }
  }

  private Optional<Duration> interval(String attribute, long number, String string, TimeUnit unit) {
    String text = text(attribute + "String", string);
    Arguments.check(
        number < 0 || text.isEmpty(), attribute + ": give it or " + attribute + "String, not both");
    Arguments.check(number >= -1, attribute + ": must not be negative");
    if (number >= 0) {
      return Optional.of(Duration.of(number, unit.toChronoUnit()));
    }
    return Protos.optional(text)
        .map(given -> naming(attribute + "String", () -> duration(given, unit)));
  }

  private static Duration duration(String text, TimeUnit unit) {
    if (text.matches("\\+?\\d+")) {
      return Duration.of(Long.parseLong(text), unit.toChronoUnit());
    }
    return text.matches("\\+?[Pp].*") ? Duration.parse(text) : Durations.parse(text);
  }

  /** Java also has ids such as {@code PST} and {@code GMT+8}, which the server does not. */
  private static String ianaName(String id) {
    ZoneId zone = id.isEmpty() ? ZoneId.systemDefault() : ZoneId.of(id, ZoneId.SHORT_IDS);
    if (!(zone.normalized() instanceof ZoneOffset offset)) {
      return zone.getId();
    }
    int seconds = offset.getTotalSeconds();
    Arguments.check(
        seconds % 3600 == 0,
        "an offset must be whole hours; for " + zone + ", name a place, such as Asia/Kolkata");
    // The sign in these names is the opposite of the offset's.
    return seconds == 0 ? "UTC" : String.format(Locale.ROOT, "Etc/GMT%+d", -seconds / 3600);
  }

  private void set(JobDefinition job, String path, String attribute) {
    Protos.optional(text(path.substring(path.indexOf('.') + 1), attribute))
        .ifPresent(value -> job.set(path, value));
  }

  private void pairs(String attribute, String[] pairs, BiConsumer<String, String> use) {
    for (String pair : pairs) {
      naming(
          attribute,
          () -> {
            Variables.pair(resolver.apply(pair), use);
            return null;
          });
    }
  }

  private static <T> T naming(String attribute, Supplier<T> read) {
    try {
      return read.get();
    } catch (IllegalArgumentException | DateTimeException e) {
      throw new IllegalArgumentException(attribute + ": " + e.getMessage(), e);
    }
  }
}
