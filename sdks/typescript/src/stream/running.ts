/** What the ledger knows of one running attempt. Times are monotonic milliseconds. */

import {
  Ending,
  type Lock,
  type Outcome,
  type Progress,
  type Start,
} from "../generated/duely/worker/v1/worker.js";
import type { Output } from "./output.js";
import type { Slot } from "./slots.js";

export class Running {
  readonly claim: bigint;
  output: Output | undefined;
  progress: Progress | undefined;
  /** The latest checkpoint that is not yet in a report, and the id of the last report of one. */
  checkpoint: string | undefined;
  checkpointReport = 0n;
  /** The locks that the handler holds or waits for, by its request. */
  locks: Map<number, Lock> | undefined;
  /** How many items a split has given, and the request of the chunk that is not yet committed. */
  items = 0;
  itemsRequest = 0;
  /** Its latest sign against the `stall_timeout`. */
  active = 0;
  /** Set once it is stopped. `began` is unset if that was before its first line. */
  stop: { ending: Ending; cause: string; began: number | undefined } | undefined;
  /** When to report it though its handler has not ended. */
  abandonAt = Infinity;
  /** When its lock may be about to pass to another task. */
  unsafeAt = Infinity;
  /** Set when the handler has ended. It is reported after the last piece of the log. */
  outcome: Outcome | undefined;
  #idleFor = 0;
  #idleSince: number | undefined;

  constructor(
    readonly start: Start,
    readonly index: number,
    readonly slot: Slot,
    readonly offered: number,
  ) {
    this.claim = start.claim;
  }

  get name(): string {
    return `task ${this.start.task} of run ${this.start.runId} of ${this.start.job}`;
  }

  get holdsLock(): boolean {
    if (this.start.lock) return true;
    return this.locks !== undefined && [...this.locks.values()].some((it) => it.fencingToken);
  }

  listedLocks(): Lock[] {
    const { claim, lock: name, fencingToken } = this.start;
    const named = [...(this.locks?.values() ?? [])];
    return name ? [...named, { id: claim, claim, name, fencingToken }] : named;
  }

  setIdle(isIdle: boolean, now: number): void {
    this.#idleFor += now - (this.#idleSince ?? now);
    this.#idleSince = isIdle ? now : undefined;
    this.active = now;
  }

  /** When the cluster may begin to give the task to another worker, and what is unconfirmed. */
  cutOff(alive: number, locked: number): { at: number; what: string; after: number } {
    const silence = Number(this.start.maxSilenceUs) / 1000;
    const lockSilence = Number(this.start.maxLockSilenceUs) / 1000;
    return this.holdsLock && locked + lockSilence < alive + silence
      ? { at: locked + lockSilence, what: "its lock", after: lockSilence }
      : { at: alive + silence, what: "a heartbeat", after: silence };
  }

  overdue(now: number): Ending | undefined {
    const { timeoutUs, stallTimeoutUs } = this.start;
    const began = timeoutUs || stallTimeoutUs ? this.slot.began : undefined;
    if (began === undefined) return undefined;
    const until = this.#idleSince ?? now;
    if (timeoutUs && (until - began - this.#idleFor) * 1000 >= timeoutUs) return Ending.TIMED_OUT;
    const quiet = until - Math.max(began, this.active);
    return stallTimeoutUs && quiet * 1000 >= stallTimeoutUs ? Ending.STALLED : undefined;
  }
}
