package dev.duely.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.ByteString;
import dev.duely.DuelyException;
import dev.duely.PermanentFailureException;
import duely.worker.v1.GatewayGrpc;
import duely.worker.v1.Worker.ItemRange;
import duely.worker.v1.Worker.Items;
import duely.worker.v1.Worker.Lines;
import duely.worker.v1.Worker.ReadItemsRequest;
import duely.worker.v1.Worker.ReadOutcomesRequest;
import duely.worker.v1.Worker.ReadStepsRequest;
import duely.worker.v1.Worker.ReadValueRequest;
import duely.worker.v1.Worker.Start;
import duely.worker.v1.Worker.StepRecord;
import duely.worker.v1.Worker.ValuePiece;
import duely.worker.v1.Worker.WrittenValue;
import io.grpc.CallOptions;
import io.grpc.Context;
import io.grpc.ManagedChannel;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.StreamObserver;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** One attempt's reads and writes of what is too large for the stream. */
final class Transfers implements AutoCloseable {
  private static final int MAX_ERRORS = 10;
  private static final int PIECE = 1 << 20;
  private static final Set<Status.Code> PASSING =
      Set.of(
          Status.Code.UNAVAILABLE,
          Status.Code.UNKNOWN,
          Status.Code.CANCELLED,
          Status.Code.INTERNAL,
          Status.Code.DEADLINE_EXCEEDED);

  private final Start start;
  private final StepBook book;
  private final Supplier<ManagedChannel> channel;
  private final RecentItems recent;

  /** Ends the calls that a handler has not read to their end. */
  private final Context.CancellableContext scope = Context.ROOT.withCancellation();

  Transfers(Start start, StepBook book, Supplier<ManagedChannel> channel, RecentItems recent) {
    this.start = start;
    this.book = book;
    this.channel = channel;
    this.recent = recent;
  }

  List<String> items() {
    ItemRange range = start.getItems();
    List<String> items = RecentItems.select(range, recent.of(range.getList()));
    if (items.size() < range.getCount()) {
      List<Items> chunks =
          readAll(
              "the task's items",
              GatewayGrpc.getReadItemsMethod(),
              ReadItemsRequest.newBuilder().setToken(start.getToken()).setRange(range).build());
      chunks.forEach(chunk -> recent.add(range.getList(), chunk));
      items = RecentItems.select(range, chunks);
    }
    if (items.size() < range.getCount()) {
      throw new DuelyException(
          "the server gave " + items.size() + " of the task's " + range.getCount() + " items");
    }
    return items;
  }

  Stream<String> outcomes() {
    return new BufferedReader(new InputStreamReader(new OutcomeBytes(), UTF_8)).lines();
  }

  List<StepRecord> steps() {
    return readAll(
            "the task's steps",
            GatewayGrpc.getReadStepsMethod(),
            ReadStepsRequest.newBuilder().setToken(start.getToken()).build())
        .stream()
        .flatMap(page -> page.getStepsList().stream())
        .toList();
  }

  String readValue(String reference) {
    var request =
        ReadValueRequest.newBuilder().setToken(start.getToken()).setReference(reference).build();
    return ByteString.copyFrom(
            readAll("a large value", GatewayGrpc.getReadValueMethod(), request).stream()
                .map(Lines::getData)
                .toList())
        .toStringUtf8();
  }

  String writeValue(String json) {
    ByteString data = ByteString.copyFromUtf8(json);
    return retrying(
        "store a large value",
        () -> {
          var written = new Written();
          StreamObserver<ValuePiece> pieces =
              inScope(() -> GatewayGrpc.newStub(channel.get()).writeValue(written));
          for (int at = 0; at < data.size(); at += PIECE) {
            pieces.onNext(
                ValuePiece.newBuilder()
                    .setToken(at == 0 ? start.getToken() : "")
                    .setData(data.substring(at, Math.min(at + PIECE, data.size())))
                    .build());
          }
          pieces.onCompleted();
          return written.reference();
        });
  }

  @Override
  public void close() {
    scope.close();
  }

  private <Q, A> List<A> readAll(String what, MethodDescriptor<Q, A> method, Q request) {
    return retrying(
        "read " + what,
        () -> {
          List<A> answers = new ArrayList<>();
          open(method, request).forEachRemaining(answers::add);
          return answers;
        });
  }

  private <Q, A> Iterator<A> open(MethodDescriptor<Q, A> method, Q request) {
    return inScope(
        () ->
            ClientCalls.blockingServerStreamingCall(
                channel.get(), method, CallOptions.DEFAULT, request));
  }

  private <T> T inScope(Supplier<T> call) {
    Context outer = scope.attach();
    try {
      return call.get();
    } finally {
      scope.detach(outer);
    }
  }

  private <T> T retrying(String what, Supplier<T> call) {
    boolean interrupted = Thread.interrupted();
    try {
      for (int errors = 0; ; ) {
        try {
          return call.get();
        } catch (StatusRuntimeException e) {
          book.checkRunning();
          errors += PASSING.contains(e.getStatus().getCode()) ? 0 : 1;
          if (errors >= MAX_ERRORS) {
            throw new DuelyException("cannot " + what + ": " + Endpoint.describe(e.getStatus()));
          }
        }
        try {
          Thread.sleep(200);
        } catch (InterruptedException e) {
          interrupted = true;
        }
        book.checkRunning();
      }
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  /** The answer to a write. */
  private static final class Written implements StreamObserver<WrittenValue> {
    private final CompletableFuture<String> answer = new CompletableFuture<>();

    @Override
    public void onNext(WrittenValue value) {
      answer.complete(value.getReference());
    }

    @Override
    public void onError(Throwable error) {
      answer.completeExceptionally(error);
    }

    @Override
    public void onCompleted() {
      onError(Status.INTERNAL.withDescription("the master gave no reference").asRuntimeException());
    }

    String reference() {
      try {
        return answer.get();
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw Status.CANCELLED.asRuntimeException();
      } catch (ExecutionException e) {
        Status status = Status.fromThrowable(e);
        throw switch (status.getCode()) {
          case INVALID_ARGUMENT, FAILED_PRECONDITION ->
              new PermanentFailureException(Endpoint.describe(status));
          default -> status.asRuntimeException();
        };
      }
    }
  }

  /** Every call gives the same bytes, so after a failure this skips those that it has had. */
  private final class OutcomeBytes extends InputStream {
    private Iterator<Lines> call;
    private InputStream block = InputStream.nullInputStream();
    private long given;
    private long seen;

    @Override
    public int read() throws IOException {
      return fill() ? block.read() : -1;
    }

    @Override
    public int read(byte[] buffer, int offset, int length) throws IOException {
      return fill() ? block.read(buffer, offset, length) : -1;
    }

    private boolean fill() throws IOException {
      while (block.available() == 0) {
        book.checkRunning();
        Optional<ByteString> next = retrying("read the items' outcomes", this::nextBlock);
        if (next.isEmpty()) {
          return false;
        }
        ByteString data = next.get();
        block = data.substring((int) Math.min(given - seen, data.size())).newInput();
        seen += data.size();
        given = Math.max(given, seen);
      }
      return true;
    }

    private Optional<ByteString> nextBlock() {
      if (call == null) {
        seen = 0;
        call =
            open(
                GatewayGrpc.getReadOutcomesMethod(),
                ReadOutcomesRequest.newBuilder().setToken(start.getToken()).build());
      }
      try {
        return call.hasNext() ? Optional.of(call.next().getData()) : Optional.empty();
      } catch (StatusRuntimeException e) {
        call = null;
        throw e;
      }
    }
  }
}
