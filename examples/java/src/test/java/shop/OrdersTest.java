package shop;

import static org.assertj.core.api.Assertions.assertThat;

import dev.duely.RunState;
import dev.duely.test.JobTester;
import dev.duely.test.TestRun;
import java.math.BigDecimal;
import java.time.Duration;
import org.junit.jupiter.api.Test;

class OrdersTest {
  private final Payments payments = new Payments();
  private final JobTester tester =
      JobTester.of(new Orders(payments, Duration.ofDays(2))).replayAfterEveryStep();
  private final TestRun run =
      tester.job("order").input(new Order(42, new BigDecimal("19.90"))).start();

  @Test
  void anOrderThatIsPackedGetsAnInvoice() {
    tester.advance(Duration.ofHours(47));
    run.signal("packed", "parcel-7");
    assertThat(run.result(Orders.Receipt.class).finalState())
        .isEqualTo("sent in parcel-7 with invoice-42");
    assertThat(payments.balance()).isEqualTo("19.90");
  }

  @Test
  void anOrderThatIsNotPackedInTwoDaysIsRefunded() {
    tester.advance(Duration.ofDays(2));
    assertThat(run.steps()).containsExactly("charge", "packed", "refund");
    assertThat(payments.balance()).isZero();
  }

  @Test
  void anOrderThatIsCancelledIsRefunded() {
    assertThat(run.cancel().state()).isEqualTo(RunState.CANCELLED);
    assertThat(payments.balance()).isZero();
  }
}
