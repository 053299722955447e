package dev.duely.test;

import dev.duely.ItemOutcome;
import dev.duely.internal.Json;
import dev.duely.internal.Time;
import duely.worker.v1.Worker.Phase;
import duely.worker.v1.Worker.Start;
import java.time.Instant;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;

/** What a test's run starts with. */
public final class TestJob {
  private final JobTester tester;
  private final Start.Builder start =
      Start.newBuilder().setTask("main").setAttemptNumber(1).setShards(1);
  private final List<String> outcomes;
  private final Map<String, String> secrets = new HashMap<>();
  private final Set<String> busyLocks = new HashSet<>();
  private boolean stopped;

  TestJob(JobTester tester, String name, Phase phase, List<? extends ItemOutcome<?, ?>> outcomes) {
    this.tester = tester;
    this.outcomes = outcomes.stream().map(this::line).toList();
    start.setJob(name).setPhase(phase).getActionBuilder().setHandler(name);
    Map<String, Object> fields = tester.catalog().fields(name);
    if (fields.get("params") instanceof Map<?, ?> defaults) {
      defaults.forEach((key, value) -> param(key.toString(), value.toString()));
    }
    if ("true".equals(fields.get("stateful"))) {
      start.setState("");
    }
    if (fields.containsKey("lock")) {
      fencingToken(1);
    }
  }

  public TestJob input(Object value) {
    start.setInput(json(value));
    return this;
  }

  public TestJob param(String name, String value) {
    start.putParams(name, value);
    return this;
  }

  public TestJob secret(String name, String value) {
    secrets.put(name, value);
    start.addSecrets(name);
    return this;
  }

  public TestJob state(Object value) {
    start.setState(json(value));
    return this;
  }

  public TestJob checkpoint(Object value) {
    start.setCheckpoint(json(value));
    return this;
  }

  public TestJob attemptNumber(int number) {
    start.setAttemptNumber(number);
    return this;
  }

  public TestJob shard(int shard, int shards) {
    start.setShard(shard).setShards(shards).setTask("shard-" + shard);
    return this;
  }

  public TestJob fencingToken(long token) {
    start.setLock(start.getJob()).setFencingToken(token);
    return this;
  }

  public TestJob due(Instant time) {
    start.setDueUs(Time.unix(time));
    return this;
  }

  /** Someone else holds this lock, so a wait for it times out. */
  public TestJob busyLock(String name) {
    busyLocks.add(name);
    return this;
  }

  /** The handler finds {@code isCancelled()} true from its first line. */
  public TestJob stopped() {
    stopped = true;
    return this;
  }

  /** Runs the handler until it ends or waits. The job's own retries are not made. */
  public TestRun start() {
    TestRun run = tester.add(this);
    tester.settle();
    return run;
  }

  Start.Builder message() {
    return start;
  }

  List<String> outcomes() {
    return outcomes;
  }

  Map<String, String> secrets() {
    return secrets;
  }

  boolean isBusy(String lock) {
    return busyLocks.contains(lock);
  }

  boolean isStopped() {
    return stopped;
  }

  private String json(Object value) {
    return Json.write(tester.catalog().codec(), "the test's value", value);
  }

  private String line(ItemOutcome<?, ?> outcome) {
    return "{\"item\":%s,\"state\":\"%s\",\"result\":%s}"
        .formatted(
            outcome.item() == null ? null : json(outcome.item()),
            outcome.state().name().toLowerCase(Locale.ROOT),
            outcome.result() == null ? null : json(outcome.result()));
  }
}
