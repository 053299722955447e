package dev.duely.internal;

import dev.duely.DeclarationException;
import dev.duely.RefusedException;
import duely.worker.v1.GatewayGrpc;
import duely.worker.v1.Worker.FromWorker;
import duely.worker.v1.Worker.Goodbye;
import duely.worker.v1.Worker.Hello;
import duely.worker.v1.Worker.ServerMessage;
import duely.worker.v1.Worker.ToWorker;
import duely.worker.v1.Worker.Welcome;
import duely.worker.v1.Worker.WorkerMessage;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.ClientStreamTracer;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.Status;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The worker's stream to a gateway, which it opens again for as long as the worker lives. */
final class Connection {
  private static final Logger LOG = LoggerFactory.getLogger(Connection.class);
  private static final long GREETING = 2 * Time.SECOND;
  private static final long SILENCE = 1200 * Time.MILLISECOND;
  private static final long REPEAT_COMPLAINT = 30 * Time.SECOND;
  private static final long FIRST_PAUSE = 50 * Time.MILLISECOND;
  private static final long PAUSE_AFTER_WELCOME = 200 * Time.MILLISECOND;
  private static final Set<Status.Code> REFUSALS =
      Set.of(
          Status.Code.INVALID_ARGUMENT, Status.Code.UNAUTHENTICATED, Status.Code.PERMISSION_DENIED);

  private final Endpoint endpoint;
  private final Hello hello;
  private final Catalog catalog;
  private final Secrets secrets;
  private final Ledger ledger;
  private final Runnable drain;
  private final CountDownLatch closing = new CountDownLatch(1);
  private final Map<String, Long> complaints = new ConcurrentHashMap<>();

  private volatile Conversation current;
  private volatile Endpoint.Address gateway;
  private volatile Welcome welcome;
  private volatile String problem = "it has not reached a master yet";
  private volatile int unanswered;
  private long watched;
  private long secretsChecked;

  Connection(
      Endpoint endpoint,
      Hello hello,
      Catalog catalog,
      Secrets secrets,
      Ledger ledger,
      Runnable drain) {
    this.endpoint = endpoint;
    this.hello = hello;
    this.catalog = catalog;
    this.secrets = secrets;
    this.ledger = ledger;
    this.drain = drain;
  }

  /** The latest one, or null before the first. */
  Welcome welcome() {
    return welcome;
  }

  /** The master that last welcomed the worker. */
  Endpoint.Address gateway() {
    return gateway;
  }

  /** Why the worker is not healthy; empty while it is. */
  String problem() {
    return problem;
  }

  boolean isUnreachable() {
    return unanswered >= endpoint.addresses().size();
  }

  /**
   * Returns after {@link #close} or {@link #sayGoodbye}. Throws if the server refuses a new worker.
   */
  void run() throws InterruptedException {
    long limit = FIRST_PAUSE;
    int turn = 0;
    for (long number = 1; !isClosing(); number++) {
      var address = endpoint.addresses().get(turn);
      var stream =
          new Conversation(
              address,
              hello.toBuilder()
                  .setStream(number)
                  .setSlots(ledger.slots())
                  .addAllSecrets(secrets.names())
                  .build());
      ManagedChannel channel = endpoint.connect(address, Duration.ofSeconds(20));
      long opened = Time.now();
      try {
        stream.converse(channel);
      } finally {
        channel.shutdownNow();
      }
      judge(stream);
      if (stream.status.getCode() != Status.Code.ABORTED) {
        turn = (turn + 1) % endpoint.addresses().size();
      }
      if (stream.heard && Time.now() - opened >= Time.SECOND) {
        limit = FIRST_PAUSE;
      } else {
        limit = stream.welcomed ? Math.min(limit, PAUSE_AFTER_WELCOME) : limit;
        closing.await(ThreadLocalRandom.current().nextLong(limit), TimeUnit.MICROSECONDS);
        limit = Math.min(limit * 2, Time.SECOND);
      }
    }
  }

  /** Called at each tick. Ends a stream that is silent, or whose hello is out of date. */
  void watch() {
    long now = Time.now();
    // While this process could not run, it could not hear either.
    long elapsed = Math.min(now - watched, 250 * Time.MILLISECOND);
    watched = now;
    Conversation stream = current;
    if (stream == null) {
      return;
    }
    long patience = stream.heard ? SILENCE : GREETING;
    if (stream.silence.addAndGet(elapsed) >= patience) {
      String why = "nothing came for " + (double) patience / Time.SECOND + " s";
      stream.end(Status.DEADLINE_EXCEEDED.withDescription(why));
    } else if (now - secretsChecked >= Time.SECOND) {
      secretsChecked = now;
      if (!secrets.names().equals(stream.greeting.getSecretsList())) {
        stream.end(Status.CANCELLED.withDescription("its secrets have changed"));
      }
    }
  }

  /** Opens no more streams, and ends this one in good order. */
  void sayGoodbye() {
    closing.countDown();
    synchronized (ledger) {
      if (current == null || !current.heard) {
        close();
      }
      ledger.notifyAll();
    }
  }

  /** With no goodbye before it, the server finds the worker lost. */
  void close() {
    synchronized (ledger) {
      closing.countDown();
      if (current != null) {
        current.end(Status.CANCELLED.withDescription("the worker has stopped"));
      }
    }
  }

  private boolean isClosing() {
    return closing.getCount() == 0;
  }

