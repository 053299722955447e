package dev.duely.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.duely.Approval;
import dev.duely.ApprovalRejectedException;
import dev.duely.Approver;
import dev.duely.AttemptStoppedError;
import dev.duely.Branch;
import dev.duely.ChildJob;
import dev.duely.ChildRun;
import dev.duely.DuelyJob;
import dev.duely.DuelyReduce;
import dev.duely.DuelySplit;
import dev.duely.ItemOutcome;
import dev.duely.JobContext;
import dev.duely.JobHandler;
import dev.duely.JobRegistry;
import dev.duely.LockTimeoutException;
import dev.duely.Mode;
import dev.duely.PermanentFailureException;
import dev.duely.RetryPolicy;
import dev.duely.RunCancelledException;
import dev.duely.RunState;
import dev.duely.StepFailedException;
import dev.duely.Waits;
import dev.duely.Winner;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.slf4j.MDC;

class JobTesterTest {
  private static final Duration DAY = Duration.ofDays(1);

  private final AtomicInteger calls = new AtomicInteger();

  private static JobTester tester(JobHandler<Object> handler) {
    return JobTester.of(new JobRegistry("test").handler("job", Object.class, handler));
  }

  private static TestRun start(JobHandler<Object> handler) {
    return tester(handler).job("job").start();
  }

  @Test
  void timeMovesOnlyWhenTheTestSaysSo() {
    JobTester tester =
        tester(
            (context, input) -> {
              context.sleep("nap", DAY);
              context.sleep("nap", DAY);
              return "awake";
            });
    TestRun run = tester.job("job").start();
    tester.advance(DAY.plusHours(23));
    assertThat(run.waitingFor()).containsExactly("nap#2");
    assertThat(run.result(String.class)).isEqualTo("awake");
  }

  @Test
  void noCatchSwallowsASuspension() {
    TestRun run =
        start(
            (context, input) -> {
              try {
                context.sleep("nap", DAY);
              } catch (Exception e) {
                throw new AssertionError("an Exception is not what suspends", e);
              } catch (Throwable e) {
                assertThatThrownBy(() -> context.step("early", calls::incrementAndGet))
                    .isInstanceOf(AttemptStoppedError.class);
                return "swallowed";
              }
              return "slept";
            });
    assertThat(run.state()).isEqualTo(RunState.WAITING);
    assertThat(run.result(String.class)).isEqualTo("slept");
    assertThat(calls).hasValue(0);
  }

  @Test
  void replaysShowASideEffectOutsideAStep() {
    var inside = new AtomicInteger();
    tester(
            (context, input) -> {
              calls.incrementAndGet();
              context.step("a", inside::incrementAndGet);
              context.step("b", inside::incrementAndGet);
              return null;
            })
        .replayAfterEveryStep()
        .job("job")
        .start();
    assertThat(inside).hasValue(2);
    assertThat(calls).hasValue(3);
  }

  @Test
  void replaysShowAHandlerThatIsNotDeterministic() {
    JobTester tester =
        tester(
            (context, input) ->
                context.step("step-" + calls.incrementAndGet(), Integer.class, () -> 1));
    assertThatThrownBy(tester.replayAfterEveryStep().job("job")::start)
        .hasMessageContainingAll("not deterministic", "step-1");
  }

  @Test
  void aStepIsRetriedAndThenThrows() {
    TestRun run =
        start(
            (context, input) ->
                context.step(
                    "flaky",
                    Object.class,
                    RetryPolicy.attempts(3).backoff(DAY),
                    () -> {
                      throw new IOException("try " + calls.incrementAndGet());
                    }));
    assertThat(calls).hasValue(1);
    assertThatThrownBy(() -> run.result(Object.class))
        .isInstanceOf(StepFailedException.class)
        .hasMessageContaining("try 3");
  }

  @Test
  void anApprovalNeedsDifferentPeopleAndOneRejectionIsFinal() {
    JobTester tester =
        tester((context, input) -> context.approval("ok", Approval.of("Pay").count(2)));
    TestRun run = tester.job("job").start().approve("ok", "ann", "").approve("ok", "ann", "");
    assertThatThrownBy(run::finish).hasMessageContaining("waits for [ok]");
    assertThat(run.approve("ok", "bo", "fine").result(Approver[].class))
        .containsExactly(new Approver("ann", ""), new Approver("bo", "fine"));
    assertThat(tester.job("job").start().reject("ok", "cy", "no").error())
        .containsInstanceOf(ApprovalRejectedException.class);
  }

