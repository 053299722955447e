package dev.duely.internal;

import dev.duely.LockException;
import duely.worker.v1.Worker.Ack;
import duely.worker.v1.Worker.Claim;
import duely.worker.v1.Worker.Ending;
import duely.worker.v1.Worker.Heartbeat;
import duely.worker.v1.Worker.Items;
import duely.worker.v1.Worker.Lock;
import duely.worker.v1.Worker.LockAnswer;
import duely.worker.v1.Worker.Log;
import duely.worker.v1.Worker.Outcome;
import duely.worker.v1.Worker.Report;
import duely.worker.v1.Worker.ServerMessage;
import duely.worker.v1.Worker.Start;
import duely.worker.v1.Worker.WorkerMessage;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The protocol's rules: slots, claims, deadlines and locks. It does no I/O.
 *
 * <p>The thread that writes the stream waits on this object's monitor for something to send.
 */
final class Ledger {
  private static final Logger LOG = LoggerFactory.getLogger(Ledger.class);
  private static final long HEARTBEAT_INTERVAL = 500 * Time.MILLISECOND;

  /** An ack for an older heartbeat than this is passed over. */
  private static final long ACK_WAIT = 60 * Time.SECOND;

  private static final long LOST_GRACE = 100 * Time.MILLISECOND;

  /** How long a handler may outlast its grace before it is reported without having ended. */
  private static final long ABANDON_WAIT = 2 * Time.SECOND;

  private static final int LOG_BYTES = 192 << 10;

  private final Outbox outbox = new Outbox();
  private final Consumer<Attempt> launch;
  private final long grace;

  /** Whether each free slot, and each open claim, is for the fast lane only. */
  private final Deque<Boolean> free = new ArrayDeque<>();

  private final Map<Long, Boolean> open = new LinkedHashMap<>();
  private final Set<Long> started = new TreeSet<>();
  private final Map<Long, Attempt> running = new LinkedHashMap<>();
  private final Set<Attempt> logging = new LinkedHashSet<>();
  private final TreeMap<Long, Long> heartbeatTimes = new TreeMap<>();
  private long nextHeartbeat;
  private long alive = -Time.NEVER;
  private long locked = -Time.NEVER;
  private boolean draining;
  private int slots;

  /** How many ordinary slots go as they come free, after the worker has been lowered. */
  private int surplus;

  Ledger(int slots, int fastSlots, Duration grace, Consumer<Attempt> launch) {
    this.slots = slots;
    this.launch = launch;
    this.grace = Time.micros(grace);
    IntStream.range(0, slots).forEach(slot -> free.push(slot < fastSlots));
  }

  synchronized int slots() {
    return slots;
  }

  synchronized void disconnect() {
    outbox.disconnect();
    heartbeatNow();
  }

  synchronized void welcome() {
    outbox.send(heartbeat());
    outbox.welcome();
    open.forEach(this::sendClaim);
    claim();
  }

  synchronized boolean hasNews() {
    return outbox.hasReady()
        || Time.now() >= nextHeartbeat
        || !logging.isEmpty() && outbox.isWelcomed();
  }

  /** Adds what to send next, in order. */
  synchronized void take(List<WorkerMessage> messages) {
    outbox.take(messages);
    // A heartbeat describes the worker after all that was sent before it, so it never overtakes.
    if (outbox.hasReady()) {
      return;
    }
    if (Time.now() >= nextHeartbeat) {
      messages.add(heartbeat().build());
    }
    for (int room = LOG_BYTES; room > 0 && outbox.isWelcomed() && !logging.isEmpty(); ) {
      Log piece = takeLog();
      messages.add(WorkerMessage.newBuilder().setLog(piece).build());
      room -= piece.getData().size();
    }
    outbox.take(messages);
  }

  synchronized void receive(ServerMessage message) {
    switch (message.getKindCase()) {
      case START -> start(message.getStart());
      case COMMITTED -> outbox.forget(message.getCommitted()).ifPresent(this::committed);
      case ACK -> ack(message.getAck());
      // The next tick claims it again, so that refusals cannot make a busy loop.
      case REFUSED -> Optional.ofNullable(open.remove(message.getRefused())).ifPresent(free::push);
      case SLOTS -> {
        IntStream.range(slots, message.getSlots()).forEach(slot -> free.push(false));
        surplus += Math.max(slots - message.getSlots(), 0);
        slots = message.getSlots();
      }
      case STOP -> {
        Ending ending = message.getStop().getEnding();
        attempt(message.getStop().getClaim())
            .ifPresent(
                attempt ->
                    stop(attempt, ending, ending == Ending.ENDING_LOST ? "its lock was lost" : ""));
      }
      case LOCK ->
          List.copyOf(running.values()).forEach(attempt -> answerLock(attempt, message.getLock()));
      case STEP ->
          attempt(message.getStep().getClaim())
              .ifPresent(
                  attempt -> {
                    attempt.active = Time.now();
                    attempt.book.receive(message.getStep().getStep());
                  });
      default -> LOG.debug("passing over a message of an unknown kind");
    }
  }

