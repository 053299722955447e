/** Running a job with no server, on a clock that the test controls. */

import type { RunStep } from "../client/runs.js";
import { type Duration, millis } from "../duration.js";
import { DuelyError } from "../errors.js";
import { StepKind, StepState } from "../generated/duely/v1/step.js";
import { decode, encode, validate } from "../json.js";
import { type Arguments, type InputOf, type Job, type OutputOf, toSignal } from "../refs.js";
import type { SentWith, SignalRef } from "../refs.js";
import { registries } from "../registry.js";
import { FakeRun } from "./run.js";
import { type TestOptions, World } from "./world.js";

export type TestStep = Pick<RunStep, "name" | "kind" | "state" | "result" | "error" | "tries">;

interface Decision {
  /** It may be left out while only one step waits for approval. */
  step?: string;
  /** Default: `tester`. */
  by?: string;
  note?: string;
}

/** Makes a run of the job. Nothing runs until a method of it is called. */
export function testRun<J extends Job>(
  job: J,
  ...[input, options = {}]: Arguments<InputOf<J>, TestOptions>
): TestRun<OutputOf<J>> {
  const registry = registries.get(job);
  const world = registry && new World(registry, options);
  const code = world?.code(job.name);
  if (!world || !code) throw new TypeError(`testRun: the job ${job.name} has no function here`);
  return new TestRun(new FakeRun(world, job.name, code, encode("the input", input), options), job);
}

export class TestRun<Output> {
  readonly #run: FakeRun;
  readonly #job: Job;

  /** @internal */
  constructor(run: FakeRun, job: Job) {
    this.#run = run;
    this.#job = job;
  }

  get state(): "running" | "waiting" | "succeeded" | "failed" | "cancelled" {
    return this.#run.end?.state ?? (this.#run.waiting.length ? "waiting" : "running");
  }

  /** The clock of its waits. `Date.now()` is not changed. */
  get now(): Date {
    return new Date(this.#run.world.now);
  }

  /** How often its handler has been started. */
  get attempts(): number {
    return this.#run.attempts;
  }

  get steps(): TestStep[] {
    return [...this.#run.books].flatMap(([task, book]) =>
      Array.from(book.entries.values(), ({ record, tries }) => ({
        name: task === "main" ? record.name : `${task}/${record.name}`,
        kind: StepKind[record.kind].toLowerCase() as TestStep["kind"],
        state: StepState[record.state].toLowerCase() as TestStep["state"],
        result: decode(record.value),
        error: record.error,
        tries,
      })),
    );
  }

  get log(): string {
    return this.#run.observed.log;
  }

  get progress(): readonly { fraction: number; message: string }[] {
    return this.#run.observed.progress;
  }

  get checkpoint(): unknown {
    return decode(this.#run.observed.checkpoint);
  }

  /** What a stateful job's next run would get. */
  get savedState(): unknown {
    return decode(this.#run.state);
  }

  /** The named locks that it has taken, in order. */
  get locks(): readonly string[] {
    return this.#run.observed.locks;
  }

  /** Runs it to its end, skipping over time. It rejects with whatever the handler threw. */
  async result(): Promise<Output> {
    const { world } = this.#run;
    await world.settle();
    while (!this.#run.end) {
      if (world.nextTime === Infinity) {
        const steps = this.#run.waiting.map((entry) => entry.record.name).join(", ");
        throw new DuelyError(`the run would wait for ever, at the step ${steps}`);
      }
      await world.advanceTo(world.nextTime);
    }
    const { state, error, result } = this.#run.end;
    if (state !== "succeeded") throw error;
    return (await validate("the result", this.#job.output, decode(result))) as Output;
  }

  /** Runs it until it has ended or waits. No time passes. */
  settle(): Promise<void> {
    return this.#run.world.settle();
  }

  /** Lets this much time pass. */
  advance(duration: Duration): Promise<void> {
    const { world } = this.#run;
    return world.advanceTo(world.now + millis("duration", duration));
  }

  async signal<S extends SignalRef | string>(
    signal: S,
    ...[data]: Arguments<SentWith<S>, never>
  ): Promise<void> {
    if (this.#run.end) throw new DuelyError(`the run has ended as ${this.#run.end.state}`);
    this.#run.signals.push({ name: toSignal(signal).name, data: encode("the data", data) });
    await this.settle();
  }

  approve(decision: Decision = {}): Promise<void> {
    return this.#decide(true, decision);
  }

  reject(decision: Decision = {}): Promise<void> {
    return this.#decide(false, decision);
  }

  /** Cancels it where it is now, even in the middle of an attempt, and lets it undo its work. */
  cancel(): Promise<void> {
    this.#run.cancel();
    return this.settle();
  }

  /** The run that one of its steps has started. */
  child(step: string): TestRun<unknown> {
    const child = this.#run.book.entries.get(step)?.child;
    if (!(child instanceof FakeRun)) throw new DuelyError(`no step ${step} has started a child`);
    return new TestRun(child, { name: child.job });
  }

  async #decide(isApproved: boolean, { step, by = "tester", note = "" }: Decision): Promise<void> {
    await this.settle();
    const found = this.#run.waiting.filter(
      ({ approval, record }) => approval && (step ?? record.name) === record.name,
    );
    if (found.length !== 1) {
      const named = step === undefined ? "" : ` named ${step}`;
      throw new DuelyError(`${found.length} steps${named} wait for approval, and not one`);
    }
    this.#run.book.decide(found[0]!, isApproved, by, note);
    await this.settle();
  }
}
