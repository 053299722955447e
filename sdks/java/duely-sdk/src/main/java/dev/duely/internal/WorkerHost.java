package dev.duely.internal;

import dev.duely.AttemptStoppedError;
import dev.duely.JobLock;
import dev.duely.LockException;
import dev.duely.LockTimeoutException;
import duely.worker.v1.Worker.Ending;
import duely.worker.v1.Worker.Progress;
import duely.worker.v1.Worker.Report;
import duely.worker.v1.Worker.StepRecord;
import duely.worker.v1.Worker.StepReport;
import duely.worker.v1.Worker.Welcome;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.stream.Stream;

/**
 * Carries what a handler does to the ledger.
 *
 * @param worker the worker's name
 * @param limits from the latest welcome
 * @param secrets those that the worker offers
 * @param ledger the worker's
 * @param attempt the handler's
 * @param transfers the attempt's
 */
record WorkerHost(
    String worker,
    Welcome limits,
    Secrets secrets,
    Ledger ledger,
    Attempt attempt,
    Transfers transfers)
    implements Host {
  @Override
  public String secret(String name) {
    return secrets.value(name);
  }

  @Override
  public boolean begin() {
    return ledger.begin(attempt);
  }

  @Override
  public void log(String text) {
    ledger.update(attempt, () -> attempt.output.write(text));
  }

  @Override
  public void progress(double fraction, String message) {
    ledger.update(
        attempt,
        () ->
            attempt.progress =
                Progress.newBuilder()
                    .setClaim(attempt.claim)
                    .setFraction(fraction)
                    .setMessage(message)
                    .build());
  }

  @Override
  public void touch() {
    ledger.update(attempt, () -> {});
  }

  @Override
  public void setState(String json) {
    ledger.update(attempt, () -> attempt.state = json);
  }

  @Override
  public void saveCheckpoint(String json) {
    ledger.update(attempt, () -> attempt.checkpoint = json);
  }

  @Override
  public JobLock lock(String name, Duration timeout) {
    Attempt.NamedLock lock = ledger.acquire(attempt, name);
    if (timeout != null) {
      lock.answer().orTimeout(Time.micros(timeout), TimeUnit.MICROSECONDS);
    }
    try {
      return new Held(lock.answer().join(), () -> ledger.release(attempt, lock));
    } catch (CompletionException e) {
      ledger.release(attempt, lock);
      attempt.book.checkRunning();
      throw e.getCause() instanceof TimeoutException
          ? new LockTimeoutException(
              "the lock " + name + " was not free within " + Durations.format(timeout))
          : new LockException(e.getCause().getMessage());
    }
  }

  @Override
  public void sendItems(List<String> items) {
    try {
      ledger.reportItems(attempt, items).join();
    } catch (CompletionException e) {
      throw new AttemptStoppedError();
    }
  }

  @Override
  public List<String> readItems() {
    return transfers.items();
  }

  @Override
  public Stream<String> readOutcomes() {
    return transfers.outcomes();
  }

  @Override
  public List<StepRecord> readSteps() {
    return transfers.steps();
  }

  @Override
  public String readValue(String reference) {
    return transfers.readValue(reference);
  }

  @Override
  public String writeValue(String json) {
    return transfers.writeValue(json);
  }

  @Override
  public void report(StepReport report) {
    ledger.report(attempt, Report.newBuilder().setStep(report));
  }

  @Override
  public void suspend() {
    ledger.stop(attempt, Ending.ENDING_SUSPENDED, "");
  }

  private record Held(long fencingToken, Runnable release) implements JobLock {
    @Override
    public void close() {
      release.run();
    }
  }
}
