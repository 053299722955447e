/** The rules for running attempts: deadlines, locks and reports. It does no I/O, and has no clock. */

import { micros } from "../duration.js";
import {
  Ending,
  type LockAnswer,
  Outcome,
  type Report,
  StepReport,
  type WorkerMessage,
} from "../generated/duely/worker/v1/worker.js";
import type { Action, ToHandlers } from "./messages.js";
import type { Outbox } from "./outbox.js";
import { Output } from "./output.js";
import type { Running } from "./running.js";

const LOST_GRACE = 100;
// How long a handler may outlast its grace before it is reported without having ended.
const ABANDON_WAIT = 2000;
// A lost attempt's lock may pass on 500 ms after its deadline.
const UNSAFE_AFTER = 300;
const LOG_BYTES = 192 << 10;

export interface Now {
  monotonic: number;
  /** What to add to a monotonic time to get Unix milliseconds. */
  epoch: number;
}

export interface Effects {
  tell(message: ToHandlers): void;
  /** Nothing but the end of the process can stop this attempt before it loses its lock. */
  unstoppable(attempt: Running): void;
  /** Its outcome is reported, so its slot is free. */
  ended(attempt: Running): void;
  /** The next heartbeat should go at once. */
  locksChanged(): void;
}

export class Attempts {
  readonly running = new Map<bigint, Running>();
  /** When the worker sent the latest heartbeat that has an ack, and one that confirms its locks. */
  alive = -Infinity;
  locked = -Infinity;
  readonly #logging = new Set<Running>();

  constructor(
    private readonly outbox: Outbox,
    private readonly grace: number,
    private readonly effects: Effects,
  ) {}

  act(claim: bigint, action: Action, now: Now): void {
    const attempt = this.running.get(claim);
    if (!attempt || attempt.outcome) return;
    switch (action.kind) {
      case "finish":
        return this.#end(attempt, action.outcome, now);
      case "lock":
        if (attempt.stop) return;
        attempt.locks ??= new Map();
        attempt.locks.set(action.request, {
          id: this.outbox.nextId(),
          claim,
          name: action.name,
          fencingToken: 0n,
        });
        return this.effects.locksChanged();
      case "unlock":
        if (attempt.locks?.delete(action.request)) this.effects.locksChanged();
        return;
      case "idle":
        return attempt.setIdle(action.isIdle, now.monotonic);
      case "step": {
        const value = StepReport.decode(action.report);
        this.outbox.report(claim, { $case: "step", value }, action.report.length);
        break;
      }
      case "items": {
        const { items, request } = action;
        const bytes = items.reduce((sum, item) => sum + Buffer.byteLength(item), 0);
        this.outbox.report(
          claim,
          { $case: "items", value: { first: attempt.items, items } },
          bytes,
        );
        attempt.items += items.length;
        attempt.itemsRequest = request;
        break;
      }
      case "log":
        this.#write(attempt, action.text);
        break;
      case "progress":
        attempt.progress = { claim, fraction: action.fraction, message: action.message };
        break;
      case "checkpoint":
        attempt.checkpoint = action.text;
        break;
    }
    attempt.active = now.monotonic;
  }

  committed({ claim, kind }: Report): void {
    const attempt = kind?.$case === "items" && this.running.get(claim);
    if (!attempt) return;
    const request = attempt.itemsRequest;
    this.effects.tell({ kind: "answer", claim, request, fencingToken: 0n, error: "" });
  }

  answerLock({ id, fencingToken, error }: LockAnswer, now: Now): void {
    for (const attempt of this.running.values()) {
      for (const [request, lock] of attempt.locks ?? []) {
        if (lock.id !== id || lock.fencingToken) continue;
        lock.fencingToken = fencingToken;
        if (fencingToken) this.check(attempt, now);
        else this.act(attempt.claim, { kind: "unlock", request }, now);
        const why = fencingToken ? "" : error || "the server refused the lock";
        this.effects.tell({ kind: "answer", claim: lock.claim, request, fencingToken, error: why });
        return;
      }
    }
  }

  /** Stops the attempt if it is past a deadline. */
  check(attempt: Running, now: Now): void {
    if (attempt.outcome) return;
    const overdue = attempt.overdue(now.monotonic);
    if (overdue) this.stop(attempt, overdue, now);
    const { at, what, after } = attempt.cutOff(this.alive, this.locked);
    if (now.monotonic < at) attempt.slot.expires = at;
    else this.stop(attempt, Ending.LOST, now, `no master confirmed ${what} for ${after / 1000} s`);
  }

