package dev.duely.internal;

import dev.duely.AttemptStoppedError;
import dev.duely.PermanentFailureException;
import duely.v1.Step.StepState;
import duely.worker.v1.Worker.Ending;
import duely.worker.v1.Worker.StepRecord;
import duely.worker.v1.Worker.StepSummary;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.LongSupplier;
import java.util.stream.Stream;

/**
 * What one attempt knows of its steps, and which of its threads wait for them.
 *
 * <p>The ledger calls this while it holds its own monitor, so this calls nothing of the worker's.
 */
public final class StepBook {
  private final Map<String, StepRecord> records = new HashMap<>();
  private final Map<String, Integer> uses = new HashMap<>();
  private final Set<String> begun = new HashSet<>();
  private final Set<String> namesInUse = new HashSet<>();

  /** Each with the branch that was given its error, or the main thread. */
  private final Map<String, Thread> uncaught = new LinkedHashMap<>();

  private List<String> awaited = List.of();
  private volatile boolean stopped;

  private Thread main;

  /** The thread that started each branch, even one that has ended. */
  private final Map<Thread, Thread> parents = new HashMap<>();

  private final Set<Thread> branches = new HashSet<>();
  private final Set<Thread> calling = new HashSet<>();
  private final Map<Thread, String> waiting = new HashMap<>();
  private final Map<Thread, Thread> joining = new HashMap<>();
  private long idleSince = Time.NEVER;
  private long idleBefore;

  /** Keeps the record, unless a newer one is known. */
  public synchronized void receive(StepRecord record) {
    records.merge(
        record.getName(),
        record,
        (old, news) -> news.getRevision() > old.getRevision() ? news : old);
    changed();
  }

  /** From now on each step and each wait throws. */
  public synchronized void stop() {
    stopped = true;
    changed();
  }

  public boolean isStopped() {
    return stopped;
  }

  public synchronized boolean isSuspended() {
    return !awaited.isEmpty();
  }

  public synchronized boolean hasBegun(String step) {
    return begun.contains(step);
  }

  public synchronized boolean hasForked() {
    return !parents.isEmpty();
  }

  synchronized Optional<StepSummary> summary(Ending ending) {
    var summary =
        StepSummary.newBuilder()
            .addAllUncaught(uncaught.keySet())
            .addAllAwaited(ending == Ending.ENDING_SUSPENDED ? awaited : List.of());
    return begun.isEmpty() ? Optional.empty() : Optional.of(summary.build());
  }

  synchronized long idleTime() {
    return idleBefore + Math.max(0, Time.now() - idleSince);
  }

  synchronized void interrupt() {
    Stream.concat(Stream.ofNullable(main), branches.stream()).forEach(Thread::interrupt);
  }

  /** Null once the handler has ended, since its thread goes on to other work. */
  synchronized void setMain(Thread thread) {
    main = thread;
  }

  void checkRunning() {
    if (stopped) {
      throw new AttemptStoppedError();
    }
  }

  /** Marks this thread as being in a step's call, under names that no other call may have. */
  synchronized void enter(List<String> names) {
    checkRunning();
    for (String name : names) {
      if (name.isEmpty() || name.chars().anyMatch(c -> c == '#' || Character.isISOControl(c))) {
        throw new PermanentFailureException(
            "the step's name "
                + Json.quote(name)
                + " is empty, or has a `#` or a control character");
      } else if (namesInUse.contains(name)) {
        throw new PermanentFailureException(
            "two steps named " + name + " are under way at once; give them different names");
      }
    }
    namesInUse.addAll(names);
    calling.add(Thread.currentThread());
    changed();
  }

  synchronized void leave(List<String> names) {
    names.forEach(namesInUse::remove);
    calling.remove(Thread.currentThread());
    changed();
  }