  synchronized void tick() {
    checkAll();
    for (Attempt attempt : busy()) {
      reportCheckpoint(attempt);
      if (attempt.output.hasNews()) {
        logging.add(attempt);
      }
      if (Time.now() >= attempt.graceEnd + ABANDON_WAIT) {
        note(attempt, "the handler did not stop when it was interrupted, and was left running");
        finish(attempt, Outcome.newBuilder());
      } else if (Time.now() >= attempt.graceEnd && !attempt.interruptedAgain) {
        attempt.interruptedAgain = true;
        attempt.book.interrupt();
      }
    }
    claim();
  }

  synchronized void drain() {
    draining = true;
    heartbeatNow();
  }

  /** The attempts whose handlers have not ended. */
  synchronized List<Attempt> busy() {
    return running.values().stream().filter(attempt -> attempt.outcome == null).toList();
  }

  synchronized int unreported() {
    return running.size() + outbox.uncommitted();
  }

  synchronized boolean begin(Attempt attempt) {
    check(attempt);
    if (attempt.isRunning()) {
      attempt.began = Time.now();
      attempt.active = attempt.began;
      attempt.beganUnix = Time.unix(Instant.now());
    }
    return attempt.isRunning();
  }

  /** Changes an attempt that has not ended, which counts as a sign of life. */
  synchronized void update(Attempt attempt, Runnable change) {
    if (attempt.outcome == null) {
      attempt.active = Time.now();
      change.run();
    }
  }

  synchronized Attempt.NamedLock acquire(Attempt attempt, String name) {
    attempt.book.checkRunning();
    var lock =
        new Attempt.NamedLock(
            Lock.newBuilder().setId(outbox.nextId()).setClaim(attempt.claim).setName(name),
            new CompletableFuture<>());
    attempt.locks.put(lock.listed().getId(), lock);
    heartbeatNow();
    return lock;
  }

  synchronized void release(Attempt attempt, Attempt.NamedLock lock) {
    if (attempt.locks.remove(lock.listed().getId()) != null) {
      heartbeatNow();
    }
  }

  /** Only one chunk at a time. */
  synchronized CompletableFuture<Void> reportItems(Attempt attempt, List<String> items) {
    attempt.book.checkRunning();
    report(
        attempt,
        Report.newBuilder()
            .setItems(Items.newBuilder().setFirst(attempt.items).addAllItems(items)));
    attempt.items += items.size();
    attempt.chunkCommitted = new CompletableFuture<>();
    return attempt.chunkCommitted;
  }

  synchronized void report(Attempt attempt, Report.Builder report) {
    update(attempt, () -> outbox.report(report.setClaim(attempt.claim)));
    notifyAll();
  }

  synchronized void stop(Attempt attempt, Ending ending, String cause) {
    if (attempt.outcome != null) {
      return;
    }
    // A later reason does not change the ending, but may shorten the grace.
    attempt.graceEnd =
        Math.min(
            attempt.graceEnd,
            Time.now() + (ending == Ending.ENDING_LOST ? Math.min(LOST_GRACE, grace) : grace));
    if (attempt.stoppedBy != null) {
      return;
    }
    boolean begun = attempt.began != Time.NEVER;
    attempt.stoppedBy =
        attempt.book.isSuspended()
            ? Ending.ENDING_SUSPENDED
            : begun || ending == Ending.ENDING_CANCELLED ? ending : Ending.ENDING_HANDED_BACK;
    attempt.endWaits();
    if (!begun) {
      finish(attempt, Outcome.newBuilder());
    } else if (!cause.isEmpty() && attempt.stoppedBy == ending) {
      attempt.cause = cause;
      note(attempt, "stopping, because " + cause);
    }
    // A suspended handler is on its way out already, and its clean-up should go undisturbed.
    if (ending != Ending.ENDING_SUSPENDED) {
      attempt.book.interrupt();
    }
  }

  /** The handler has ended. Only the first call counts. */
  synchronized void finish(Attempt attempt, Outcome.Builder outcome) {
    if (attempt.book.isSuspended()) {
      stop(attempt, Ending.ENDING_SUSPENDED, "");
    }
    if (attempt.outcome != null) {
      return;
    } else if (attempt.stoppedBy != null) {
      outcome.clear().setEnding(attempt.stoppedBy).setError(attempt.cause);
    } else if (outcome.getEnding() == Ending.ENDING_SUCCEEDED) {
      outcome.setItems(attempt.items);
      Optional.ofNullable(attempt.state).ifPresent(outcome::setState);
    }
    if (attempt.began != Time.NEVER) {
      outcome.setStartedUs(attempt.beganUnix).setEndedUs(Time.unix(Instant.now()));
    }
    attempt.endWaits();
    attempt.book.summary(outcome.getEnding()).ifPresent(outcome::setSteps);
    attempt.output.close();
    attempt.outcome = outcome.setLogCut(attempt.output.isCut()).build();
    reportCheckpoint(attempt);
    if (attempt.output.hasNews()) {
      // The slot stays taken meanwhile, which bounds the logs that wait for a stream.
      logging.add(attempt);
      notifyAll();
    } else {
      reportOutcome(attempt);
    }
  }

