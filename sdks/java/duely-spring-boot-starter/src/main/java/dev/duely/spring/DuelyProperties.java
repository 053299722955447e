package dev.duely.spring;

import dev.duely.DuelySettings;
import dev.duely.SettingsException;
import dev.duely.internal.Variables;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.core.env.Environment;

/** The settings under {@code duely} in {@code application.yml}. */
@ConfigurationProperties("duely")
public class DuelyProperties {
  /** Addresses of the masters. Any one will do. */
  private List<String> server = new ArrayList<>(List.of("127.0.0.1:7420"));

  /** Secret of a token, for a cluster that asks for one. */
  private String token = "";

  /** Namespace of the jobs and the runs. */
  private String namespace = "default";

  /** File with the token, which is read again for each call. It goes before the token. */
  private Path tokenFile;

  /** PEM file with the certificates to trust. It turns TLS on. */
  private Path tlsCa;

  /** Name in the masters' certificates, if it is not their address. */
  private String tlsName = "";

  /** How long the client waits out a failover. */
  private Duration patience = Duration.ofSeconds(30);

  /** Whether to run the worker. The client is there either way. */
  private boolean enabled = true;

  /** Owner of the declared jobs. The default is spring.application.name. */
  private String application;

  /** Whether to replace jobs that belong to a file or to another application. */
  private boolean takeOver;

  /** Queue that the worker serves. */
  private String queue = "default";

  /** Name of the worker. The default is the host's name and the process id. */
  private String name = "";

  /** How many attempts run at once. */
  private int slots = 64;

  /** How many of the slots are kept for the fast lane. */
  private int fastSlots;

  /** Caps on how many attempts of some handlers run at once, such as encode=2,resize=8. */
  private String handlerSlots = "";

  /** Labels that a job's placement can ask for. */
  private Map<String, String> labels = new LinkedHashMap<>();

  /** Names of the properties or variables that the worker offers as secrets. */
  private List<String> secretNames = new ArrayList<>();

  /** Directory with a file for each secret. */
  private Path secretsDir;

  /** How long a shutdown lets attempts run before it interrupts them. */
  private Duration drainTimeout = Duration.ofSeconds(20);

  /** How long a stopped handler has before it is interrupted again. */
  private Duration killGrace = Duration.ofSeconds(3);

  /** How long the start waits for a master that it has reached to accept the jobs. */
  private Duration startupTimeout = Duration.ofSeconds(20);

  /** HOST:PORT at which to serve /healthz and /readyz, in an application with no Actuator. */
  private String listen = "";

  /** Whether to copy what handlers log through Logback into their attempts' logs. */
  private boolean captureLogs = true;

  DuelySettings toSettings(Environment environment) {
    // Spring binds the other variables itself. These two have no property of the same name.
    Map<String, String> variables = new HashMap<>(System.getenv());
    variables
        .keySet()
        .removeIf(
            key ->
                key.startsWith("DUELY_") && !Set.of("DUELY_LABEL", "DUELY_SECRET").contains(key));
    DuelySettings settings =
        Variables.read(variables)
            .server(String.join(",", server))
            .token(token)
            .tokenFile(tokenFile)
            .namespace(namespace)
            .tlsCa(tlsCa)
            .tlsName(tlsName)
            .patience(patience)
            .queue(queue)
            .name(name)
            .slots(slots)
            .fastSlots(fastSlots)
            .handlerSlots(handlerSlots)
            .secretsDir(secretsDir)
            .drainTimeout(drainTimeout)
            .killGrace(killGrace)
            .listen(listen);
    labels.forEach(settings::label);
    for (String secret : secretNames) {
      if (!environment.containsProperty(secret)) {
        throw new SettingsException(
            "duely.secret-names: there is no property or variable "
                + secret.replaceFirst("=.*", ""));
      }
      settings.secret(secret, environment.getProperty(secret));
    }
    return settings;
  }

  public List<String> getServer() {
    return server;
  }

  public void setServer(List<String> server) {
    this.server = server;
  }

  public String getToken() {
    return token;
  }

  public void setToken(String token) {
    this.token = token;
  }

  public String getNamespace() {
    return namespace;
  }

  public void setNamespace(String namespace) {
    this.namespace = namespace;
  }

  public Path getTokenFile() {
    return tokenFile;
  }

  public void setTokenFile(Path tokenFile) {
    this.tokenFile = tokenFile;
  }

  public Path getTlsCa() {
    return tlsCa;
  }

  public void setTlsCa(Path tlsCa) {
    this.tlsCa = tlsCa;
  }

  public String getTlsName() {
    return tlsName;
  }

  public void setTlsName(String tlsName) {
    this.tlsName = tlsName;
  }

  public Duration getPatience() {
    return patience;
  }

  public void setPatience(Duration patience) {
    this.patience = patience;
  }

  public boolean isEnabled() {
    return enabled;
  }

  public void setEnabled(boolean enabled) {
    this.enabled = enabled;
  }

  public String getApplication() {
    return application;
  }

  public void setApplication(String application) {
    this.application = application;
  }

  public boolean isTakeOver() {
    return takeOver;
  }

  public void setTakeOver(boolean takeOver) {
    this.takeOver = takeOver;
  }

  public String getQueue() {
    return queue;
  }

  public void setQueue(String queue) {
    this.queue = queue;
  }

  public String getName() {
    return name;
  }

  public void setName(String name) {
    this.name = name;
  }

  public int getSlots() {
    return slots;
  }

  public void setSlots(int slots) {
    this.slots = slots;
  }

  public int getFastSlots() {
    return fastSlots;
  }

  public void setFastSlots(int fastSlots) {
    this.fastSlots = fastSlots;
  }

  public String getHandlerSlots() {
    return handlerSlots;
  }

  public void setHandlerSlots(String handlerSlots) {
    this.handlerSlots = handlerSlots;
  }

  public Map<String, String> getLabels() {
    return labels;
  }

  public void setLabels(Map<String, String> labels) {
    this.labels = labels;
  }

  public List<String> getSecretNames() {
    return secretNames;
  }

  public void setSecretNames(List<String> secretNames) {
    this.secretNames = secretNames;
  }

  public Path getSecretsDir() {
    return secretsDir;
  }

  public void setSecretsDir(Path secretsDir) {
    this.secretsDir = secretsDir;
  }

  public Duration getDrainTimeout() {
    return drainTimeout;
  }

  public void setDrainTimeout(Duration drainTimeout) {
    this.drainTimeout = drainTimeout;
  }

  public Duration getKillGrace() {
    return killGrace;
  }

  public void setKillGrace(Duration killGrace) {
    this.killGrace = killGrace;
  }

  public Duration getStartupTimeout() {
    return startupTimeout;
  }

  public void setStartupTimeout(Duration startupTimeout) {
    this.startupTimeout = startupTimeout;
  }

  public String getListen() {
    return listen;
  }

  public void setListen(String listen) {
    this.listen = listen;
  }

  public boolean isCaptureLogs() {
    return captureLogs;
  }

  public void setCaptureLogs(boolean captureLogs) {
    this.captureLogs = captureLogs;
  }
}