  /** Returns the name with its number. */
  synchronized String begin(String name) {
    int use = uses.merge(name, 1, Integer::sum);
    String step = use == 1 ? name : name + "#" + use;
    begun.add(step);
    uncaught
        .values()
        .removeIf(
            owner ->
                Stream.iterate(owner, Objects::nonNull, parents::get)
                    .anyMatch(currentBranch()::equals));
    return step;
  }

  synchronized void addUncaught(String step) {
    uncaught.put(step, currentBranch());
  }

  /** The step's error has ended the handler, even if another branch has begun a step since. */
  synchronized void endWith(String step) {
    stop();
    addUncaught(step);
  }

  /** A step that is not on record has the revision 0. */
  synchronized StepRecord record(String step) {
    return records.getOrDefault(step, StepRecord.getDefaultInstance());
  }

  /** Waits for the answer to a report. */
  synchronized void awaitAnswer(String step, int revision) {
    await(() -> stopped || record(step).getRevision() > revision, () -> Time.NEVER);
    checkRunning();
  }

  /** Waits while the step is waiting. Returns false if this call has suspended the attempt. */
  synchronized boolean block(String step) {
    Thread thread = Thread.currentThread();
    waiting.put(thread, step);
    changed();
    try {
      if (await(() -> stopped || !isBlocked(thread), this::suspendsAt)) {
        checkRunning();
        return true;
      }
      awaited = blockedSteps().distinct().toList();
      stopped = true;
      return false;
    } finally {
      waiting.remove(thread);
      changed();
    }
  }

  synchronized void addBranch(Thread branch) {
    checkRunning();
    parents.put(branch, currentBranch());
    branches.add(branch);
    changed();
  }

  synchronized void removeBranch(Thread branch) {
    branches.remove(branch);
    changed();
  }

  /** Even in a stopped attempt this waits for the branch, whose step may still be at work. */
  synchronized void join(Thread branch) {
    joining.put(Thread.currentThread(), branch);
    changed();
    await(() -> !branches.contains(branch), () -> Time.NEVER);
    joining.remove(Thread.currentThread());
    changed();
  }

  /** Only a stop ends a wait, so an interrupt is kept for later. Returns false at the deadline. */
  private boolean await(BooleanSupplier done, LongSupplier deadline) {
    boolean interrupted = false;
    try {
      while (!done.getAsBoolean()) {
        long left = deadline.getAsLong() - Time.now();
        if (left <= 0) {
          return false;
        }
        try {
          TimeUnit.MICROSECONDS.timedWait(this, left);
        } catch (InterruptedException e) {
          interrupted = true;
        }
      }
      return true;
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  private Thread currentBranch() {
    return parents.containsKey(Thread.currentThread()) ? Thread.currentThread() : main;
  }

  private long suspendsAt() {
    return idleSince + blockedSteps().mapToLong(step -> record(step).getLingerUs()).max().orElse(0);
  }

  private void changed() {
    if (!isIdle()) {
      idleBefore = idleTime();
      idleSince = Time.NEVER;
    } else if (idleSince == Time.NEVER) {
      idleSince = Time.now();
    }
    notifyAll();
  }

  private boolean isIdle() {
    if (calling.isEmpty()
        || !calling.stream().allMatch(this::isBlocked)
        || !branches.stream().allMatch(this::isParked)) {
      return false;
    }
    // If the handler has put a step on a thread of its own, there is no seeing how it waits for
    // that.
    return isParked(main)
        || calling.stream().anyMatch(thread -> thread != main && !branches.contains(thread));
  }

  private boolean isParked(Thread thread) {
    return isBlocked(thread) || branches.contains(joining.get(thread));
  }

  private boolean isBlocked(Thread thread) {
    return waiting.containsKey(thread)
        && record(waiting.get(thread)).getState() == StepState.STEP_STATE_WAITING;
  }

  private Stream<String> blockedSteps() {
    return waiting.keySet().stream().filter(this::isBlocked).map(waiting::get);
  }
}
