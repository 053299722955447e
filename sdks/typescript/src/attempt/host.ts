import type {
  Ending,
  Outcome,
  StepRecord,
  StepReport,
} from "../generated/duely/worker/v1/worker.js";

export interface Limits {
  /** The most bytes of a state, a checkpoint or an item, and of any value within a report. */
  value: number;
  /** The most bytes of a result or of a child's input. */
  body: number;
}

/** What an attempt needs from whoever runs it: a worker, or the test kit. */
export interface Host {
  readonly workerName: string;
  readonly limits: Limits;
  secret(name: string): string;
  /** Whether the handler's first line may run. If not, the attempt is over. */
  begin(): boolean;
  /** Why the attempt must stop, if it must. It knows this even while the event loop is blocked. */
  stopped(): Ending | undefined;
  /** `error` is what the handler threw. */
  finish(outcome: Partial<Outcome>, error?: unknown): void;

  log(text: string): void;
  progress(fraction: number, message: string): void;
  checkpoint(text: string): void;
  /** Puts off the `stall_timeout`. */
  touch(): void;
  /** `release` also gives up the wait. */
  lock(name: string): { fencingToken: Promise<bigint>; release: () => void };

  /** Resolves once the items are committed. */
  sendItems(items: string[]): Promise<void>;
  readItems(): Promise<string[]>;
  readOutcomes(): AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
  readValue(reference: string): Promise<string>;
  writeValue(text: string): Promise<string>;

  usesSteps(): void;
  readSteps(): Promise<StepRecord[]>;
  /** `Attempt.news` gets the answer. */
  reportStep(report: StepReport): void;
  /** Idle time does not count towards the `timeout`. */
  setIdle(isIdle: boolean): void;
}