  private void judge(Conversation stream) {
    Status.Code code = stream.status.getCode();
    String why =
        stream.mistakes.isEmpty()
            ? Endpoint.describe(stream.status)
            : String.join("\n", stream.mistakes);
    if (welcome == null && REFUSALS.contains(code)) {
      throw stream.mistakes.isEmpty()
          ? new RefusedException(stream.address + " refused the worker: " + why, code)
          : new DeclarationException(why);
    }
    if (code == Status.Code.UNIMPLEMENTED) {
      why = "it takes no direct workers; is it a master of an older release?";
    }
    if (!isClosing()) {
      problem = "no stream to " + stream.address + ": " + why;
      // The same complaint is logged only now and then, since the worker never gives up.
      complaints.values().removeIf(at -> Time.now() - at >= REPEAT_COMPLAINT);
      if (complaints.putIfAbsent(problem, Time.now()) == null) {
        LOG.warn("{}; trying again", problem);
      }
    }
    // A master that is slow, or has no leader yet, may still have something to say.
    unanswered = stream.connected || code == Status.Code.DEADLINE_EXCEEDED ? 0 : unanswered + 1;
  }

  /** Tells of each piece that comes, so that a large message on a slow link is no silence. */
  private static final class Arrivals extends ClientStreamTracer.Factory {
    private final Runnable heard;

    Arrivals(Runnable heard) {
      this.heard = heard;
    }

    @Override
    public ClientStreamTracer newClientStreamTracer(
        ClientStreamTracer.StreamInfo info, Metadata headers) {
      return new ClientStreamTracer() {
        @Override
        public void inboundMessage(int number) {
          heard.run();
        }

        @Override
        public void inboundWireSize(long bytes) {
          heard.run();
        }
      };
    }
  }

  /** One call of {@code Open}. The ledger's monitor guards its fields. */
  private final class Conversation extends ClientCall.Listener<ToWorker> {
    final Endpoint.Address address;
    final Hello greeting;
    final List<String> mistakes = new ArrayList<>();
    final AtomicLong silence = new AtomicLong();
    volatile boolean connected;
    volatile boolean heard;
    volatile boolean welcomed;

    /** Why it has ended, once it has. */
    volatile Status status;

    Conversation(Endpoint.Address address, Hello greeting) {
      this.address = address;
      this.greeting = greeting;
      // A JVM loads its network code for the first stream, and that is not the master's silence.
      silence.set(greeting.getStream() == 1 ? -2 * GREETING : 0);
    }

    void converse(ManagedChannel channel) throws InterruptedException {
      ledger.disconnect();
      ClientCall<FromWorker, ToWorker> call =
          channel.newCall(
              GatewayGrpc.getOpenMethod(),
              CallOptions.DEFAULT.withStreamTracerFactory(new Arrivals(() -> silence.set(0))));
      call.start(this, new Metadata());
      call.request(Integer.MAX_VALUE);
      synchronized (ledger) {
        current = this;
        if (isClosing()) {
          close();
        }
      }
      List<WorkerMessage> messages =
          new ArrayList<>(List.of(WorkerMessage.newBuilder().setHello(greeting).build()));
      while (awaitNews(call, messages)) {
        call.sendMessage(FromWorker.newBuilder().addAllMessages(messages).build());
        messages.clear();
      }
      if (status == null) {
        call.sendMessage(
            FromWorker.newBuilder()
                .addMessages(WorkerMessage.newBuilder().setGoodbye(Goodbye.getDefaultInstance()))
                .build());
        call.halfClose();
        synchronized (ledger) {
          while (status == null) {
            ledger.wait();
          }
        }
      }
    }

    /** Returns false when the stream has ended, or it is time for the goodbye. */
    private boolean awaitNews(ClientCall<FromWorker, ToWorker> call, List<WorkerMessage> messages)
        throws InterruptedException {
      synchronized (ledger) {
        while (status == null && !isClosing()) {
          if (ledger.hasNews() && call.isReady()) {
            ledger.take(messages);
            return true;
          }
          ledger.wait();
        }
        return false;
      }
    }

    void end(Status why) {
      synchronized (ledger) {
        if (status == null) {
          status = why;
          problem = Endpoint.describe(why);
          ledger.disconnect();
        }
      }
    }

    @Override
    public void onReady() {
      synchronized (ledger) {
        connected = true;
        ledger.notifyAll();
      }
    }

    @Override
    public void onMessage(ToWorker answer) {
      synchronized (ledger) {
        if (status == null) {
          heard = true;
          answer.getMessagesList().forEach(this::receive);
        }
      }
    }

    @Override
    public void onClose(Status why, Metadata trailers) {
      end(why.isOk() ? why.withDescription("the master ended the stream") : why);
    }

    private void receive(ServerMessage message) {
      switch (message.getKindCase()) {
        case WELCOME -> {
          welcomed = true;
          gateway = address;
          problem = "";
          welcome = message.getWelcome();
          complaints.clear();
          ledger.welcome();
          LOG.info(
              "worker {} serves the queue {} of the namespace {}, through {}",
              hello.getName(),
              hello.getQueue(),
              hello.getNamespace(),
              address);
        }
        case DRAIN -> drain.run();
        case WARNING -> LOG.warn("{}", message.getWarning());
        case DECLARATION_ERROR -> mistakes.add(catalog.explain(message.getDeclarationError()));
        default -> ledger.receive(message);
      }
    }
  }
}
