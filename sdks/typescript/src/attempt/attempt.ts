/** One attempt, as the thread that runs its handler knows it. */

import { AsyncLocalStorage } from "node:async_hooks";
import { setMaxListeners } from "node:events";
import { inspect, types } from "node:util";

import { micros } from "../duration.js";
import {
  AttemptStoppedError,
  Failure,
  PermanentFailure,
  StepError,
  ValidationError,
} from "../errors.js";
import {
  Ending,
  type Outcome,
  type Start,
  type StepRecord,
} from "../generated/duely/worker/v1/worker.js";
import { encode, messageOf } from "../json.js";
import type { Branch } from "../steps/activity.js";
import { Steps } from "../steps/steps.js";
import { shorten } from "../text.js";
import type { Context } from "./context.js";
import type { Host } from "./host.js";
import { Mask } from "./mask.js";

const ERROR_BYTES = 4096;
const LONGEST_RETRY_AFTER = 86_400_000;
const NO_MASK = new Mask([]);
const STOPS: Partial<Record<Ending, string>> = {
  [Ending.TIMED_OUT]: "the attempt has timed out",
  [Ending.STALLED]: "the attempt has stalled",
  [Ending.CANCELLED]: "the run was cancelled",
  [Ending.INTERRUPTED]: "the worker is stopping",
  [Ending.LOST]: "the worker is cut off, or has lost a lock",
  [Ending.SUSPENDED]: "the handler waits, and has given its slot back",
};

/** Where in a handler the running code is. */
export interface Scope {
  context: Context;
  attempt: Attempt;
  /** The step whose function this is. */
  step?: string;
  branch?: Branch;
}

export const scopes = new AsyncLocalStorage<Scope>();

export class Attempt {
  /** What a stateful job's next run gets. */
  state: string | undefined;
  /** The handler has ended or is suspended, so it begins nothing more. */
  isOver = false;
  readonly secrets = new Map<string, string>();
  #mask = NO_MASK;
  #steps: Steps | undefined;
  #controller: AbortController | undefined;
  #stopReason: AttemptStoppedError | undefined;
  #isFinished = false;

  constructor(
    readonly start: Start,
    readonly host: Host,
  ) {}

  get steps(): Steps {
    return (this.#steps ??= new Steps(this, scopes));
  }

  /** Few handlers look at it, so it is made only when one does. */
  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      // Each of many concurrent steps may listen.
      setMaxListeners(0, this.#controller.signal);
      if (this.#stopReason) this.#controller.abort(this.#stopReason);
      // These two ask the host, so that they work in a loop that never yields.
      Object.defineProperties(this.#controller.signal, {
        aborted: { get: () => this.isStopped },
        throwIfAborted: { value: () => this.throwIfStopped() },
      });
    }
    return this.#controller.signal;
  }

  get isStopped(): boolean {
    if (!this.#stopReason && !this.#isFinished) {
      const ending = this.host.stopped();
      if (ending !== undefined) this.stop(ending);
    }
    return this.#stopReason !== undefined;
  }

  throwIfStopped(): void {
    if (this.isStopped) throw this.#stopReason!;
  }

  stop(ending: Ending): void {
    if (this.#stopReason) return;
    this.#stopReason = new AttemptStoppedError(STOPS[ending] ?? "the attempt has ended");
    this.#controller?.abort(this.#stopReason);
    this.#steps?.wakeAll();
  }

  /** Rejects as soon as the attempt must stop. */
  unlessStopped<T>(promise: Promise<T>): Promise<T> {
    const { signal } = this;
    return new Promise((resolve, reject) => {
      const abort = () => reject(signal.reason as Error);
      if (signal.aborted) abort();
      signal.addEventListener("abort", abort);
      promise.finally(() => signal.removeEventListener("abort", abort)).then(resolve, reject);
    });
  }

  news(record: StepRecord): void {
    this.steps.learn(record);
  }

  loadSecrets(): void {
    for (const name of this.start.secrets) this.secrets.set(name, this.host.secret(name));
    if (this.secrets.size) this.#mask = new Mask(this.secrets.values());
  }

  log(text: string): void {
    if (!this.#isFinished) this.host.log(this.#mask.text(text));
  }

  /** Masked, and at most `limit` bytes. */
  brief(text: string, limit: number): string {
    return shorten(this.#mask.text(text), limit);
  }

  /** A value that is not JSON or is too large would be so on every try, so it fails for good. */
  encode(what: string, value: unknown, limit: number, { masked = false } = {}): string {
    let text;
    try {
      text = encode(what, value);
    } catch (error) {
      throw new PermanentFailure(messageOf(error));
    }
    if (masked) text = this.#mask.json(text);
    const size = Buffer.byteLength(text);
    if (size > limit) {
      const named = limit >= 1 << 20 ? `${limit >> 20} MiB` : `${limit >> 10} KiB`;
      throw new PermanentFailure(`${what} is over the limit of ${named}: ${size} bytes`);
    }
    return text;
  }

  /** Whether a value must be written with a call of its own, and reported as a reference. */
  isLarge(text: string): boolean {
    return Buffer.byteLength(text) > this.host.limits.value;
  }

  /** What the server is told of an error. Its stack goes to the attempt's log. */
  failure(error: unknown): Pick<Outcome, "error" | "noRetry" | "retryAfterUs"> {
    const isOwn = [Failure, StepError, ValidationError].some((kind) => error instanceof kind);
    if (!this.isStopped) this.log(`${inspect(error)}\n`);
    let text = typeof error === "string" ? error : inspect(error);
    if (error instanceof Error || types.isNativeError(error)) {
      text = isOwn ? error.message : Error.prototype.toString.call(error);
    }
    const retryAfter = error instanceof Failure ? error.retryAfter : 0;
    return {
      error: this.brief(text || "the handler failed, and gave no message", ERROR_BYTES),
      noRetry: error instanceof PermanentFailure || (error instanceof StepError && error.permanent),
      retryAfterUs: micros(Math.min(retryAfter, LONGEST_RETRY_AFTER)),
    };
  }

  /** The handler has ended. Steps that it has left running are recorded first. */
  end(outcome: Partial<Outcome>, error?: unknown): void {
    this.isOver = true;
    if (this.#steps) this.#steps.whenQuiet(() => this.#finish(outcome, error));
    else this.#finish(outcome, error);
  }

  /** Gives the slot back. The handler's pending calls never settle, so no `catch` can see this. */
  suspend(): void {
    this.isOver = true;
    this.#finish({ ending: Ending.SUSPENDED });
    this.stop(Ending.SUSPENDED);
  }

  #finish(outcome: Partial<Outcome>, error?: unknown): void {
    if (this.#isFinished) return;
    this.#isFinished = true;
    if (this.#steps) outcome.steps = this.#steps.summary(outcome.ending === Ending.SUSPENDED);
    this.host.finish(outcome, error);
  }
}
