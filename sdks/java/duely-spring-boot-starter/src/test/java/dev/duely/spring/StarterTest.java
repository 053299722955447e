package dev.duely.spring;

import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import dev.duely.DeclarationException;
import dev.duely.DuelyClient;
import dev.duely.DuelyHandler;
import dev.duely.DuelyJob;
import dev.duely.JobContext;
import dev.duely.JobRegistry;
import dev.duely.test.DevServer;
import dev.duely.test.JobTester;
import java.io.IOException;
import java.math.BigDecimal;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.slf4j.LoggerFactory;
import org.slf4j.MDC;
import org.springframework.boot.actuate.health.HealthIndicator;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.diagnostics.FailureAnalysis;
import org.springframework.boot.diagnostics.FailureAnalyzer;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.ApplicationContext;
import org.springframework.core.io.support.SpringFactoriesLoader;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.SimpleTransactionStatus;

class StarterTest {
  private static final Duration PATIENCE = Duration.ofMinutes(2);

  private static DevServer server;

  private final ApplicationContextRunner application =
      new ApplicationContextRunner()
          .withConfiguration(AutoConfigurations.of(DuelyAutoConfiguration.class))
          .withPropertyValues(
              "spring.application.name=shop",
              "duely.server=" + server.address(),
              "duely.startup-timeout=2m");

  @BeforeAll
  static void start() {
    server = DevServer.start();
  }

  @AfterAll
  static void stop() {
    server.close();
  }

  private static String health(ApplicationContext context) {
    return context.getBean(HealthIndicator.class).health().toString();
  }

  record Payment(long orderId, BigDecimal amount) {}

  @EnableTransactionManagement
  static class Transactions implements PlatformTransactionManager {
    final List<String> ends = new CopyOnWriteArrayList<>();

    @Override
    public TransactionStatus getTransaction(TransactionDefinition definition) {
      return new SimpleTransactionStatus();
    }

    @Override
    public void commit(TransactionStatus status) {
      ends.add("commit");
    }

    @Override
    public void rollback(TransactionStatus status) {
      ends.add("rollback");
    }
  }

  static class Ledger {
    @Transactional
    @DuelyJob(
        name = "${job.name}",
        cron = "${job.cron}",
        zone = "PST",
        attempts = "${job.attempts:2}",
        backoff = "#{5 * 2}ms",
        secrets = "db.password")
    public Payment book(JobContext context, Payment payment) {
      LoggerFactory.getLogger(Ledger.class)
          .info("{} with {}", MDC.get("duely.run"), context.secret("db.password"));
      if (context.attemptNumber() == 1) {
        throw new IllegalStateException("deadlock");
      }
      return payment;
    }
  }

