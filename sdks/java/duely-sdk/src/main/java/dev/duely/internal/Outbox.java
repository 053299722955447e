package dev.duely.internal;

import duely.worker.v1.Worker.Report;
import duely.worker.v1.Worker.WorkerMessage;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** What a worker has to say, and the reports that it keeps until they are committed. */
final class Outbox {
  private static final long MAX_UNCOMMITTED_BYTES = 64 << 20;
  private static final int MESSAGE_BYTES = 1 << 20;

  private final Deque<WorkerMessage> ready = new ArrayDeque<>();
  private final Map<Long, WorkerMessage> reports = new LinkedHashMap<>();
  private long reportBytes;
  private long lastId;
  private boolean welcomed;

  long nextId() {
    return ++lastId;
  }

  boolean isWelcomed() {
    return welcomed;
  }

  boolean hasReady() {
    return !ready.isEmpty();
  }

  boolean isFull() {
    return reportBytes > MAX_UNCOMMITTED_BYTES;
  }

  int uncommitted() {
    return reports.size();
  }

  /** For what is lost with its stream. */
  void send(WorkerMessage.Builder message) {
    ready.add(message.build());
  }

  /** Returns the report's id. */
  long report(Report.Builder report) {
    WorkerMessage message = WorkerMessage.newBuilder().setReport(report.setId(nextId())).build();
    reports.put(report.getId(), message);
    reportBytes += message.getSerializedSize();
    if (welcomed) {
      ready.add(message);
    }
    return report.getId();
  }

  Optional<Report> forget(long id) {
    Optional<WorkerMessage> message = Optional.ofNullable(reports.remove(id));
    reportBytes -= message.map(WorkerMessage::getSerializedSize).orElse(0);
    return message.map(WorkerMessage::getReport);
  }

  void welcome() {
    welcomed = true;
    ready.addAll(reports.values());
  }

  void disconnect() {
    welcomed = false;
    ready.clear();
  }

  /** Adds as much as one gRPC message should hold. */
  void take(List<WorkerMessage> messages) {
    for (int room = MESSAGE_BYTES;
        room > 0 && hasReady();
        room -= messages.get(messages.size() - 1).getSerializedSize()) {
      messages.add(ready.remove());
    }
  }
}
