package dev.duely.internal;

import dev.duely.Branch;
import dev.duely.JobContext;
import dev.duely.RunCancelledException;
import java.util.Deque;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.atomic.AtomicBoolean;
import org.slf4j.MDC;

/** The threads that a handler has forked, and which of them still owe it the run's cancellation. */
final class Branches {
  private final StepBook book;
  private final Deque<Forked<?>> unjoined = new ConcurrentLinkedDeque<>();
  // Each branch meets the cancellation by itself, or one would go on with its work while another
  // undoes.
  private final ThreadLocal<AtomicBoolean> owedInBranch = new ThreadLocal<>();
  private final AtomicBoolean owedInMain;

  Branches(StepBook book, boolean cancelled) {
    this.book = book;
    this.owedInMain = new AtomicBoolean(cancelled);
  }

  boolean owesCancellation() {
    return owed().get();
  }

  RunCancelledException giveCancellation() {
    owed().set(false);
    return new RunCancelledException();
  }

  <T> Branch<T> fork(JobContext context, Callable<? extends T> code) {
    var branch = new Forked<T>(context, code);
    book.addBranch(branch.thread);
    try {
      branch.thread.start();
    } catch (OutOfMemoryError e) {
      book.removeBranch(branch.thread);
      throw e;
    }
    unjoined.add(branch);
    return branch;
  }

  /** Throws the first error of a branch that the handler has not joined. */
  void joinAll() {
    for (Forked<?> branch = unjoined.peek(); branch != null; branch = unjoined.peek()) {
      branch.join();
    }
  }

  /** For a stopped attempt: lets the steps that are at work report. */
  void awaitAll() {
    for (Forked<?> branch = unjoined.poll(); branch != null; branch = unjoined.poll()) {
      book.join(branch.thread);
    }
  }

  private AtomicBoolean owed() {
    return Objects.requireNonNullElse(owedInBranch.get(), owedInMain);
  }

  private final class Forked<T> implements Branch<T> {
    private final Thread thread;
    private T value;
    private Throwable error;

    Forked(JobContext context, Callable<? extends T> code) {
      var owed = new AtomicBoolean(owesCancellation());
      Map<String, String> logged = MDC.getCopyOfContextMap();
      thread =
          new Thread(
              () -> {
                owedInBranch.set(owed);
                MDC.setContextMap(logged == null ? Map.of() : logged);
                CurrentAttempt.within(context, () -> run(code));
              },
              Thread.currentThread().getName() + "-branch");
      thread.setDaemon(true);
    }

    @Override
    public T join() {
      book.join(thread);
      unjoined.remove(this);
      book.checkRunning();
      if (error instanceof RunCancelledException) {
        throw giveCancellation();
      } else if (error instanceof RuntimeException unchecked) {
        throw unchecked;
      } else if (error instanceof Error fatal) {
        throw fatal;
      } else if (error != null) {
        throw new CompletionException(error);
      }
      return value;
    }

    private Void run(Callable<? extends T> code) {
      try {
        value = code.call();
      } catch (Throwable thrown) {
        error = thrown;
      } finally {
        book.removeBranch(Thread.currentThread());
      }
      return null;
    }
  }
}
