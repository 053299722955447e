package dev.duely.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.duely.Accepted;
import dev.duely.Approval;
import dev.duely.CancelOutcome;
import dev.duely.DeclarationException;
import dev.duely.DuelyClient;
import dev.duely.DuelyJob;
import dev.duely.DuelySettings;
import dev.duely.DuelyWorker;
import dev.duely.Emitted;
import dev.duely.EventOutcome;
import dev.duely.JobContext;
import dev.duely.JobDefinition;
import dev.duely.JobRegistry;
import dev.duely.Need;
import dev.duely.NewEvent;
import dev.duely.NewRun;
import dev.duely.RefusedException;
import dev.duely.Run;
import dev.duely.RunFailedException;
import dev.duely.RunFilter;
import dev.duely.RunState;
import dev.duely.RunStep;
import dev.duely.RunTimeoutException;
import dev.duely.Signal;
import dev.duely.Trigger;
import dev.duely.TypeRef;
import dev.duely.UncertainException;
import dev.duely.UnreachableException;
import dev.duely.internal.Time;
import io.grpc.Status;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ClientTest {
  private static final Duration PATIENCE = Duration.ofMinutes(2);
  private static final AtomicInteger SHIPPED = new AtomicInteger();

  private static DevServer server;
  private static DuelyClient client;

  @DuelyJob
  Object echo(JobContext context, Object input) {
    context.log("echoing");
    return input;
  }

  @DuelyJob
  void fail() {
    throw new IllegalStateException("no stock");
  }

  @DuelyJob
  String flow(JobContext context) {
    String note = context.waitFor("go", String.class);
    context.approval("ok", Approval.of("Ship it"));
    return note.length() + " " + context.step("ship", Integer.class, SHIPPED::incrementAndGet);
  }

  @DuelyJob
  void pack() {}

  @DuelyJob(
      trigger =
          @Trigger(event = "order.paid", condition = "event.cents > 0", params = "order=event.id"),
      needs = @Need(job = "pack", same = "{order}"),
      concurrency = "1",
      concurrencyKey = "{order}")
  String ship(JobContext context, Map<String, Object> order) {
    return context.param("order") + " " + order.get("cents");
  }

  @DuelyJob(trigger = @Trigger(event = "note", batch = @Trigger.Batch(size = "2", maxWait = "1h")))
  String digest(List<String> notes) {
    return String.join(" ", notes);
  }

  @BeforeAll
  static void start() throws InterruptedException {
    server = DevServer.start();
    client = server.client();
    server.startWorker(
        new JobRegistry("test")
            .register(new ClientTest())
            .declare(
                JobDefinition.named("pipeline")
                    .set("timeout", PATIENCE)
                    .set(
                        "steps",
                        List.of(Map.of("name", "only", "run", Map.of("handler", "echo"))))));
  }

  @AfterAll
  static void stop() {
    server.close();
  }

  private static void awaitApproval(String run) throws InterruptedException {
    long end = Time.after(PATIENCE);
    while (client.steps(run).stream().noneMatch(step -> step.kind() == RunStep.Kind.APPROVAL)) {
      assertThat(Time.now()).as("the time of the wait for an approval").isLessThan(end);
      Thread.sleep(20);
    }
  }

  private static String deadAddress() throws IOException {
    try (var socket = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
      return "127.0.0.1:" + socket.getLocalPort();
    }
  }

  @Test
  void aCallGivesTheResultAndAKeyGivesTheSameRun() {
    NewRun run = NewRun.of("echo", List.of(Long.MIN_VALUE)).key("once");
    assertThat(client.call(run, new TypeRef<List<Long>>() {}, PATIENCE))
        .containsExactly(Long.MIN_VALUE);
    Accepted again = client.submit(run);
    assertThat(again.duplicate()).isTrue();
    assertThat(client.logs(again.runId())).isEqualTo("echoing\n");
    assertThat(client.await(client.submit("pipeline", null).runId(), PATIENCE).state())
        .isEqualTo(RunState.SUCCEEDED);
  }

  @Test
  void aValueMayBeLargerThanGrpcAllowsByDefault() {
    String large = "x".repeat(6 << 20);
    assertThat(client.call(NewRun.of("echo", large), String.class, PATIENCE).equals(large))
        .isTrue();
  }

  @Test
  void errorsSayWhatHappened() {
    String failed = client.submit("fail", null).runId();
    assertThatThrownBy(() -> client.result(failed, Object.class, PATIENCE))
        .isInstanceOf(RunFailedException.class)
        .hasMessageContaining("no stock");
    client.retry(failed);
    assertThat(client.await(failed, PATIENCE).attemptCount()).isEqualTo(2);
    assertThatThrownBy(() -> client.submit("nothing", null))
        .isInstanceOfSatisfying(
            RefusedException.class, e -> assertThat(e.code()).isEqualTo(Status.Code.NOT_FOUND));
  }

  @Test
  void aLaterRunCanBeCancelled() {
    List<Accepted> runs =
        client.submitAll(
            List.of(
                NewRun.of("echo").delay(Duration.ofDays(1)),
                NewRun.of("echo").at(Instant.now().plusSeconds(3600)).key("later")));
    assertThatThrownBy(() -> client.await(runs.get(0).runId(), Duration.ofMillis(10)))
        .isInstanceOf(RunTimeoutException.class);
    client.cancel(runs.get(0).runId());
    assertThat(client.cancelByKey("echo", "later")).isEqualTo(CancelOutcome.CANCELLED);
    assertThat(runs)
        .allMatch(run -> client.await(run.runId(), PATIENCE).state() == RunState.CANCELLED);
  }

  @Test
  void aRunIsSignalledApprovedAndRetriedFromAStep() throws InterruptedException {
    String run = client.submit(NewRun.of("flow").key("k")).runId();
    Signal signal = Signal.of("go", "y".repeat(100_000)).id("event-1");
    assertThat(client.signalByKey("flow", "k", signal)).isEqualTo(new Accepted(run, false));
    assertThat(client.signal(run, signal).duplicate()).isTrue();
    awaitApproval(run);
    client.approve(run, "ok", "fine");
    assertThat(client.result(run, String.class, PATIENCE)).isEqualTo("100000 1");
    assertThat(client.steps(run)).extracting(RunStep::name).containsExactly("go", "ok", "ship");
    assertThat(client.steps(run).get(0).result(String.class)).hasSize(100_000);
    client.retryFrom(run, "ship");
    assertThat(client.result(run, String.class, PATIENCE)).isEqualTo("100000 2");
  }

  @Test
  void aRejectionFailsTheRun() throws InterruptedException {
    String run = client.submit("flow", null).runId();
    client.signal(run, Signal.of("go", ""));
    awaitApproval(run);
    assertThat(client.reject(run, "", "too dear").state()).isEqualTo(RunStep.State.REJECTED);
    assertThat(client.await(run, PATIENCE).error()).get().asString().contains("too dear");
  }

  @Test
  void aDeadMasterIsPassedOverAndAWrongAddressIsNamed() throws IOException {
    String dead = deadAddress();
    try (var both = new DuelyClient(new DuelySettings().server(dead + "," + server.address()));
        var wrong = new DuelyClient(new DuelySettings().server(dead).patience(Duration.ZERO))) {
      assertThat(both.call(NewRun.of("echo", 1), Integer.class, PATIENCE)).isEqualTo(1);
      assertThatThrownBy(() -> wrong.submit("echo", 1))
          .isInstanceOf(UnreachableException.class)
          .hasMessageContaining(dead);
    }
  }

  @Test
  void aSubmissionWhoseAnswerIsLostIsRepeatedOnlyWithAKey() throws IOException {
    try (var proxy = new AnswerDropper(server.address(), "lost");
        var direct =
            new DuelyClient(new DuelySettings().server(proxy.address() + "," + server.address()));
        var keyed =
            new DuelyClient(new DuelySettings().server(proxy.address() + "," + server.address()))) {
      assertThatThrownBy(() -> direct.submit("echo", "lost"))
          .isInstanceOf(UncertainException.class);
      assertThat(keyed.call(NewRun.of("echo", "lost").key("safe"), String.class, PATIENCE))
          .isEqualTo("lost");
    }
  }

  @Test
  void anEventStartsTheJobsThatItTriggersOnce() {
    NewEvent paid = NewEvent.of("order.paid", Map.of("id", "A", "cents", 5)).id("pay-1");
    Emitted first = client.emit(paid);
    String run = first.runIds().get(0);
    assertThat(client.run(run).state()).isEqualTo(RunState.QUEUED);
    client.submit(NewRun.of("pack").params(Map.of("order", "A")));
    assertThat(client.result(run, String.class, PATIENCE)).isEqualTo("A 5");
    assertThat(client.emit(paid)).isEqualTo(new Emitted(first.eventId(), true, List.of()));
    assertThat(client.emit("order.paid", Map.of("id", "B", "cents", 0)).outcomes())
        .extracting(EventOutcome::effect)
        .containsExactly(EventOutcome.Effect.FILTERED);
  }

  @Test
  void anEventWhoseAnswerIsLostIsRepeatedOnlyWithAnId() throws IOException {
    try (var proxy = new AnswerDropper(server.address(), "lost");
        var plain =
            new DuelyClient(new DuelySettings().server(proxy.address() + "," + server.address()));
        var withId =
            new DuelyClient(new DuelySettings().server(proxy.address() + "," + server.address()))) {
      assertThatThrownBy(() -> plain.emit("note", "lost")).isInstanceOf(UncertainException.class);
      withId.emit(NewEvent.of("note", "lost").id("1"));
      String run = client.emit("note", "found").runIds().get(0);
      assertThat(client.result(run, String.class, PATIENCE)).isEqualTo("lost found");
    }
  }

  @Test
  void runsAreFoundByTagKeyAndParameter() {
    Map<String, String> tags = Map.of("team", "7");
    Map<String, String> params = Map.of("day", "mon");
    NewRun large = NewRun.of("echo", "x".repeat(100_000)).tags(tags).priority(0).key("tagged");
    String done = client.submit(large).runId();
    String later =
        client
            .submit(NewRun.of("pack").tags(tags).params(params).delay(Duration.ofHours(1)))
            .runId();
    Run ended = client.await(done, PATIENCE);
    assertThat(ended.tags()).isEqualTo(tags);
    assertThat(ended.proto().hasPriority()).isTrue();

    RunFilter tagged = RunFilter.all().tags(tags);
    assertThat(client.runs(tagged, 9)).extracting(Run::id).containsExactly(later, done);
    assertThat(client.runs(tagged, 1)).extracting(Run::id).containsExactly(later);
    assertThat(client.runs(tagged.states(List.of(RunState.SUCCEEDED)), 9))
        .extracting(Run::id)
        .containsExactly(done);
    assertThat(client.runs(RunFilter.all().params(params), 9))
        .extracting(Run::id)
        .containsExactly(later);
    Run listed = client.runs(RunFilter.all().job("echo").key("tagged"), 9).get(0);
    assertThatThrownBy(() -> listed.result(String.class)).hasMessageContaining("leaves out");
  }

  @Test
  void aMistakeThatOnlyTheServerSeesNamesItsMethod() {
    var jobs =
        new JobRegistry("other")
            .register(
                new Object() {
                  @DuelyJob(timeout = "soon")
                  void settle() {}
                });
    assertThatThrownBy(() -> server.startWorker(jobs))
        .isInstanceOf(DeclarationException.class)
        .hasMessageContaining(".settle: timeout: ");
  }

  @Test
  void aSecretThatAppearsInTheDirectoryIsOffered(@TempDir Path directory) throws Exception {
    var jobs =
        new JobRegistry("vault")
            .register(
                new Object() {
                  @DuelyJob(secrets = "KEY")
                  int peek(JobContext context) {
                    return context.secret("KEY").length();
                  }
                });
    try (var worker =
        new DuelyWorker(jobs, server.settings().queue("vault").secretsDir(directory))) {
      assertThat(worker.start().awaitReady(PATIENCE)).isTrue();
      Files.move(
          Files.writeString(directory.resolve(".new"), "hunter2\n"), directory.resolve("KEY"));
      assertThat(client.call(NewRun.of("peek"), Integer.class, PATIENCE)).isEqualTo(7);
    }
  }
}
