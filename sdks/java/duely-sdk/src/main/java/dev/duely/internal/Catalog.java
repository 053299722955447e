package dev.duely.internal;

import dev.duely.DeclarationException;
import dev.duely.JobDefinition;
import dev.duely.JsonCodec;
import duely.worker.v1.Worker.DeclarationError;
import duely.worker.v1.Worker.Hello;
import duely.worker.v1.Worker.Phase;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Pattern;

/** The handlers and the declared jobs of an application. */
public final class Catalog {
  private static final Pattern NAME = Pattern.compile("[A-Za-z0-9_.-]{1,128}");
  private static final Binding NOOP = new Binding("noop", null, false, (context, input) -> null);

  private record Key(String name, Phase phase) {}

  private record Job(String where, Map<String, Object> fields) {}

  private final String owner;
  private final JsonCodec codec;
  private final Map<Key, Binding> handlers = new ConcurrentHashMap<>();
  private final Map<String, Job> jobs = new TreeMap<>();
  private boolean takeOver;

  public Catalog(String owner, JsonCodec codec) {
    this.owner = Objects.requireNonNull(owner, "application");
    this.codec = Objects.requireNonNull(codec, "codec");
  }

  public JsonCodec codec() {
    return codec;
  }

  public String owner() {
    return owner;
  }

  public boolean isEmpty() {
    return handlers.isEmpty() && jobs.isEmpty();
  }

  public boolean declaresJobs() {
    return !jobs.isEmpty();
  }

  public void setTakeOver(boolean takeOver) {
    this.takeOver = takeOver;
  }

  public void addHandler(String name, Phase phase, Binding handler) {
    checkName(handler.where(), name);
    Binding other = handlers.putIfAbsent(new Key(name, phase), handler);
    if (other != null) {
      throw new DeclarationException(
          handler.where() + ": name: " + other.where() + " is named " + name + " too");
    }
  }

  public void addJob(String where, JobDefinition job) {
    checkName(where, job.name());
    Job other = jobs.putIfAbsent(job.name(), new Job(where, new LinkedHashMap<>(job.fields())));
    if (other != null) {
      throw new DeclarationException(
          where + ": name: " + other.where() + " declares " + job.name() + " too");
    }
  }

  /** The fields of a declared job; none for any other name. */
  public Map<String, Object> fields(String job) {
    return jobs.containsKey(job) ? jobs.get(job).fields() : Map.of();
  }

  public Optional<Binding> handler(String name, Phase phase) {
    Key key = new Key(name, phase == Phase.PHASE_MAP ? Phase.PHASE_MAIN : phase);
    return Optional.ofNullable(handlers.getOrDefault(key, name.equals("noop") ? NOOP : null));
  }

  /** Checks what needs all handlers to be known, and puts them and the jobs in the message. */
  void describe(Hello.Builder hello) {
    handlers.forEach(
        (key, handler) ->
            require(
                handler.where(),
                key.name(),
                Phase.PHASE_MAIN,
                "value: no job or handler is named " + key.name()));
    SortedSet<String> names = new TreeSet<>(Set.of("noop"));
    handlers.keySet().forEach(key -> names.add(key.name()));
    hello.addAllHandlers(names);
    jobs.forEach(
        (name, job) -> {
          checkPhases(name, job);
          hello
              .getDeclarationBuilder()
              .setOwner(owner)
              .setTakeOver(takeOver)
              .addJobs(Json.write(Json.own(), job.where(), job.fields()));
        });
  }

  boolean hasOnlyJobsOfOtherQueues(String queue) {
    return declaresJobs()
        && jobs.values().stream()
            .noneMatch(job -> queue.equals(job.fields().getOrDefault("queue", queue)));
  }

  /** The server's complaint, with the method that it concerns. */
  String explain(DeclarationError error) {
    Job job = jobs.get(error.getJob());
    return (job == null ? "the application " + owner : job.where()) + ": " + error.getMessage();
  }

  private void checkPhases(String name, Job job) {
    Object mode = job.fields().get("mode");
    if (Map.of("handler", name).equals(job.fields().get("run"))) {
      if ("map".equals(mode) || "map_reduce".equals(mode)) {
        require(
            job.where(),
            name,
            Phase.PHASE_SPLIT,
            "mode: it needs a method with @DuelySplit(\"" + name + "\")");
      }
      if ("map_reduce".equals(mode)) {
        require(
            job.where(),
            name,
            Phase.PHASE_REDUCE,
            "mode: it needs a method with @DuelyReduce(\"" + name + "\")");
      }
    }
  }

  private void require(String where, String name, Phase phase, String otherwise) {
    if (handler(name, phase).isEmpty()) {
      throw new DeclarationException(where + ": " + otherwise);
    }
  }

  private static void checkName(String where, String name) {
    if (!NAME.matcher(name).matches()) {
      throw new DeclarationException(
          where
              + ": name: must be 1 to 128 ASCII letters, digits, `-`, `_` and `.`, not `"
              + name
              + "`");
    }
  }
}
