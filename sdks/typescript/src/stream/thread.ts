/** The thread that keeps a worker's stream and deadlines, so that no handler can block them. */

import { setTimeout as delay } from "node:timers/promises";
import { type MessagePort, parentPort, workerData } from "node:worker_threads";

import { monotonic } from "../duration.js";
import { Ending } from "../generated/duely/worker/v1/worker.js";
import { messageOf } from "../json.js";
import { type Batch, pack, unpack } from "./batches.js";
import { followWallClock, now } from "./clock.js";
import { Connection } from "./connection.js";
import { killProcess } from "./kill.js";
import { Ledger } from "./ledger.js";
import type { Refusal, ThreadData, ToHandlers, ToStream } from "./messages.js";
import { serveProbes } from "./probes.js";
import type { Running } from "./running.js";
import { SlotTable } from "./slots.js";

const TICK = 40;
const COMMIT_WAIT = 10_000;
const GOODBYE_WAIT = 1000;

class StreamThread {
  readonly #ledger: Ledger;
  readonly #connection: Connection;
  #told: ToHandlers[] = [];
  #isFlushDue = false;

  constructor(
    private readonly data: ThreadData,
    private readonly port: MessagePort,
  ) {
    const tell = (message: ToHandlers) => this.#tell(message);
    this.#ledger = new Ledger(data.settings, new SlotTable(data.memory), {
      tell,
      unstoppable: (attempt) => this.#unstoppable(attempt),
    });
    this.#connection = new Connection(data, this.#ledger, {
      tell,
      heard: () => this.#flush(),
      drain: () => this.#drain(),
    });
    port.on("message", (batch: Batch<ToStream>) => this.#receive(unpack(batch)));
  }

  async run(): Promise<void> {
    const refusal = (await this.#listen()) ?? (await this.#work());
    this.#tell({ kind: "ended", refusal });
  }

  async #listen(): Promise<Refusal | undefined> {
    const { listen } = this.data.settings;
    const ledger = this.#ledger;
    const blocked = "the event loop is blocked";
    const isWedged = (it: Running) => monotonic() >= it.abandonAt && it.slot.isUnheard;
    try {
      if (!listen) return undefined;
      await serveProbes(listen, {
        "/healthz": () => ([...ledger.attempts.running.values()].some(isWedged) ? blocked : ""),
        "/readyz": () => {
          if (ledger.isDraining) return "the worker is draining";
          return ledger.isBlocked ? blocked : this.#connection.problem;
        },
      });
      return undefined;
    } catch (error) {
      return { kind: "settings", message: `listen: ${messageOf(error)}` };
    }
  }

  async #work(): Promise<Refusal | undefined> {
    let refusal: Refusal | undefined;
    const streams = this.#connection.run().then((found) => (refusal = found));
    while (!this.#ledger.isDraining && !refusal) await this.#tick();
    if (refusal) return refusal;
    // Without a goodbye, the server finds the worker lost, and its tasks run again.
    if (await this.#finishAttempts()) this.#connection.sayGoodbye();
    else this.#connection.close();
    await Promise.race([streams, delay(GOODBYE_WAIT)]);
    return undefined;
  }

  async #tick(): Promise<void> {
    await delay(TICK);
    followWallClock();
    this.#ledger.tick(now());
    this.#connection.watch();
    this.#flush();
  }

  /** Whether every report was committed. */
  async #finishAttempts(): Promise<boolean> {
    const { attempts, outbox } = this.#ledger;
    const interruptAt = monotonic() + this.data.settings.drainTimeout;
    let giveUpAt = Infinity;
    for (;;) {
      await this.#tick();
      const unreported = attempts.running.size + outbox.uncommitted;
      if (!unreported) return true;
      const moment = now();
      const busy = [...attempts.running.values()].filter((attempt) => !attempt.outcome);
      if (moment.monotonic >= interruptAt) {
        for (const attempt of busy) attempts.stop(attempt, Ending.INTERRUPTED, moment);
      }
      if (!busy.length) giveUpAt = Math.min(giveUpAt, moment.monotonic + COMMIT_WAIT);
      if (moment.monotonic >= giveUpAt) {
        const text = `no master took ${unreported} reports, so their tasks may run again`;
        this.#tell({ kind: "say", level: "error", text });
        return false;
      }
    }
  }

  #drain(): void {
    if (this.#ledger.isDraining) return;
    this.#ledger.drain();
    const text = `draining; attempts that still run: ${this.#ledger.attempts.running.size}`;
    this.#tell({ kind: "say", level: "info", text });
    this.#tell({ kind: "problem", problem: "the worker is draining" });
  }

  #receive(messages: ToStream[]): void {
    const moment = now();
    for (const message of messages) {
      if (message.kind === "drain") this.#drain();
      else if (message.kind === "pong") this.#ledger.setBlocked(false);
      else this.#ledger.attempts.act(message.claim, message, moment);
    }
    this.#flush();
  }

  #unstoppable(attempt: Running): void {
    if (!this.data.settings.killIfBlocked) return;
    const why = "its lock is in doubt, and the event loop is blocked, so it cannot be told to stop";
    killProcess(`error: killing this process, because of ${attempt.name}: ${why}`);
  }

  #tell(message: ToHandlers): void {
    this.#told.push(message);
    this.#flushSoon();
  }

  /** Once this turn of the event loop has taken in all that has come. */
  #flushSoon(): void {
    if (this.#isFlushDue) return;
    this.#isFlushDue = true;
    setImmediate(() => {
      this.#isFlushDue = false;
      this.#flush();
    });
  }

  #flush(): void {
    if (this.#told.length) this.port.postMessage(pack(this.#told));
    this.#told = [];
    this.#connection.flush();
  }
}

void new StreamThread(workerData as ThreadData, parentPort!).run();
