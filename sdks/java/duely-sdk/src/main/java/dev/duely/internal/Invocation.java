package dev.duely.internal;

import dev.duely.AttemptStoppedError;
import dev.duely.DuelyException;
import dev.duely.JsonCodec;
import dev.duely.PermanentFailureException;
import dev.duely.RunCancelledException;
import dev.duely.StepException;
import duely.worker.v1.Worker.Ending;
import duely.worker.v1.Worker.Outcome;
import duely.worker.v1.Worker.Phase;
import duely.worker.v1.Worker.Start;
import java.lang.reflect.Array;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import java.util.stream.BaseStream;
import java.util.stream.IntStream;

/** One call of a handler, from its input to its outcome. */
public final class Invocation {
  private final Start start;
  private final Host host;
  private final StepBook book;
  private final JsonCodec codec;
  private final Values values;
  private final Branches branches;
  private final AttemptContext context;
  private Throwable thrown;

  public Invocation(Start start, Host host, StepBook book, JsonCodec codec) {
    this.start = start;
    this.host = host;
    this.book = book;
    this.codec = codec;
    this.values = new Values(codec, host);
    this.branches = new Branches(book, start.getCancelled());
    this.context = new AttemptContext(start, host, book, values, branches);
  }

  /** Runs on this thread. The outcome of an attempt that was stopped has no ending. */
  public Outcome.Builder run(Optional<Binding> handler) {
    book.setMain(Thread.currentThread());
    try {
      return CurrentAttempt.within(context, () -> outcome(handler));
    } finally {
      book.stop();
      branches.awaitAll();
      book.setMain(null);
    }
  }

  /** What ended the handler, if it did not return. */
  public Optional<Throwable> thrown() {
    return Optional.ofNullable(thrown);
  }

  private Outcome.Builder outcome(Optional<Binding> handler) {
    Outcome.Builder outcome = Outcome.newBuilder();
    try {
      String result = call(handler.orElseThrow(this::noHandler));
      book.checkRunning();
      values.place(result, outcome::setResult, outcome::setResultReference);
      return outcome.setEnding(Ending.ENDING_SUCCEEDED);
    } catch (Throwable e) {
      thrown = Values.unwrap(e);
      return book.isStopped() ? outcome : failed(outcome);
    }
  }

  private Outcome.Builder failed(Outcome.Builder outcome) {
    if (start.getCancelled() && Values.cause(thrown, RunCancelledException.class).isPresent()) {
      return outcome.setEnding(Ending.ENDING_CANCELLED);
    }
    Values.Failure failure = values.failure(Attempt.describe(start), thrown);
    outcome
        .setEnding(Ending.ENDING_FAILED)
        .setError(failure.error())
        .setNoRetry(failure.noRetry())
        .setRetryAfterUs(failure.retryAfter());
    if (thrown instanceof StepException error) {
      outcome.setNoRetry(book.record(error.step()).getNoRetry());
      book.endWith(error.step());
    }
    return outcome;
  }

  private String call(Binding handler) throws Throwable {
    context.loadSecrets();
    Object input = handler.readInput(codec, handler.input() == null ? "" : input());
    if (!host.begin()) {
      throw new AttemptStoppedError();
    }
    Object value = resolved(handler.body().call(context, input));
    branches.joinAll();
    book.checkRunning();
    if (start.getPhase() == Phase.PHASE_SPLIT) {
      if (value != null && !forEach(value, context::emit)) {
        throw new PermanentFailureException(
            "a split must return a Stream, an Iterable or an array, not a "
                + value.getClass().getName());
      }
      context.flushItems();
      return "";
    }
    return values.result(start.getItems().getBatched() && value != null ? batch(value) : value);
  }

  private String input() {
    if (start.getPhase() == Phase.PHASE_MAP) {
      List<String> items = host.readItems();
      return start.getItems().getBatched() ? "[" + String.join(",", items) + "]" : items.get(0);
    }
    return start.getInputReference().isEmpty()
        ? start.getInput()
        : host.readValue(start.getInputReference());
  }

  private List<Object> batch(Object value) {
    List<Object> results = new ArrayList<>();
    int count = start.getItems().getCount();
    if (!forEach(value, results::add) || results.size() != count) {
      throw new DuelyException(
          "the batch has " + count + " items, so its result must be a list of as many");
    }
    return results;
  }

  private DuelyException noHandler() {
    String what =
        switch (start.getPhase()) {
          case PHASE_SPLIT -> "split";
          case PHASE_REDUCE -> "reduce";
          default -> "handler";
        };
    return new DuelyException(
        "this worker has no " + what + " named " + start.getAction().getHandler());
  }

  /** Waits for an asynchronous handler. */
  private static Object resolved(Object value) throws Throwable {
    Object pending =
        value instanceof CompletionStage<?> stage ? stage.toCompletableFuture() : value;
    if (!(pending instanceof Future<?> future)) {
      return value;
    }
    try {
      return future.get();
    } catch (ExecutionException e) {
      throw e.getCause();
    } catch (InterruptedException e) {
      // Cancelling a CompletableFuture would not stop its work, and would free the locks too early.
      if (future instanceof CompletableFuture<?>) {
        return resolved(future);
      }
      future.cancel(true);
      throw e;
    }
  }

  /** Returns false if the value is not a sequence. */
  private static boolean forEach(Object value, Consumer<Object> use) {
    if (value instanceof BaseStream<?, ?> stream) {
      try (stream) {
        stream.sequential().spliterator().forEachRemaining(use);
      }
    } else if (value instanceof Iterable<?> items) {
      items.forEach(use);
    } else if (value.getClass().isArray()) {
      IntStream.range(0, Array.getLength(value))
          .forEach(index -> use.accept(Array.get(value, index)));
    } else {
      return false;
    }
    return true;
  }
}
