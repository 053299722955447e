/** What a handler knows of its attempt, and all that it can ask of Duely. */

import { format } from "node:util";

import type { StandardSchemaV1 } from "@standard-schema/spec";

import type { Duration } from "../duration.js";
import { PermanentFailure } from "../errors.js";
import type { ApprovalRule } from "../fields.js";
import { decode, type Jsonified } from "../json.js";
import type { Arguments, DataOf, InputOf, Job, OutputOf, SignalRef } from "../refs.js";
import * as children from "../steps/children.js";
import type { Child, ChildOptions } from "../steps/children.js";
import { runStep, type StepInfo, type StepOptions } from "../steps/code.js";
import * as waits from "../steps/waits.js";
import type { Approvals, FirstOptions, Timeout, Winner } from "../steps/waits.js";
import { type Attempt, scopes } from "./attempt.js";
import { type Lock, type LockOptions, takeLock } from "./lock.js";

const PROGRESS_BYTES = 256;
const PHASES = ["main", "split", "map", "reduce"] as const;

/** The context of the handler that has led to this call, if one has. */
export function currentContext(): Context | undefined {
  return scopes.getStore()?.context;
}

export class Context {
  readonly job: string;
  /** Such as `r-42`. */
  readonly runId: string;
  /** The task's name within its run. */
  readonly task: string;
  /** The same for all of the task's attempts, so it suits as an idempotency key. */
  readonly taskKey: string;
  /** From 1. A handler that resumes after a wait has the next number. */
  readonly attemptNumber: number;
  /** The job's parameters, with the run's own over them. */
  readonly params: Readonly<Record<string, string>>;
  /** From 0. */
  readonly shard: number;
  /** 1 if the run is not sharded. */
  readonly shards: number;
  readonly phase: (typeof PHASES)[number];
  /** The name of the step, in a pipeline. */
  readonly stepName: string | undefined;
  /** Of the job's `lock`. */
  readonly fencingToken: bigint | undefined;
  /** W3C trace context. */
  readonly traceparent: string | undefined;
  readonly #attempt: Attempt;

  /** @internal */
  constructor(attempt: Attempt) {
    const { start } = attempt;
    this.#attempt = attempt;
    this.job = start.job;
    this.runId = start.runId;
    this.task = start.task;
    this.taskKey = start.taskKey;
    this.attemptNumber = start.attemptNumber;
    this.params = start.params;
    this.shard = start.shard;
    this.shards = start.shards || 1;
    this.phase = PHASES[start.phase];
    this.stepName = start.stepName || undefined;
    this.fencingToken = start.lock ? start.fencingToken : undefined;
    this.traceparent = start.traceparent || undefined;
  }

