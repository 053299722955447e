/** The rules for slots, claims and heartbeats. It does no I/O, and has no clock. */

import { micros } from "../duration.js";
import {
  type Ack,
  Ending,
  type ServerMessage,
  type Start,
  type WorkerMessage,
} from "../generated/duely/worker/v1/worker.js";
import type { Settings } from "../worker/settings.js";
import { Attempts, type Effects, type Now } from "./attempts.js";
import { Outbox } from "./outbox.js";
import { Running } from "./running.js";
import type { SlotTable } from "./slots.js";

const HEARTBEAT_INTERVAL = 500;
// An ack for an older heartbeat than this is passed over.
const ACK_WAIT = 60_000;
// A task that the event loop has not taken up for this long goes to another worker.
const BLOCKED_AFTER = 2000;

export class Ledger {
  readonly outbox = new Outbox();
  readonly attempts: Attempts;
  isDraining = false;
  /** The event loop of the handlers takes no tasks. It stays so until that loop answers a ping. */
  isBlocked = false;
  /** The indexes of the free slots. The first `fastSlots` of all are for the fast lane only. */
  readonly #free: number[];
  /** How many slots it has now. */
  slotCount: number;
  /** How many ordinary slots go as they come free, after the worker has been lowered. */
  #surplus = 0;
  /** The indexes of those that have gone. */
  readonly #retired: number[] = [];
  /** The slot of each open claim. */
  readonly #open = new Map<bigint, number>();
  readonly #started = new Set<bigint>();
  readonly #heartbeats = new Map<bigint, number>();
  #nextHeartbeat = -Infinity;

