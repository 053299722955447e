/** The steps of one task, with the rules that the server has for them. */

import type { Approval } from "../generated/duely/v1/job.js";
import { StepKind, StepState } from "../generated/duely/v1/step.js";
import {
  type Child,
  type StepCode,
  StepRecord,
  type StepReport,
} from "../generated/duely/worker/v1/worker.js";

const BACKOFF = 1000;
const MAX_BACKOFF = 300_000;
const MOST_STEPS = 10_000;
const KINDS = {
  code: StepKind.CODE,
  sleep: StepKind.SLEEP,
  signal: StepKind.SIGNAL,
  approval: StepKind.APPROVAL,
  child: StepKind.CHILD,
  first: StepKind.FIRST,
};

/** What a step needs of its child. */
export interface ChildRun {
  readonly id: string;
  readonly end: { state: string; result: string; message: string } | undefined;
  cancel(): void;
}

export interface Entry {
  record: StepRecord;
  tries: number;
  /** The end of its sleep or its backoff, or its timeout. */
  until: number;
  signals: string[];
  children: string[];
  approval?: Approval | undefined;
  approvals: { by: string; note: string }[];
  child?: ChildRun;
}

export interface Surroundings {
  now(): number;
  /** The signals that no step has taken, oldest first. */
  signals: { name: string; data: string }[];
  startChild(child: Child): ChildRun | undefined;
}

export class StepBook {
  readonly entries = new Map<string, Entry>();

  constructor(private readonly around: Surroundings) {}

  get waiting(): Entry[] {
    return [...this.entries.values()].filter(({ record }) => record.state === StepState.WAITING);
  }

  /** Gives the step's new record. */
  report({ name, kind: request, timeoutUs }: StepReport): StepRecord {
    if (!request) throw new TypeError(`the step ${name} is of no kind`);
    const kind = request.$case === "cancelled" ? request.value : KINDS[request.$case];
    const entry = this.entries.get(name) ?? newEntry(name, kind);
    this.entries.set(name, entry);
    const now = this.around.now();
    entry.until = timeoutUs === undefined ? Infinity : now + Number(timeoutUs) / 1000;
    set(entry, StepState.WAITING);
    if (this.entries.size > MOST_STEPS) {
      return fail(entry, StepState.FAILED, `is past the limit of ${MOST_STEPS} steps`);
    }
    switch (request.$case) {
      case "cancelled":
        return set(entry, StepState.CANCELLED);
      case "code":
        return recordCode(entry, request.value, now);
      case "child":
        return this.#startChild(entry, request.value);
      case "sleep": {
        const { $case, value } = request.value.end!;
        entry.until = ($case === "durationUs" ? now : 0) + Number(value) / 1000;
        break;
      }
      case "signal":
        entry.signals = [request.value];
        break;
      case "approval":
        entry.approval = request.value;
        break;
      case "first":
        Object.assign(entry, request.value);
    }
    return this.#poll(entry);
  }

  poll(): void {
    for (const entry of this.waiting) this.#poll(entry);
  }

  decide(entry: Entry, isApproved: boolean, by: string, note: string): void {
    if (!isApproved) {
      fail(entry, StepState.REJECTED, `was rejected by ${by}${note && `: ${note}`}`);
      return;
    }
    if (entry.approvals.some((it) => it.by === by)) throw new Error(`${by} has approved already`);
    const { approvals } = entry;
    if (approvals.push({ by, note }) < (entry.approval?.count || 1)) return;
    const value = JSON.stringify({ approvals });
    set(entry, StepState.SUCCEEDED, { value, winnerKind: StepKind.APPROVAL });
  }

  /** Ends every wait, and every child that is not detached. */
  cancel(): void {
    for (const entry of this.waiting) {
      set(entry, StepState.CANCELLED);
      entry.child?.cancel();
    }
  }

  #startChild(entry: Entry, request: Child): StepRecord {
    const child = this.around.startChild(request);
    if (!child) {
      return fail(entry, StepState.FAILED, `needs the job ${request.job}: give it in \`fakes\``);
    }
    entry.child = child;
    return set(entry, request.detached ? StepState.SUCCEEDED : StepState.WAITING, {
      child: child.id,
    });
  }

  #poll(entry: Entry): StepRecord {
    const { signals } = this.around;
    const index = signals.findIndex(({ name }) => entry.signals.includes(name));
    if (index >= 0) {
      const { name: winner, data: value } = signals.splice(index, 1)[0]!;
      return set(entry, StepState.SUCCEEDED, { value, winner, winnerKind: StepKind.SIGNAL });
    }
    const end = entry.child?.end;
    if (end?.state === "succeeded") return set(entry, StepState.SUCCEEDED, { value: end.result });
    if (end) return fail(entry, StepState.FAILED, `has a child that ${end.state}: ${end.message}`);
    for (const winner of entry.children) {
      const { state, value, error, noRetry } = this.entries.get(winner)!.record;
      if (state === StepState.WAITING) continue;
      return set(entry, state, { value, error, noRetry, winner, winnerKind: StepKind.CHILD });
    }
    if (this.around.now() < entry.until) return entry.record;
    if (entry.record.kind === StepKind.SLEEP) return set(entry, StepState.SUCCEEDED);
    if (entry.record.kind === StepKind.CODE) return set(entry, StepState.QUEUED);
    entry.child?.cancel();
    return fail(entry, StepState.TIMED_OUT, "timed out");
  }
}

function newEntry(name: string, kind: StepKind): Entry {
  const record = StepRecord.create({ name, kind });
  return { record, tries: 0, until: Infinity, signals: [], children: [], approvals: [] };
}

function recordCode(entry: Entry, code: StepCode, now: number): StepRecord {
  const { retry, error } = code;
  entry.tries++;
  if (!error) return set(entry, StepState.SUCCEEDED, { value: code.result, error });
  if (code.noRetry || entry.tries >= (retry?.attempts ?? 1)) {
    return fail(entry, StepState.FAILED, `failed: ${error}`, code.noRetry);
  }
  const backoff = (span(retry?.backoff) ?? BACKOFF) * 2 ** (entry.tries - 1);
  const capped = Math.min(backoff, span(retry?.maxBackoff) ?? MAX_BACKOFF);
  entry.until = now + Math.max(capped, Number(code.retryAfterUs) / 1000);
  return set(entry, StepState.WAITING, { error });
}

function span(duration: { seconds: bigint; nanos: number } | undefined): number | undefined {
  return duration && Number(duration.seconds) * 1000 + duration.nanos / 1e6;
}

function fail(entry: Entry, state: StepState, what: string, noRetry = true): StepRecord {
  return set(entry, state, { error: `the step ${entry.record.name} ${what}`, noRetry });
}

function set(entry: Entry, state: StepState, fields: Partial<StepRecord> = {}): StepRecord {
  entry.record = { ...entry.record, ...fields, state, revision: entry.record.revision + 1 };
  return entry.record;
}
