package plain;

import static org.junit.jupiter.api.Assertions.assertEquals;

import dev.duely.DuelyJob;
import dev.duely.JobContext;
import dev.duely.JobRegistry;
import dev.duely.NewRun;
import dev.duely.test.DevServer;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.LocalDate;
import org.junit.jupiter.api.Test;

class InstalledTest {
  record Invoice(long id, BigDecimal amount, LocalDate day) {}

  @DuelyJob(attempts = "3")
  Invoice keep(JobContext context, Invoice invoice) {
    return context.step("keep", Invoice.class, () -> invoice);
  }

  @Test
  void aJobRunsWithNoSpringAndNoLoggingBackEnd() throws InterruptedException {
    var invoice = new Invoice(Long.MAX_VALUE, new BigDecimal("0.10"), LocalDate.of(2030, 1, 31));
    try (DevServer server = DevServer.start()) {
      server.startWorker(new JobRegistry("plain").register(this));
      assertEquals(
          invoice,
          server.client().call(NewRun.of("keep", invoice), Invoice.class, Duration.ofMinutes(2)));
    }
  }
}
