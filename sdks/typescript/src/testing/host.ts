/** Stands in for a worker and its server, for one attempt. */

import { Attempt } from "../attempt/attempt.js";
import type { Host } from "../attempt/host.js";
import { type Definition, invoke } from "../attempt/invoke.js";
import { Failure } from "../errors.js";
import { StepState } from "../generated/duely/v1/step.js";
import type { Outcome, Start, StepReport } from "../generated/duely/worker/v1/worker.js";
import type { StepBook } from "./book.js";
import type { Task } from "./tasks.js";
import type { TestOptions } from "./world.js";

/** What a run's attempts have reported. */
export interface Observed {
  log: string;
  progress: { fraction: number; message: string }[];
  checkpoint: string;
  locks: string[];
}

export class TestHost implements Host {
  readonly workerName = "test";
  readonly limits = { value: 64 << 10, body: 8 << 20 };
  readonly attempt: Attempt;
  finish: (outcome: Partial<Outcome>, error?: unknown) => void = () => {};
  readonly #values: string[] = [];

  constructor(
    start: Start,
    private readonly task: Task,
    private readonly book: StepBook,
    private readonly observed: Observed,
    private readonly options: TestOptions,
  ) {
    this.attempt = new Attempt(start, this);
  }

  run(definition: Definition): Promise<{ outcome: Partial<Outcome>; error: unknown }> {
    return new Promise((resolve) => {
      this.finish = (outcome, error) => {
        if (outcome.resultReference) outcome.result = this.#value(outcome.resultReference);
        resolve({ outcome, error });
      };
      void invoke(this.attempt, definition);
    });
  }

  secret(name: string): string {
    const value = this.options.secrets?.[name];
    if (value === undefined) throw new Failure(`the test gives no secret ${name}`);
    return value;
  }

  begin = () => !this.attempt.isStopped;
  stopped = () => undefined;
  touch() {}
  usesSteps() {}
  setIdle() {}

  log(text: string): void {
    this.observed.log += text;
  }

  progress(fraction: number, message: string): void {
    this.observed.progress.push({ fraction, message });
  }

  checkpoint(text: string): void {
    this.observed.checkpoint = text;
  }

  lock(name: string) {
    const fencingToken = this.options.busyLocks?.includes(name)
      ? new Promise<bigint>(() => {})
      : Promise.resolve(BigInt(this.observed.locks.push(name)));
    return { fencingToken, release: () => {} };
  }

  sendItems(items: string[]) {
    this.task.items.push(...items);
    return Promise.resolve();
  }

  readItems() {
    return Promise.resolve(this.task.items);
  }

  readOutcomes() {
    return [Buffer.from(this.task.outcomes ?? "")];
  }

  readValue(reference: string) {
    return Promise.resolve(this.#value(reference));
  }

  writeValue(text: string) {
    return Promise.resolve(String(this.#values.push(text) - 1));
  }

  readSteps() {
    return Promise.resolve(Array.from(this.book.entries.values(), (entry) => entry.record));
  }

  reportStep(report: StepReport): void {
    const { kind } = report;
    if (kind?.$case === "code" && kind.value.resultReference) {
      kind.value.result = this.#value(kind.value.resultReference);
    } else if (kind?.$case === "child" && kind.value.inputReference) {
      kind.value.input = this.#value(kind.value.inputReference);
    }
    const record = this.book.report(report);
    // Told that its step still waits, the handler is suspended, and so replays.
    const isHeld = this.options.replay && kind?.$case !== "child";
    this.attempt.news(isHeld ? { ...record, state: StepState.WAITING } : record);
  }

  #value(reference: string): string {
    return this.#values[Number(reference)]!;
  }
}