  private Optional<Attempt> attempt(long claim) {
    return Optional.ofNullable(running.get(claim));
  }

  private void note(Attempt attempt, String text) {
    LOG.warn("{}: {}", attempt, text);
    attempt.output.write("[duely: " + text + "]\n");
  }

  private void reportOutcome(Attempt attempt) {
    running.remove(attempt.claim);
    outbox.report(Report.newBuilder().setClaim(attempt.claim).setOutcome(attempt.outcome));
    free.push(attempt.fastOnly);
    claim();
  }

  private void reportCheckpoint(Attempt attempt) {
    if (attempt.checkpoint != null) {
      outbox.forget(attempt.checkpointReport);
      attempt.checkpointReport =
          outbox.report(
              Report.newBuilder().setClaim(attempt.claim).setCheckpoint(attempt.checkpoint));
      attempt.checkpoint = null;
    }
  }

  /** One piece, from each attempt in turn. */
  private Log takeLog() {
    Attempt attempt = logging.iterator().next();
    logging.remove(attempt);
    Log piece = attempt.output.take();
    if (piece.getLast()) {
      reportOutcome(attempt);
    } else if (attempt.output.hasNews()) {
      logging.add(attempt);
    }
    return piece;
  }

  private void claim() {
    while (!free.isEmpty() && outbox.isWelcomed() && !draining && !outbox.isFull()) {
      boolean fastOnly = free.pop();
      if (surplus > 0 && !fastOnly) {
        surplus--;
        continue;
      }
      long id = outbox.nextId();
      open.put(id, fastOnly);
      sendClaim(id, fastOnly);
    }
    notifyAll();
  }

  private void sendClaim(long id, boolean fastOnly) {
    outbox.send(
        WorkerMessage.newBuilder().setClaim(Claim.newBuilder().setId(id).setFastOnly(fastOnly)));
  }

  private void heartbeatNow() {
    nextHeartbeat = 0;
    notifyAll();
  }

  private WorkerMessage.Builder heartbeat() {
    long now = Time.now();
    var heartbeat =
        Heartbeat.newBuilder()
            .setId(outbox.nextId())
            .setTimeUs(Time.unix(Instant.now()))
            .addAllOpen(open.keySet())
            .addAllStarted(started)
            .setDraining(draining);
    running.values().forEach(attempt -> attempt.describeIn(heartbeat));
    heartbeatTimes.put(heartbeat.getId(), now);
    while (heartbeatTimes.firstEntry().getValue() < now - ACK_WAIT) {
      heartbeatTimes.pollFirstEntry();
    }
    nextHeartbeat = now + HEARTBEAT_INTERVAL;
    return WorkerMessage.newBuilder().setHeartbeat(heartbeat);
  }

  private void start(Start start) {
    Boolean fastOnly = open.remove(start.getClaim());
    if (fastOnly == null) {
      return;
    }
    var attempt = new Attempt(start, fastOnly);
    running.put(attempt.claim, attempt);
    started.add(attempt.claim);
    if (draining) {
      stop(attempt, Ending.ENDING_HANDED_BACK, "");
    } else {
      launch.accept(attempt);
    }
  }

  private void committed(Report report) {
    if (report.hasOutcome()) {
      started.remove(report.getClaim());
    } else if (report.hasItems()) {
      attempt(report.getClaim()).ifPresent(attempt -> attempt.chunkCommitted.complete(null));
    }
  }

  private void ack(Ack ack) {
    // First, so that a late ack revives nothing.
    checkAll();
    long sent = heartbeatTimes.getOrDefault(ack.getHeartbeat(), -Time.NEVER);
    alive = Math.max(alive, sent);
    if (ack.getLocks()) {
      locked = Math.max(locked, sent);
    }
  }

  private void answerLock(Attempt attempt, LockAnswer answer) {
    Attempt.NamedLock lock = attempt.locks.get(answer.getId());
    if (lock == null || lock.answer().isDone()) {
      return;
    }
    if (answer.getFencingToken() == 0) {
      release(attempt, lock);
      lock.answer().completeExceptionally(new LockException(answer.getError()));
    } else {
      lock.listed().setFencingToken(answer.getFencingToken());
      check(attempt);
      lock.answer().complete(answer.getFencingToken());
    }
  }

  private void checkAll() {
    busy().forEach(this::check);
  }

  private void check(Attempt attempt) {
    long now = Time.now();
    attempt.overdue(now).ifPresent(ending -> stop(attempt, ending, ""));
    attempt.cutOff(now, alive, locked).ifPresent(cause -> stop(attempt, Ending.ENDING_LOST, cause));
  }
}
