package dev.duely;

import static org.assertj.core.api.Assertions.assertThat;

import duely.v1.Api;
import duely.v1.JobOuterClass;
import duely.v1.RunOuterClass;
import duely.v1.SchedulerGrpc;
import io.grpc.Server;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.StreamObserver;
import java.io.IOException;
import java.net.InetSocketAddress;
import org.junit.jupiter.api.Test;

class CallTest {
  /** Its runs take a second, and each gives the name of the method that told of its end. */
  private static final class QuickMaster extends SchedulerGrpc.SchedulerImplBase {
    @Override
    public void submit(Api.SubmitRequest request, StreamObserver<Api.SubmitResponse> answer) {
      var stored = Api.Submitted.newBuilder().setId("r-1");
      if (request.getWait().getSeconds() >= 1) {
        stored.setRun(endedIn("Submit"));
      }
      answer.onNext(Api.SubmitResponse.newBuilder().addRuns(stored).build());
      answer.onCompleted();
    }

    @Override
    public void getRun(Api.GetRunRequest request, StreamObserver<RunOuterClass.Run> answer) {
      answer.onNext(endedIn("GetRun"));
      answer.onCompleted();
    }

    private static RunOuterClass.Run endedIn(String method) {
      return RunOuterClass.Run.newBuilder()
          .setId("r-1")
          .setState(JobOuterClass.RunState.RUN_STATE_SUCCEEDED)
          .setResult('"' + method + '"')
          .build();
    }
  }

  @Test
  void aCallWaitsLongInItsSubmissionOnlyWithAKey() throws IOException {
    Server server =
        NettyServerBuilder.forAddress(new InetSocketAddress("127.0.0.1", 0))
            .addService(new QuickMaster())
            .build()
            .start();
    var settings = new DuelySettings().server("127.0.0.1:" + server.getPort());
    try (var client = new DuelyClient(settings)) {
      NewRun run = NewRun.of("quick", 1);
      assertThat(client.call(run, String.class, null)).isEqualTo("GetRun");
      assertThat(client.call(run.key("k"), String.class, null)).isEqualTo("Submit");
    } finally {
      server.shutdownNow();
    }
  }
}
