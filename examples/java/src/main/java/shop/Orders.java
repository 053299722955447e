package shop;

import dev.duely.ChildJob;
import dev.duely.DuelyJob;
import dev.duely.JobContext;
import dev.duely.Mode;
import dev.duely.RetryPolicy;
import dev.duely.RunCancelledException;
import dev.duely.StepTimeoutException;
import java.time.Duration;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.stereotype.Service;

@Service
class Orders {
  private static final Logger LOG = LoggerFactory.getLogger(Orders.class);

  record Receipt(Order order, String finalState) {}

  private final Payments payments;
  private final Duration packingTime;

  Orders(Payments payments, @Value("${shop.packing-time}") Duration packingTime) {
    this.payments = payments;
    this.packingTime = packingTime;
  }

  @DuelyJob
  Receipt order(JobContext context, Order order) {
    context.step(
        "charge", RetryPolicy.attempts(5), () -> payments.move(context.stepKey(), order.amount()));
    try {
      String parcel = context.waitFor("packed", String.class, packingTime);
      String invoice = context.call("invoice", ChildJob.of("invoice", order), String.class);
      return new Receipt(order, "sent in " + parcel + " with " + invoice);
    } catch (StepTimeoutException | RunCancelledException e) {
      context.step(
          "refund",
          RetryPolicy.attempts(5),
          () -> payments.move(context.stepKey(), order.amount().negate()));
      return new Receipt(order, "refunded");
    }
  }

  @DuelyJob(attempts = "3")
  String invoice(Order order) {
    return "invoice-" + order.id();
  }

  @DuelyJob(cron = "${shop.settle-cron}", zone = "Europe/Berlin", mode = Mode.SHARDED, shards = "4")
  void settle(JobContext context) {
    LOG.info("settling the accounts whose id is {} modulo {}", context.shard(), context.shards());
  }
}