  constructor(
    private readonly settings: Pick<Settings, "slots" | "fastSlots" | "killGrace">,
    private readonly slots: SlotTable,
    private readonly effects: Pick<Effects, "tell" | "unstoppable">,
  ) {
    this.slotCount = settings.slots;
    this.#free = Array.from({ length: settings.slots }, (_, index) => index);
    this.attempts = new Attempts(this.outbox, settings.killGrace, {
      ...effects,
      locksChanged: () => (this.#nextHeartbeat = -Infinity),
      ended: (attempt) => {
        this.#free.push(attempt.index);
        this.#claim();
      },
    });
  }

  connect(now: Now): void {
    this.outbox.disconnect();
    this.outbox.send(this.#heartbeat(now));
  }

  welcome(now: Now): void {
    this.outbox.send(this.#heartbeat(now));
    this.outbox.welcome();
    for (const [id, index] of this.#open) this.#sendClaim(id, index);
    this.#claim();
  }

  /** What to send next, in order. */
  take(now: Now): WorkerMessage[] {
    const messages = this.outbox.take();
    // A heartbeat describes the worker after all that was sent before it, so it never overtakes.
    if (this.outbox.hasReady) return messages;
    if (now.monotonic >= this.#nextHeartbeat) messages.push({ kind: this.#heartbeat(now) });
    if (this.outbox.isWelcomed) this.attempts.takeLogs(messages);
    return this.outbox.hasReady ? messages.concat(this.outbox.take()) : messages;
  }

  receive({ kind }: ServerMessage, now: Now): void {
    const { attempts } = this;
    switch (kind?.$case) {
      case "start":
        return this.#start(kind.value, now);
      case "committed": {
        const report = this.outbox.forget(kind.value);
        if (report?.kind?.$case === "outcome") this.#started.delete(report.claim);
        else if (report) attempts.committed(report);
        return;
      }
      case "ack":
        return this.#ack(kind.value, now);
      case "refused": {
        // The next tick claims the slot again, so that refusals cannot make a busy loop.
        const index = this.#open.get(kind.value);
        if (this.#open.delete(kind.value)) this.#free.push(index!);
        return;
      }
      case "stop": {
        const { claim, ending } = kind.value;
        const attempt = attempts.running.get(claim);
        const cause = ending === Ending.LOST ? "its lock was lost" : "";
        return attempt && attempts.stop(attempt, ending, now, cause);
      }
      case "slots":
        return this.#resize(kind.value);
      case "lock":
        return attempts.answerLock(kind.value, now);
      case "step": {
        const { claim, step: record } = kind.value;
        attempts.act(claim, { kind: "touch" }, now);
        return record && this.effects.tell({ kind: "news", claim, record });
      }
    }
  }

  tick(now: Now): void {
    for (const attempt of this.attempts.running.values()) {
      if (now.monotonic - attempt.offered >= BLOCKED_AFTER && attempt.slot.isOffered) {
        this.setBlocked(true);
        this.attempts.stop(attempt, Ending.HANDED_BACK, now);
      }
      this.attempts.tick(attempt, now);
    }
    this.#claim();
  }

  setBlocked(isBlocked: boolean): void {
    if (isBlocked === this.isBlocked) return;
    this.isBlocked = isBlocked;
    this.#nextHeartbeat = -Infinity;
    if (isBlocked) this.effects.tell({ kind: "ping" });
  }

  drain(): void {
    this.isDraining = true;
    this.#nextHeartbeat = -Infinity;
  }

  #resize(slots: number): void {
    for (; this.slotCount < slots; this.slotCount++) {
      if (this.#surplus > 0) this.#surplus--;
      else this.#free.push(this.#retired.pop() ?? this.slotCount);
    }
    this.#surplus += this.slotCount - slots;
    this.slotCount = slots;
  }

  #claim(): void {
    const { outbox } = this;
    if (!outbox.isWelcomed || outbox.isFull || this.isDraining || this.isBlocked) return;
    for (let index; (index = this.#free.pop()) !== undefined;) {
      if (this.#surplus > 0 && index >= this.settings.fastSlots) {
        this.#surplus--;
        this.#retired.push(index);
        continue;
      }
      const id = outbox.nextId();
      this.#open.set(id, index);
      this.#sendClaim(id, index);
    }
  }

  #sendClaim(id: bigint, index: number): void {
    this.outbox.send({ $case: "claim", value: { id, fastOnly: index < this.settings.fastSlots } });
  }

  #start(start: Start, now: Now): void {
    const { claim } = start;
    const index = this.#open.get(claim);
    if (index === undefined) return;
    this.#open.delete(claim);
    this.#started.add(claim);
    const attempt = new Running(start, index, this.slots.slot(index, claim), now.monotonic);
    attempt.slot.offer();
    this.attempts.running.set(claim, attempt);
    if (this.isDraining || this.isBlocked) this.attempts.stop(attempt, Ending.HANDED_BACK, now);
    this.attempts.check(attempt, now);
    if (!attempt.stop) this.effects.tell({ kind: "start", start, slot: index });
  }

  #ack({ heartbeat, locks }: Ack, now: Now): void {
    const { attempts } = this;
    // First, so that a late ack revives nothing.
    for (const attempt of attempts.running.values()) attempts.check(attempt, now);
    const sent = this.#heartbeats.get(heartbeat) ?? -Infinity;
    attempts.alive = Math.max(attempts.alive, sent);
    if (locks) attempts.locked = Math.max(attempts.locked, sent);
  }

  #heartbeat(now: Now): WorkerMessage["kind"] {
    const id = this.outbox.nextId();
    this.#heartbeats.set(id, now.monotonic);
    for (const [old, sent] of this.#heartbeats) {
      if (sent >= now.monotonic - ACK_WAIT) break;
      this.#heartbeats.delete(old);
    }
    this.#nextHeartbeat = now.monotonic + HEARTBEAT_INTERVAL;
    const running = [...this.attempts.running.values()];
    const value = {
      id,
      timeUs: micros(now.epoch + now.monotonic),
      open: [...this.#open.keys()],
      started: [...this.#started],
      locks: running.flatMap((attempt) => attempt.listedLocks()),
      progress: running.flatMap((attempt) => attempt.progress ?? []),
      draining: this.isDraining,
      starved: this.isBlocked ? "its event loop is blocked" : "",
    };
    return { $case: "heartbeat", value };
  }
}
