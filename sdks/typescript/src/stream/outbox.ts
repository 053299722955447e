/** What a worker has to say, and the reports that it keeps until they are committed. */

import type { Report, WorkerMessage } from "../generated/duely/worker/v1/worker.js";

const MAX_UNCOMMITTED_BYTES = 64 << 20;
const MESSAGE_BYTES = 1 << 20;
// Roughly, of all that is in a message but its values.
const FRAME_BYTES = 32;

interface Entry {
  message: WorkerMessage;
  size: number;
}

export class Outbox {
  isWelcomed = false;
  #lastId = 0n;
  #ready: Entry[] = [];
  readonly #reports = new Map<bigint, Entry & { report: Report }>();
  #reportBytes = 0;

  get hasReady(): boolean {
    return this.#ready.length > 0;
  }

  get uncommitted(): number {
    return this.#reports.size;
  }

  get isFull(): boolean {
    return this.#reportBytes > MAX_UNCOMMITTED_BYTES;
  }

  /** Heartbeats, claims, reports and locks all take their ids from here. */
  nextId(): bigint {
    return ++this.#lastId;
  }

  /** For what is lost with its stream. */
  send(kind: WorkerMessage["kind"]): void {
    this.#ready.push({ message: { kind }, size: FRAME_BYTES });
  }

  /** `valueBytes` is the size of the values in it. Gives the report's id. */
  report(claim: bigint, kind: Report["kind"], valueBytes: number): bigint {
    const report = { id: this.nextId(), claim, kind };
    const message: WorkerMessage = { kind: { $case: "report", value: report } };
    const entry = { message, report, size: FRAME_BYTES + valueBytes };
    this.#reports.set(report.id, entry);
    this.#reportBytes += entry.size;
    if (this.isWelcomed) this.#ready.push(entry);
    return report.id;
  }

  forget(id: bigint): Report | undefined {
    const entry = this.#reports.get(id);
    this.#reports.delete(id);
    this.#reportBytes -= entry?.size ?? 0;
    return entry?.report;
  }

  welcome(): void {
    this.isWelcomed = true;
    for (const entry of this.#reports.values()) this.#ready.push(entry);
  }

  disconnect(): void {
    this.isWelcomed = false;
    this.#ready = [];
  }

  /** As much as one gRPC message should hold. */
  take(): WorkerMessage[] {
    let count = 0;
    for (let room = MESSAGE_BYTES; room > 0 && count < this.#ready.length; count++) {
      room -= this.#ready[count]!.size;
    }
    return this.#ready.splice(0, count).map((entry) => entry.message);
  }
}