  tick(attempt: Running, now: Now): void {
    this.check(attempt, now);
    if (attempt.outcome) return;
    this.#reportCheckpoint(attempt);
    if (attempt.output?.hasNews) this.#logging.add(attempt);
    if (attempt.stop && attempt.holdsLock && attempt.slot.isUnheard) {
      // A report would free the lock of a handler that cannot know that it must stop.
      if (now.monotonic < attempt.unsafeAt) return;
      attempt.unsafeAt = Infinity;
      this.effects.unstoppable(attempt);
      this.#abandon(attempt, now);
    } else if (now.monotonic >= attempt.abandonAt) this.#abandon(attempt, now);
  }

  stop(attempt: Running, ending: Ending, now: Now, cause = ""): void {
    if (attempt.outcome) return;
    // A later reason does not change the ending, but may shorten the grace.
    const isLost = ending === Ending.LOST;
    const grace = Math.min(isLost ? LOST_GRACE : Infinity, this.grace);
    attempt.abandonAt = Math.min(attempt.abandonAt, now.monotonic + grace + ABANDON_WAIT);
    if (isLost) attempt.unsafeAt = Math.min(attempt.unsafeAt, now.monotonic + UNSAFE_AFTER);
    if (attempt.stop) return;

    const began = attempt.slot.stop(ending);
    this.effects.tell({ kind: "stop", claim: attempt.claim, ending });
    if (began === undefined) {
      const unbegun = ending === Ending.CANCELLED ? ending : Ending.HANDED_BACK;
      attempt.stop = { ending: unbegun, cause: "", began };
      return this.#end(attempt, {}, now);
    }
    attempt.stop = { ending, cause, began };
    if (cause) this.#remark(attempt, `stopping, because ${cause}`);
  }

  /** One piece from each attempt in turn. */
  takeLogs(messages: WorkerMessage[]): void {
    let room = LOG_BYTES;
    for (const attempt of this.#logging) {
      const piece = attempt.output!.take();
      messages.push({ kind: { $case: "log", value: piece } });
      this.#logging.delete(attempt);
      if (piece.last) this.#reportOutcome(attempt, attempt.outcome!);
      else if (attempt.output!.hasNews) this.#logging.add(attempt);
      room -= piece.data.length;
      if (room <= 0) return;
    }
  }

  #abandon(attempt: Running, now: Now): void {
    this.#remark(attempt, "the handler did not stop, and was left running");
    this.effects.tell({ kind: "abandoned", claim: attempt.claim });
    this.#end(attempt, {}, now);
  }

  /** For both the worker's log and the attempt's. */
  #remark(attempt: Running, text: string): void {
    this.effects.tell({ kind: "say", level: "warn", text: `${attempt.name}: ${text}` });
    this.#write(attempt, `[duely: ${text}]\n`);
  }

  #write(attempt: Running, text: string): void {
    (attempt.output ??= new Output(attempt.start.token)).write(text);
  }

  #end(attempt: Running, given: Partial<Outcome>, now: Now): void {
    const { stop, output } = attempt;
    const outcome = Outcome.create(stop ? { ending: stop.ending, error: stop.cause } : given);
    if (outcome.ending === Ending.SUCCEEDED) outcome.items = attempt.items;
    if (attempt.slot.usesSteps) outcome.steps ??= { awaited: [], uncaught: [] };
    const began = stop ? stop.began : attempt.slot.began;
    if (began !== undefined) {
      outcome.startedUs = micros(now.epoch + began);
      outcome.endedUs = micros(now.epoch + now.monotonic);
    }
    attempt.outcome = outcome;
    this.#reportCheckpoint(attempt);
    output?.close();
    outcome.logCut = output?.isCut ?? false;
    // The slot stays taken meanwhile, which bounds the logs that wait for a stream.
    if (output?.hasNews) this.#logging.add(attempt);
    else this.#reportOutcome(attempt, outcome);
  }

  #reportOutcome(attempt: Running, value: Outcome): void {
    this.running.delete(attempt.claim);
    const bytes = Buffer.byteLength(value.result) + (value.state?.length ?? 0) + value.error.length;
    this.outbox.report(attempt.claim, { $case: "outcome", value }, bytes);
    this.effects.ended(attempt);
  }

  #reportCheckpoint(attempt: Running): void {
    const value = attempt.checkpoint;
    if (value === undefined) return;
    attempt.checkpoint = undefined;
    this.outbox.forget(attempt.checkpointReport);
    const kind = { $case: "checkpoint", value } as const;
    attempt.checkpointReport = this.outbox.report(attempt.claim, kind, Buffer.byteLength(value));
  }
}
