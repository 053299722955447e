package shop;

import dev.duely.DuelyClient;
import dev.duely.NewRun;
import dev.duely.Signal;
import java.time.Duration;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RestController;

@RestController
class OrderController {
  private final DuelyClient duely;

  OrderController(DuelyClient duely) {
    this.duely = duely;
  }

  @PostMapping("/orders")
  String place(@RequestBody Order order) {
    return duely.submit(NewRun.of("order", order).key("order-" + order.id())).runId();
  }

  /** The warehouse's webhook, which may come twice. */
  @PostMapping("/orders/{id}/packed/{parcel}")
  void packed(@PathVariable long id, @PathVariable String parcel) {
    duely.signalByKey("order", "order-" + id, Signal.of("packed", parcel).id(parcel));
  }

  @GetMapping("/runs/{id}")
  Orders.Receipt receipt(@PathVariable String id) {
    return duely.result(id, Orders.Receipt.class, Duration.ofMinutes(1));
  }
}
