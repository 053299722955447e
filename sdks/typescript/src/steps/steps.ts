/** Matches a handler's calls with the records of its steps. The server holds all other rules. */

import type { AsyncLocalStorage } from "node:async_hooks";
import { setImmediate } from "node:timers";
import { inspect } from "node:util";

import type { Attempt, Scope } from "../attempt/attempt.js";
import {
  CancelledError,
  ChildFailedError,
  PermanentFailure,
  RejectedError,
  StepError,
  StepFailedError,
  StepTimeoutError,
} from "../errors.js";
import { StepKind, StepState } from "../generated/duely/v1/step.js";
import {
  type DeepPartial,
  type StepRecord,
  StepReport,
  type StepSummary,
} from "../generated/duely/worker/v1/worker.js";
import { Activity, type Branch } from "./activity.js";

export type Request = Omit<DeepPartial<StepReport>, "name" | "revision">;

export interface Step {
  /** With its number, from the second use of a name on. */
  name: string;
  kind: StepKind;
  /** Runs the step's function, or says what it waits for. */
  request: (name: string) => Request | Promise<Request>;
}

/** Numbers a step of the current call. */
export type Begin = (name: string, kind: StepKind, request: Step["request"]) => Step;

const never = () => new Promise<never>(() => {});

export class Steps {
  readonly activity: Activity;
  /** Every step that the handler has begun, with its number. */
  readonly begun = new Set<string>();
  readonly #attempt: Attempt;
  readonly #scopes: AsyncLocalStorage<Scope>;
  readonly #records = new Map<string, StepRecord>();
  readonly #uses = new Map<string, number>();
  readonly #unreturned = new Set<string>();
  /** The steps whose errors a branch has been given since it last began a step. */
  readonly #uncaught = new Map<string, Branch>();
  readonly #root: Branch;
  readonly #waiters = new Map<string, (() => void)[]>();
  #loaded: Promise<void> | undefined;
  #isSuspended = false;

  constructor(attempt: Attempt, scopes: AsyncLocalStorage<Scope>) {
    this.#attempt = attempt;
    this.#scopes = scopes;
    this.#root = { calls: 0, owesCancellation: attempt.start.cancelled };
    this.activity = new Activity(
      (isIdle) => attempt.host.setIdle(isIdle),
      () => {
        if (attempt.isStopped || attempt.isOver) return;
        this.#isSuspended = true;
        attempt.suspend();
      },
    );
  }

