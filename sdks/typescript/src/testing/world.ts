/** The clock and the runs of one test. */

import type { Definition } from "../attempt/invoke.js";
import type { JobFields } from "../fields.js";
import { type Params, toJob } from "../refs.js";
import type { Registry } from "../registry.js";

export interface TestOptions {
  /** Over the job's own. */
  params?: Params;
  secrets?: Readonly<Record<string, string>>;
  /** What the last run of a stateful job left. */
  state?: unknown;
  checkpoint?: unknown;
  /** Of the first attempt. Default: 1. */
  attemptNumber?: number;
  /** For a job with `shards: "auto"`, or a broadcast. Default: 1. */
  shards?: number;
  /** Of the job's lock. Default: 1. */
  fencingToken?: bigint;
  /** Named locks that the handler waits for in vain. */
  busyLocks?: readonly string[];
  /** When the run is due, and where the clock of its waits begins. */
  now?: Date;
  /** Starts the handler again from the top after every step, and once more after its end. */
  replay?: boolean;
  /** By a job's name: what stands in for it as a child. Other children run for real. */
  fakes?: Readonly<Record<string, (input: never) => unknown>>;
}

/** What the world needs of a run. */
export interface Scheduled {
  /** Ends the waits that can end, and says whether it has work to do. */
  poll(): boolean;
  work(): Promise<void>;
  /** When the next of its waits ends by itself. */
  readonly nextTime: number;
}

export interface Code {
  definition: Definition;
  fields: JobFields;
}

export class World {
  now: number;
  readonly runs: Scheduled[] = [];
  #settled = Promise.resolve();

  constructor(
    private readonly registry: Registry,
    readonly options: TestOptions,
  ) {
    this.now = options.now?.getTime() ?? Date.now();
  }

  get nextTime(): number {
    return this.runs.reduce((least, run) => Math.min(least, run.nextTime), Infinity);
  }

  code(job: string): Code | undefined {
    const fields = this.registry.fields(job) ?? {};
    const definition = this.registry.definition(toJob(fields.run?.handler ?? job).name);
    return definition && { definition, fields };
  }

  childCode(job: string): Code | undefined {
    const { fakes = {} } = this.options;
    if (!Object.hasOwn(fakes, job)) return this.code(job);
    return { definition: { main: (ctx, input) => fakes[job]!(input as never) }, fields: {} };
  }

  /** Runs attempts, one at a time, until every run has ended or waits. */
  settle(): Promise<void> {
    return (this.#settled = this.#settled.then(async () => {
      for (let run; (run = this.runs.find((it) => it.poll()));) await run.work();
    }));
  }

  /** Stops at each time on the way at which a wait ends. */
  async advanceTo(time: number): Promise<void> {
    do {
      await this.settle();
      this.now = Math.min(this.nextTime, time);
      await this.settle();
    } while (this.now < time);
  }
}