  /** When the run was due. */
  get due(): Date {
    return new Date(Number(this.#attempt.start.dueUs / 1000n));
  }

  /** The worker's name. */
  get worker(): string {
    return this.#attempt.host.workerName;
  }

  /**
   * Aborts when the attempt must stop: it was cancelled, timed out, drained, cut off or suspended.
   * `aborted` and `throwIfAborted` are up to date even in a loop that never yields.
   */
  get signal(): AbortSignal {
    return this.#attempt.signal;
  }

  /** The value of a secret that the job lists. */
  secret(name: string): string {
    const value = this.#attempt.secrets.get(name);
    if (value === undefined) throw new PermanentFailure(`the job's secrets do not list ${name}`);
    return value;
  }

  /** Adds a line to the attempt's log. It takes what `console.log` takes. */
  log(...values: unknown[]): void {
    this.#attempt.log(`${format(...values)}\n`);
  }

  /** Says how far the work is, from 0 to 1. Like `log`, it puts off the `stallTimeout`. */
  progress(fraction: number, message = ""): void {
    if (typeof fraction !== "number" || Number.isNaN(fraction)) {
      throw new RangeError(`fraction: expected a number from 0 to 1, not ${fraction}`);
    }
    const text = this.#attempt.brief(String(message), PROGRESS_BYTES);
    this.#attempt.host.progress(Math.min(Math.max(fraction, 0), 1), text);
  }

  /** The last checkpoint of the task's earlier attempts. */
  get checkpoint(): unknown {
    return decode(this.#attempt.start.checkpoint);
  }

  /** Leaves a checkpoint for the task's next attempt. It is sent within about 100 ms. */
  saveCheckpoint(checkpoint: unknown): void {
    this.#attempt.host.checkpoint(this.#encode("the checkpoint", checkpoint));
  }

  /** What the last successful run of a stateful job left. */
  get state(): unknown {
    return decode(this.#attempt.start.state ?? "");
  }

  /** Sets what the next run of a stateful job gets, if this attempt succeeds. */
  setState(state: unknown): void {
    if (this.#attempt.start.state === undefined) {
      throw new PermanentFailure("only a job with `stateful: true` keeps state");
    }
    this.#attempt.state = this.#encode("the state", state);
  }

  /** Waits for a named lock. Release it, or declare it with `using`. */
  lock(name: string, options: LockOptions = {}): Promise<Lock> {
    return takeLock(this.#attempt, name, options);
  }

  /** Runs the function and records its result. On a replay, it gives the recorded result. */
  step<Result, Output = Jsonified<Result>>(
    name: string,
    run: (step: StepInfo) => Result | PromiseLike<Result>,
    options: StepOptions & { output?: StandardSchemaV1<unknown, Output> } = {},
  ): Promise<Output> {
    return runStep(this.#attempt, name, run, options) as Promise<Output>;
  }

  sleep(name: string, duration: Duration): Promise<void> {
    return waits.sleep(this.#attempt, name, duration);
  }

  sleepUntil(name: string, time: Date): Promise<void> {
    return waits.sleepUntil(this.#attempt, name, time);
  }

  /** Takes the oldest signal of this name that no step has taken, and gives its data. */
  waitFor<S extends SignalRef | string>(signal: S, options: Timeout = {}): Promise<DataOf<S>> {
    return waits.waitFor(this.#attempt, signal, options) as Promise<DataOf<S>>;
  }

  /** Waits until enough people have approved. It rejects with a `RejectedError` if one rejects. */
  approval(name: string, options: ApprovalRule & Timeout = {}): Promise<Approvals> {
    return waits.approval(this.#attempt, name, options);
  }

  /** Waits for the first of some signals, started children and an approval, and says which won. */
  first<const Options extends FirstOptions>(name: string, of: Options): Promise<Winner<Options>> {
    return waits.first(this.#attempt, name, of) as Promise<Winner<Options>>;
  }

  /** Runs a job as a child of this run, and gives its result. */
  call<J extends Job | string>(
    name: string,
    job: J,
    ...[input, options]: Arguments<InputOf<J>, ChildOptions>
  ): Promise<OutputOf<J>> {
    return children.call(this.#attempt, name, job, input, options) as Promise<OutputOf<J>>;
  }

  /** Starts a child, and goes on. Only a `detached` one outlives this run, and it has no result. */
  start<J extends Job | string>(
    name: string,
    job: J,
    ...[input, options]: Arguments<InputOf<J>, ChildOptions & { detached?: boolean }>
  ): Promise<Child<OutputOf<J>>> {
    return children.start(this.#attempt, name, job, input, options) as Promise<Child<OutputOf<J>>>;
  }

  /** Runs a child for each input. Once all have ended, it gives their results or the first error. */
  callMany<J extends Job | string>(
    name: string,
    job: J,
    inputs: Iterable<InputOf<J>>,
    options: Omit<ChildOptions, "key"> = {},
  ): Promise<OutputOf<J>[]> {
    return children.callMany(this.#attempt, name, job, inputs, options) as Promise<OutputOf<J>[]>;
  }

  /**
   * `Promise.all` for branches that also await things outside steps. While such a branch is at
   * work, a wait in another does not suspend the handler.
   */
  all<const Branches extends readonly (() => unknown)[]>(branches: Branches) {
    type Results = { -readonly [Index in keyof Branches]: Awaited<ReturnType<Branches[Index]>> };
    return this.#attempt.steps.all(branches) as Promise<Results>;
  }

  #encode(what: string, value: unknown): string {
    return this.#attempt.encode(what, value ?? null, this.#attempt.host.limits.value);
  }
}