  @Test
  void childrenAreFakedAndOneThatLosesIsCancelledWithItsParent() {
    TestRun run =
        tester(
                (context, input) -> {
                  List<Integer> doubled =
                      context.callMany("each", "double", List.of(1, 2, 3), Integer.class);
                  ChildRun<String> slow = context.start("slow", ChildJob.of("slow"), String.class);
                  Winner winner = context.first("race", Waits.child(slow).orSignal("go"));
                  return doubled + " " + winner.name() + " " + winner.value(String.class);
                })
            .replayAfterEveryStep()
            .fake("double", Integer.class, (context, number) -> number * 2)
            .fake("slow", Void.class, (context, input) -> context.waitFor("never", String.class))
            .job("job")
            .start();
    assertThat(run.signal("go", "now").result(String.class)).isEqualTo("[2, 4, 6] go now");
    assertThat(run.child("slow").state()).isEqualTo(RunState.CANCELLED);
  }

  @Test
  void eachBranchMeetsTheCancellationAndTheHandlerUndoes() {
    TestRun run =
        start(
            (context, input) -> {
              List<Branch<Integer>> branches =
                  Stream.of("a", "b")
                      .map(
                          name ->
                              context.fork(
                                  () -> {
                                    context.waitFor(name, Object.class);
                                    return context.step(
                                        "after-" + name, Integer.class, calls::incrementAndGet);
                                  }))
                      .toList();
              try {
                return branches.get(0).join() + branches.get(1).join();
              } catch (RunCancelledException e) {
                context.step("undo", () -> {});
                throw e;
              }
            });
    assertThat(run.waitingFor()).containsExactlyInAnyOrder("a", "b");
    assertThat(run.cancel().steps()).containsExactlyInAnyOrder("a", "b", "undo");
    assertThat(run.state()).isEqualTo(RunState.CANCELLED);
  }

  @Test
  void theErrorOfABranchThatIsNotJoinedIsNotLost() {
    TestRun run =
        start(
            (context, input) -> {
              context.fork(
                  () -> {
                    throw new IllegalStateException("unseen");
                  });
              return null;
            });
    assertThat(run.error()).get().hasToString("java.lang.IllegalStateException: unseen");
  }

  @Test
  void aWaitOnTheHandlersOwnExecutorSuspendsToo() {
    TestRun run =
        start(
            (context, input) ->
                CompletableFuture.supplyAsync(() -> context.waitFor("go", String.class)));
    assertThat(run.signal("go", "done").result(String.class)).isEqualTo("done");
  }

  @Test
  void anAttemptGetsWhatTheTestGivesAndShowsWhatItDid() {
    TestRun run =
        tester(
                (context, input) -> {
                  context.log(
                      context.param("day")
                          + " "
                          + context.secret("KEY")
                          + " "
                          + MDC.get("duely.run"));
                  context.setState(context.state(Integer.class).orElseThrow() + context.shard());
                  context.saveCheckpoint("half");
                  context.progress(0.5, "half");
                  context.lock("free").close();
                  return context.lock("busy", DAY);
                })
            .job("job")
            .param("day", "mon")
            .secret("KEY", "hunter2")
            .state(40)
            .shard(2, 4)
            .busyLock("busy")
            .start();
    assertThat(run.log()).startsWith("mon *** r-1\n");
    assertThat(run.savedState(Integer.class)).contains(42);
    assertThat(run.checkpoint(String.class)).contains("half");
    assertThat(run.progress()).containsExactly(0.5);
    assertThat(run.locks()).containsExactly("free");
    assertThat(run.error()).containsInstanceOf(LockTimeoutException.class);
    assertThat(MDC.get("duely.run")).isNull();
  }

  @Test
  void eachPhaseOfAMapRunsByItself() {
    JobTester tester =
        JobTester.of(
            new Object() {
              @DuelySplit("square")
              int[] split(Optional<Integer> count) {
                return IntStream.range(0, count.orElse(3)).toArray();
              }

              @DuelyJob(mode = Mode.MAP_REDUCE)
              int square(int item) {
                return item * item;
              }

              @DuelyReduce("square")
              int sum(JobContext context) {
                return context
                    .outcomes(Integer.class, Integer.class)
                    .filter(ItemOutcome::succeeded)
                    .mapToInt(ItemOutcome::result)
                    .sum();
              }
            });
    assertThat(tester.split("square").start().items(Integer.class)).containsExactly(0, 1, 2);
    assertThat(tester.job("square").input(3).start().result(Integer.class)).isEqualTo(9);
    assertThat(tester.job("square").start().error())
        .containsInstanceOf(PermanentFailureException.class);
    var outcomes =
        List.of(
            new ItemOutcome<>(2, RunState.SUCCEEDED, 4),
            new ItemOutcome<Integer, Integer>(3, RunState.FAILED, null));
    assertThat(tester.reduce("square", outcomes).start().result(Integer.class)).isEqualTo(4);
  }
}
