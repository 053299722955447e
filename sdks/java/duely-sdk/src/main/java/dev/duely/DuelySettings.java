package dev.duely;

import dev.duely.internal.Arguments;
import dev.duely.internal.Variables;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;

/** The settings of a worker or a client, which each reads when it is made. */
public final class DuelySettings {
  private String server = "127.0.0.1:7420";
  private String token = "";
  private Path tokenFile;
  private String namespace = "default";
  private Path tlsCa;
  private String tlsName = "";
  private Duration patience = Duration.ofSeconds(30);
  private String queue = "default";
  private String name = "";
  private int slots = 64;
  private int fastSlots;
  private String handlerSlots = "";
  private final Map<String, String> labels = new TreeMap<>();
  private final Map<String, String> secrets = new TreeMap<>();
  private Path secretsDir;
  private Duration drainTimeout = Duration.ofSeconds(20);
  private Duration killGrace = Duration.ofSeconds(3);
  private String listen = "";

  /** The defaults. */
  public DuelySettings() {}

  /** The defaults, with the {@code DUELY_} variables over them. */
  public static DuelySettings fromEnvironment() {
    return Variables.read(System.getenv());
  }

  /** One master's address, or several with commas between them. */
  public DuelySettings server(String value) {
    server = value;
    return this;
  }

  public String server() {
    return server;
  }

  public DuelySettings token(String value) {
    token = value;
    tokenFile = null;
    return this;
  }

  public String token() {
    return token;
  }

  /** A file with the token, read again for each call. Of this and a token, the last set counts. */
  public DuelySettings tokenFile(Path value) {
    tokenFile = value;
    return this;
  }

  public Optional<Path> tokenFile() {
    return Optional.ofNullable(tokenFile);
  }

  public DuelySettings namespace(String value) {
    namespace = value;
    return this;
  }

  public String namespace() {
    return namespace;
  }

  /** Turns TLS on, and trusts the certificates in this PEM file. */
  public DuelySettings tlsCa(Path value) {
    tlsCa = value;
    return this;
  }

  public Optional<Path> tlsCa() {
    return Optional.ofNullable(tlsCa);
  }

  /** The name in the masters' certificates, if it is not their address. */
  public DuelySettings tlsName(String value) {
    tlsName = value;
    return this;
  }

  public String tlsName() {
    return tlsName;
  }

  /** How long a client waits out a failover. */
  public DuelySettings patience(Duration value) {
    patience = Arguments.notNegative("patience", value);
    return this;
  }

  public Duration patience() {
    return patience;
  }

  public DuelySettings queue(String value) {
    queue = value;
    return this;
  }

  public String queue() {
    return queue;
  }

  /** The worker's name. If it is empty, it is the host's name and the process id. */
  public DuelySettings name(String value) {
    name = value;
    return this;
  }

  public String name() {
    return name;
  }

  /** How many attempts run at once. */
  public DuelySettings slots(int value) {
    slots = value;
    return this;
  }

  public int slots() {
    return slots;
  }

  /** How many of the slots are kept for the fast lane. */
  public DuelySettings fastSlots(int value) {
    fastSlots = value;
    return this;
  }

  public int fastSlots() {
    return fastSlots;
  }

  /** Caps how many attempts of some handlers run at once, as in {@code encode=2,resize=8}. */
  public DuelySettings handlerSlots(String value) {
    handlerSlots = value;
    return this;
  }

  public String handlerSlots() {
    return handlerSlots;
  }

  /** Adds a label that a job's {@code placement} can ask for. */
  public DuelySettings label(String key, String value) {
    labels.put(key, value);
    return this;
  }

  public Map<String, String> labels() {
    return Map.copyOf(labels);
  }

  /** Offers a secret to the jobs that list its name. */
  public DuelySettings secret(String key, String value) {
    secrets.put(key, value);
    return this;
  }

  public Map<String, String> secrets() {
    return Map.copyOf(secrets);
  }

  /** Offers each file in this directory as a secret. */
  public DuelySettings secretsDir(Path value) {
    secretsDir = value;
    return this;
  }

  public Optional<Path> secretsDir() {
    return Optional.ofNullable(secretsDir);
  }

  /** How long a drain lets attempts run before it interrupts them. */
  public DuelySettings drainTimeout(Duration value) {
    drainTimeout = Arguments.notNegative("drainTimeout", value);
    return this;
  }

  public Duration drainTimeout() {
    return drainTimeout;
  }

  /** How long a stopped handler has before it is interrupted again, and 2 s later left behind. */
  public DuelySettings killGrace(Duration value) {
    killGrace = Arguments.notNegative("killGrace", value);
    return this;
  }

  public Duration killGrace() {
    return killGrace;
  }

  /** Serves {@code /healthz} and {@code /readyz} at this {@code HOST:PORT}. */
  public DuelySettings listen(String value) {
    listen = value;
    return this;
  }

  public String listen() {
    return listen;
  }
}
