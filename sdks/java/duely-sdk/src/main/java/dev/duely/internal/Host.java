package dev.duely.internal;

import dev.duely.JobLock;
import duely.worker.v1.Worker.StepRecord;
import duely.worker.v1.Worker.StepReport;
import duely.worker.v1.Worker.Welcome;
import java.time.Duration;
import java.util.List;
import java.util.stream.Stream;

/** What one attempt needs from its worker, or from the test kit. Secrets are masked before this. */
public interface Host {
  String worker();

  /** The limits on sizes. */
  Welcome limits();

  String secret(String name);

  /** Whether the handler's first line may run. */
  boolean begin();

  void log(String text);

  void progress(double fraction, String message);

  /** Counts as a sign of life against the stall timeout. */
  void touch();

  void setState(String json);

  void saveCheckpoint(String json);

  /** A null timeout waits for ever. */
  JobLock lock(String name, Duration timeout);

  /** Returns when the chunk is committed. */
  void sendItems(List<String> items);

  List<String> readItems();

  /** One line for each item. */
  Stream<String> readOutcomes();

  List<StepRecord> readSteps();

  String readValue(String reference);

  /** Returns the reference. */
  String writeValue(String json);

  /** The answer goes to {@link StepBook#receive}. */
  void report(StepReport report);

  /** The handler has been idle for long enough, and its steps already throw. */
  void suspend();
}