  /** Does one call of the handler, which is named `name` in errors. */
  call<T>(name: string, work: (begin: Begin) => Promise<T>): Promise<T> {
    if (this.#attempt.isOver) return never();
    const scope = this.#scope();
    const branch = scope?.branch ?? this.#root;
    const names: string[] = [];
    const leave = this.activity.enter();
    this.activity.countCall(branch, 1);
    const checked = async () => {
      this.#attempt.throwIfStopped();
      if (scope?.step !== undefined) {
        const rule = "a step's function cannot use steps";
        throw new PermanentFailure(
          `the step ${name} is within the step ${scope.step}, but ${rule}`,
        );
      }
      return await work((name, kind, request) => {
        const numbered = this.#begin(name, branch);
        names.push(name);
        return { name: numbered, kind, request };
      });
    };
    const called = new Promise<T>((resolve, reject) => {
      const settle = (give: () => void) => {
        if (this.#isSuspended) return;
        for (const name of names) this.#unreturned.delete(name);
        give();
        this.activity.countCall(branch, -1);
        leave();
      };
      checked().then(
        (value) => settle(() => resolve(value)),
        // An error gets a turn of the event loop to itself. Otherwise a step that another branch
        // begins before `Promise.all` has passed the error on would make it count as caught.
        (error: Error) => setImmediate(() => settle(() => reject(this.#given(error, branch)))),
      );
    });
    // A handler may begin two steps and await them in turn. The second must not end the process.
    called.catch(() => {});
    return called;
  }

  async all(branches: readonly (() => unknown)[]): Promise<unknown[]> {
    const scope = this.#scope();
    const branch = scope?.branch ?? this.#root;
    const run = (code: () => unknown) =>
      this.activity.runBranch(branch, (branch) =>
        scope ? this.#scopes.run({ ...scope, branch }, code) : code(),
      );
    this.activity.countCall(branch, 1);
    try {
      return await Promise.all(branches.map(run));
    } finally {
      this.activity.countCall(branch, -1);
    }
  }

  /** Runs a step's function, in which no other step may begin. */
  within<T>(step: string, run: () => T): T {
    const scope = this.#scope();
    return scope ? this.#scopes.run({ ...scope, step }, run) : run();
  }

  /** Acts on the step's record until it has ended or, with `untilStarted`, is not queued. */
  async advance(step: Step, { untilStarted = false } = {}): Promise<StepRecord> {
    const { name, kind } = step;
    const branch = this.#scope()?.branch ?? this.#root;
    await (this.#loaded ??= this.#load());
    for (;;) {
      this.#attempt.throwIfStopped();
      const record = this.#records.get(name);
      if (record && record.kind !== kind) {
        const kinds = `${kindName(record.kind)} on record, but ${kindName(kind)} in the code`;
        throw new PermanentFailure(`the step ${name} is of the kind ${kinds}; give it a new name`);
      }
      const revision = record?.revision ?? 0;
      const isDue = !record || record.state === StepState.QUEUED;
      const isCancelled = record?.state === StepState.CANCELLED && !(untilStarted && record.child);
      if (branch.owesCancellation && (isDue || isCancelled)) {
        await this.#report(name, revision, { kind: { $case: "cancelled", value: kind } });
        // The branches of a `Promise.all` cannot be told apart. So all must meet the cancellation
        // before any is given it, or the next step of a slower one would run as if it undid work.
        await this.activity.hold();
        throw cancellation();
      } else if (isDue && this.#attempt.isOver && record) {
        // Its backoff ended after the handler had.
        await this.activity.block(name, 0, never());
      } else if (isDue) {
        await this.#report(name, revision, await step.request(name));
      } else if (record.state === StepState.WAITING && !untilStarted) {
        await this.activity.block(
          name,
          Number(record.lingerUs) / 1000,
          this.#after(name, revision),
        );
      } else return record;
    }
  }

  /** The JSON of a step that has ended, or else its error. */
  async value(record: StepRecord): Promise<string> {
    if (record.state !== StepState.SUCCEEDED) throw errorOf(record);
    const { value, valueReference } = record;
    return valueReference ? await this.#attempt.host.readValue(valueReference) : value;
  }

  learn(record: StepRecord): void {
    if (record.revision <= (this.#records.get(record.name)?.revision ?? 0)) return;
    this.#records.set(record.name, record);
    this.#wake(record.name);
  }

  wakeAll(): void {
    if (!this.#isSuspended) for (const name of [...this.#waiters.keys()]) this.#wake(name);
  }

  whenQuiet(then: () => void): void {
    this.activity.whenQuiet(then);
  }

  summary(isSuspended: boolean): StepSummary | undefined {
    if (!this.begun.size) return undefined;
    return {
      awaited: isSuspended ? this.activity.awaited : [],
      uncaught: [...this.#uncaught.keys()],
    };
  }

  #scope(): Scope | undefined {
    const scope = this.#scopes.getStore();
    return scope?.attempt === this.#attempt ? scope : undefined;
  }

  #begin(name: string, branch: Branch): string {
    if (typeof name !== "string" || !name || name.includes("#")) {
      throw new PermanentFailure(`a step's name must be a text without #, not ${inspect(name)}`);
    }
    if (this.#unreturned.has(name)) {
      throw new PermanentFailure(`two steps with the name ${name} run at once; give each its own`);
    }
    if (!this.begun.size) this.#attempt.host.usesSteps();
    const use = (this.#uses.get(name) ?? 0) + 1;
    const numbered = use === 1 ? name : `${name}#${use}`;
    this.#uses.set(name, use);
    this.#unreturned.add(name);
    for (const [step, given] of this.#uncaught) {
      if (lineage(given).includes(branch)) this.#uncaught.delete(step);
    }
    this.begun.add(numbered);
    return numbered;
  }

  #given(error: Error, branch: Branch): Error {
    if (error instanceof CancelledError) {
      for (const told of lineage(branch)) told.owesCancellation = false;
    }
    if (error instanceof StepError) {
      for (const { step } of [error, ...error.others]) this.#uncaught.set(step, branch);
    }
    return error;
  }

  async #load(): Promise<void> {
    const { start, host } = this.#attempt;
    if (start.hasSteps) for (const record of await host.readSteps()) this.learn(record);
  }

  #report(name: string, revision: number, request: Request): Promise<void> {
    this.#attempt.host.reportStep(StepReport.create({ ...request, name, revision }));
    return this.#after(name, revision);
  }

  /** Waits for a record of a higher revision. */
  async #after(name: string, revision: number): Promise<void> {
    while ((this.#records.get(name)?.revision ?? 0) <= revision) {
      this.#attempt.throwIfStopped();
      const waiters = this.#waiters.get(name) ?? [];
      this.#waiters.set(name, waiters);
      await new Promise<void>((resolve) => waiters.push(resolve));
    }
  }

  #wake(name: string): void {
    const waiters = this.#waiters.get(name) ?? [];
    this.#waiters.delete(name);
    for (const wake of waiters) wake();
  }
}

/** A branch, and those that have led to it. */
function lineage(branch: Branch): Branch[] {
  return branch.parent ? [branch, ...lineage(branch.parent)] : [branch];
}

function kindName(kind: StepKind): string {
  return (StepKind[kind] ?? "unknown").toLowerCase();
}

function cancellation(): CancelledError {
  return new CancelledError("the run was cancelled");
}

export function errorOf(record: StepRecord): Error {
  const details = [record.error, record.name, record.noRetry] as const;
  if (record.state === StepState.CANCELLED) return cancellation();
  if (record.state === StepState.TIMED_OUT) return new StepTimeoutError(...details);
  if (record.state === StepState.REJECTED) return new RejectedError(...details);
  if (record.kind !== StepKind.CHILD && record.winnerKind !== StepKind.CHILD) {
    return new StepFailedError(...details);
  }
  const error = new ChildFailedError(...details);
  error.runId = record.child || undefined;
  return error;
}
