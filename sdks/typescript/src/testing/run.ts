/** One run in a test: its tasks, their attempts, and what the server would keep of them. */

import { micros } from "../duration.js";
import { CancelledError, DuelyError } from "../errors.js";
import { StepState } from "../generated/duely/v1/step.js";
import { type Child, Ending, Phase, Start } from "../generated/duely/worker/v1/worker.js";
import { encode } from "../json.js";
import { paramTexts } from "../refs.js";
import { StepBook } from "./book.js";
import { type Observed, TestHost } from "./host.js";
import { type End, type Plan, plan, type Task } from "./tasks.js";
import type { Code, Scheduled, TestOptions, World } from "./world.js";

/** A replay of a handler did something else than the attempt before it. */
export class NondeterminismError extends DuelyError {}

export class FakeRun implements Scheduled {
  readonly id: string;
  readonly observed: Observed = { log: "", progress: [], checkpoint: "", locks: [] };
  readonly signals: { name: string; data: string }[] = [];
  /** By the name of each task so far. */
  readonly books = new Map<string, StepBook>();
  end: End | undefined;
  /** What a stateful job's next run would get. */
  state: string;
  attempts = 0;
  readonly #plan: Plan;
  readonly #due: number;
  #task!: Task;
  #book!: StepBook;
  #attemptNumber = 0;
  /** Unset while the task can run at once. */
  #awaited: string[] | undefined;
  #host: TestHost | undefined;
  #isCancelled = false;

  constructor(
    readonly world: World,
    readonly job: string,
    private readonly code: Code,
    private readonly input: string,
    private readonly options: TestOptions,
  ) {
    this.id = `r-${world.runs.push(this)}`;
    this.#due = world.now;
    this.state = encode("the state", options.state);
    this.#plan = plan(code, options.shards ?? 1);
    this.#proceed(this.#plan.next());
    this.observed.checkpoint = encode("the checkpoint", options.checkpoint);
  }

  get waiting() {
    return this.end ? [] : this.#book.waiting;
  }

  get nextTime(): number {
    return this.waiting.reduce((least, entry) => Math.min(least, entry.until), Infinity);
  }

  get book(): StepBook {
    return this.#book;
  }

  poll(): boolean {
    if (this.end) return false;
    this.#book.poll();
    const isOver = (name: string) =>
      this.#book.entries.get(name)?.record.state !== StepState.WAITING;
    return this.#awaited?.some(isOver) ?? true;
  }

  async work(): Promise<void> {
    const end = await this.#attempt();
    if (!end) return;
    const isRepeated = this.options.replay && end.state === "succeeded" && this.#book.entries.size;
    if (isRepeated && !this.#isCancelled) {
      const again = await this.#attempt();
      if (again?.state !== "succeeded" || again.result !== end.result) {
        const then = again?.result || again?.message || "something else";
        const gave = `gave ${end.result || "nothing"}, and then on a replay ${then}`;
        throw new NondeterminismError(`the job ${this.job} ${gave}: compute that in a step`);
      }
    }
    this.#book.cancel();
    if (this.#isCancelled) this.#endCancelled();
    else {
      this.state = end.saved ?? this.state;
      this.#proceed(this.#plan.next(end));
    }
  }

  cancel(): void {
    if (this.end || this.#isCancelled) return;
    this.#isCancelled = true;
    this.#book.cancel();
    this.#awaited = undefined;
    if (this.#host) this.#host.attempt.stop(Ending.CANCELLED);
    else if (!this.#book.entries.size) this.#endCancelled();
  }

  /** Gives nothing if the task needs another attempt. */
  async #attempt(): Promise<End | undefined> {
    const recorded = [...this.#book.entries.keys()];
    const wasCancelled = this.#isCancelled;
    if (this.#task.phase === Phase.SPLIT) this.#task.items.length = 0;
    const host = new TestHost(this.#start(), this.#task, this.#book, this.observed, this.options);
    this.#host = host;
    this.attempts++;
    const { outcome, error } = await host.run(this.code.definition);
    this.#host = undefined;
    this.#awaited = undefined;
    if (this.#isCancelled && !wasCancelled && outcome.steps) return undefined;

    const missed = recorded.find((name) => !host.attempt.steps.begun.has(name));
    if (missed !== undefined) {
      const why = "what decides on a step or its name must come from the input or from steps";
      const message = `a replay of the job ${this.job} did not reach the step ${missed}: ${why}`;
      throw new NondeterminismError(message, { cause: error });
    }
    if (outcome.ending === Ending.SUSPENDED) {
      this.#awaited = outcome.steps?.awaited;
      return undefined;
    }
    const state = outcome.ending === Ending.SUCCEEDED ? "succeeded" : "failed";
    const { result = "", error: message = "", state: saved } = outcome;
    return { state, result, message, error, saved };
  }

  #start(): Start {
    const { options, id, job, input } = this;
    const { fields } = this.code;
    const { name, phase, shard, shards, items, isBatched } = this.#task;
    return Start.create({
      ...{ job, input, phase, shard, shards, runId: id, task: name, taskKey: `${id}/${name}` },
      attemptNumber: this.#attemptNumber++,
      params: paramTexts({ ...fields.params, ...options.params }),
      dueUs: micros(this.#due),
      secrets: [...(fields.secrets ?? Object.keys(options.secrets ?? {}))],
      items: { count: items.length, batched: isBatched },
      lock: fields.lock ?? (options.fencingToken === undefined ? "" : "lock"),
      fencingToken: options.fencingToken ?? 1n,
      state: fields.stateful || options.state !== undefined ? this.state : undefined,
      checkpoint: this.observed.checkpoint,
      hasSteps: this.#book.entries.size > 0,
      cancelled: this.#isCancelled,
    });
  }

  #proceed(next: IteratorResult<Task, End>): void {
    if (next.done) {
      this.end = next.value;
      return;
    }
    this.#task = next.value;
    this.#attemptNumber = this.options.attemptNumber ?? 1;
    this.observed.checkpoint = "";
    this.#book = new StepBook({
      now: () => this.world.now,
      signals: this.signals,
      startChild: (child) => this.#startChild(child),
    });
    this.books.set(this.#task.name, this.#book);
  }

  #startChild({ job, input, params }: Child): FakeRun | undefined {
    const code = this.world.childCode(job);
    const { secrets, busyLocks, replay } = this.options;
    return (
      code && new FakeRun(this.world, job, code, input, { params, secrets, busyLocks, replay })
    );
  }

  #endCancelled(): void {
    const error = new CancelledError("the run was cancelled");
    this.end = { state: "cancelled", result: "", message: error.message, error };
  }
}