  @Test
  void aJobRunsThroughItsProxyWithPlaceholdersAndTheApplicationsMapper() {
    application
        .withUserConfiguration(Transactions.class, Ledger.class)
        .withBean(
            ObjectMapper.class,
            () -> new ObjectMapper().setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE))
        .withPropertyValues(
            "job.name=book",
            "job.cron=0 0 0 29 2 *",
            "duely.secret-names=db.password",
            "db.password=hunter2")
        .run(
            context -> {
              assertThat(health(context)).startsWith("UP");
              DuelyClient client = context.getBean(DuelyClient.class);
              String run =
                  client
                      .submit("book", new Payment(Long.MAX_VALUE, new BigDecimal("0.100")))
                      .runId();
              assertThat(client.await(run, PATIENCE).proto().getResult())
                  .isEqualTo("{\"order_id\":9223372036854775807,\"amount\":0.100}");
              assertThat(context.getBean(Transactions.class).ends)
                  .containsExactly("rollback", "commit");
              assertThat(client.logs(run))
                  .contains(run + " with ***", "IllegalStateException: deadlock");
            });
  }

  interface Report {
    @DuelyHandler
    String report();
  }

  static class ProxiedReport implements Report {
    @Override
    @Transactional
    public String report() {
      return "done";
    }
  }

  @Test
  void theTestKitCallsAnInterfacesMethodThroughItsProxy() {
    application
        .withUserConfiguration(Transactions.class, ProxiedReport.class)
        .withPropertyValues("duely.enabled=false")
        .run(
            context -> {
              assertThat(context)
                  .doesNotHaveBean(DuelyWorkerLifecycle.class)
                  .doesNotHaveBean(HealthIndicator.class)
                  .hasSingleBean(DuelyClient.class);
              assertThat(
                      JobTester.of(context.getBean(JobRegistry.class))
                          .job("report")
                          .start()
                          .result(String.class))
                  .isEqualTo("done");
              assertThat(context.getBean(Transactions.class).ends).containsExactly("commit");
            });
  }

  static class Slow implements AutoCloseable {
    final CountDownLatch started = new CountDownLatch(1);
    final CountDownLatch go = new CountDownLatch(1);
    volatile boolean closed;

    @DuelyJob
    boolean slow() throws InterruptedException {
      started.countDown();
      go.await();
      return closed;
    }

    @Override
    public void close() {
      closed = true;
    }
  }

  @Test
  void theWorkerDrainsBeforeTheBeansAreDestroyed() {
    application
        .withBean(Slow.class)
        .withPropertyValues("duely.drain-timeout=2m")
        .run(
            context -> {
              Slow slow = context.getBean(Slow.class);
              HealthIndicator indicator = context.getBean(HealthIndicator.class);
              String run = server.client().submit("slow", null).runId();
              assertThat(slow.started.await(2, TimeUnit.MINUTES)).isTrue();
              var closing = CompletableFuture.runAsync(context::close);
              while (!indicator.health().getStatus().getCode().equals("OUT_OF_SERVICE")) {
                Thread.sleep(10);
              }
              slow.go.countDown();
              closing.join();
              assertThat(server.client().run(run).result(Boolean.class)).isFalse();
              assertThat(slow.closed).isTrue();
            });
  }

  static class Configured {
    @DuelyJob(cron = "${job.cron}", timeout = "${job.timeout:1m}")
    void nightly() {}
  }

  static class Final {
    @Transactional
    public void other() {}

    @DuelyJob
    public final void sealed() {}
  }

  @Test
  void aBadDeclarationFailsTheStartAndNamesItsMethodAndField() {
    var configured = application.withBean(Configured.class);
    configured
        .withPropertyValues("job.cron=0 2 * * *")
        .run(
            context ->
                assertThat(context)
                    .getFailure()
                    .hasMessageContaining("Configured.nightly: cron: "));
    configured
        .withPropertyValues("job.cron=-", "job.timeout=soon")
        .run(
            context ->
                assertThat(context)
                    .getFailure()
                    .rootCause()
                    .hasMessageContaining("Configured.nightly: timeout: "));
    configured
        .withPropertyValues("job.cron=-", "spring.application.name=")
        .run(
            context ->
                assertThat(context)
                    .getFailure()
                    .rootCause()
                    .hasMessageContaining("spring.application.name"));
    application
        .withUserConfiguration(Transactions.class, Final.class)
        .run(
            context ->
                assertThat(context).getFailure().hasMessageContaining("Final.sealed: it is final"));
  }

  @Test
  void bootShowsABadDeclarationWithNoStackTrace() {
    var analyzers =
        SpringFactoriesLoader.forDefaultResourceLocation()
            .load(FailureAnalyzer.class, (type, name, needsTheContext) -> {});
    var failure = new IllegalStateException(new DeclarationException("Jobs.settle: cron: wrong"));
    assertThat(
            analyzers.stream().map(analyzer -> analyzer.analyze(failure)).filter(Objects::nonNull))
        .extracting(FailureAnalysis::getDescription)
        .containsExactly("Jobs.settle: cron: wrong");
  }

  @Test
  void withNoMasterTheApplicationStartsAndIsDown() throws IOException {
    String dead;
    try (var socket = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
      dead = "127.0.0.1:" + socket.getLocalPort();
    }
    application
        .withBean(Slow.class)
        .withPropertyValues("duely.server=" + dead)
        .run(context -> assertThat(health(context)).startsWith("DOWN").contains(dead));
    application
        .withPropertyValues("duely.server=" + dead)
        .run(context -> assertThat(health(context)).startsWith("UP"));
  }

  @Test
  void editorsGetTheSettingsWithTheirDescriptions() throws IOException {
    assertThat(
            Files.readString(Path.of("target/classes/META-INF/spring-configuration-metadata.json")))
        .contains(
            "duely.drain-timeout",
            "How many attempts run at once.",
            "management.health.duely.enabled");
  }
}
