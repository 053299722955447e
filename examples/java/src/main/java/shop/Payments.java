package shop;

import java.math.BigDecimal;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.stereotype.Component;

/** Stands in for a payment provider, which acts once for each idempotency key. */
@Component
class Payments {
  private static final Logger LOG = LoggerFactory.getLogger(Payments.class);

  private final Map<String, BigDecimal> movements = new ConcurrentHashMap<>();

  void move(String idempotencyKey, BigDecimal amount) {
    LOG.info("moving {}", amount);
    movements.putIfAbsent(idempotencyKey, amount);
  }

  BigDecimal balance() {
    return movements.values().stream().reduce(BigDecimal.ZERO, BigDecimal::add);
  }
}
