/** Runs and their steps, as a client submits and reads them. */

import { currentContext } from "../attempt/context.js";
import { checkDate, type Duration, protoDuration } from "../duration.js";
import { refuseUnknown } from "../endpoint.js";
import { DuelyError } from "../errors.js";
import { RunState as States } from "../generated/duely/v1/job.js";
import type * as api from "../generated/duely/v1/run.js";
import { type RunStep as ApiStep, StepKind, StepState } from "../generated/duely/v1/step.js";
import { decode, encode, validate } from "../json.js";
import { type InputOf, type Job, type Params, paramTexts, toJob } from "../refs.js";

export type RunState = Lowercase<Exclude<keyof typeof States, "UNSPECIFIED">>;

const ENDED: RunState[] = ["succeeded", "failed", "cancelled", "skipped", "missed"];

/** A run is due now, unless it has `at` or `delay`. */
export interface RunOptions {
  /** A second submission with the same job and key gives the first one's run. */
  key?: string;
  params?: Params;
  at?: Date;
  delay?: Duration;
  /** In a handler, the default is the attempt's. */
  traceparent?: string;
  /** To find the run by. */
  tags?: Params;
  /** In place of the job's. Higher goes first. */
  priority?: number;
}

/** A run must match all that are given. */
export interface RunFilter {
  job?: Job | string;
  key?: string;
  tags?: Params;
  /** The run's own, and not its job's defaults. */
  params?: Params;
  states?: readonly RunState[];
}

export type NewRun<J extends Job | string = Job | string> = RunOptions & {
  job: J;
} & (undefined extends InputOf<J> ? { input?: InputOf<J> } : { input: InputOf<J> });

/** A stored run. */
export interface Submitted<Output = unknown> {
  readonly id: string;
  /** Its key was known, so this is the earlier run. */
  readonly duplicate: boolean;
  readonly job: Job<unknown, Output>;
}

/** A run as it stood when it was read. */
export interface Run {
  id: string;
  job: string;
  key: string;
  state: RunState;
  hasEnded: boolean;
  /** What it waits for, or why it ended as it did. */
  reason: string;
  /** The error of the latest attempt that had one, or an empty text. */
  error: string;
  result: unknown;
  /** The bytes of a result that a list leaves out for its size, or 0. `Client.run` gives it. */
  resultSize: number;
  params: Record<string, string>;
  tags: Record<string, string>;
  /** The most attempts that one of its tasks has had. */
  attemptCount: number;
  /** The run whose step started this one. */
  caller: string | undefined;
  due: Date | undefined;
  started: Date | undefined;
  ended: Date | undefined;
}

export interface RunStep {
  name: string;
  kind: Lowercase<Exclude<keyof typeof StepKind, "UNSPECIFIED">>;
  state: Lowercase<Exclude<keyof typeof StepState, "UNSPECIFIED">>;
  result: unknown;
  /** The bytes of a result that a list leaves out for its size, or 0. `Client.step` gives it. */
  resultSize: number;
  error: string;
  /** How often its function has run and been recorded. */
  tries: number;
  /** The run that it started. */
  child: string | undefined;
  /** What it waits or waited for, in words. */
  waitsFor: string;
  decisions: { actor: string; approved: boolean; note: string }[];
  /** The handler made it after its run was cancelled. */
  undoes: boolean;
  started: Date | undefined;
  ended: Date | undefined;
  /** While it waits: the end of its sleep or its backoff, or its timeout. */
  until: Date | undefined;
}

/** An awaited run ended in another state than `succeeded`. */
export class RunFailedError extends DuelyError {
  constructor(readonly run: Run) {
    const text = [`run ${run.id} of ${run.job} ended as ${run.state}`, run.reason];
    if (!run.reason.includes(run.error)) text.push(run.error);
    super(text.filter(Boolean).join(": "));
  }
}

/** @internal */
export function toSubmission(run: NewRun) {
  const { job, input, key, params, at, delay, traceparent, tags, priority } = run;
  if (priority !== undefined && priority !== (priority | 0)) {
    throw new RangeError(`priority: expected an integer of 32 bits, not ${priority}`);
  }
  if (at !== undefined && delay !== undefined) throw new TypeError("give at or delay, not both");
  let when: api.Submission["when"];
  if (at !== undefined) when = { $case: "at", value: checkDate("at", at) };
  if (delay !== undefined) when = { $case: "delay", value: protoDuration("delay", delay)! };
  return {
    job: toJob(job).name,
    input: encode("the input", input),
    key,
    params: paramTexts(params),
    when,
    traceparent: traceparent ?? currentContext()?.traceparent,
    tags: paramTexts(tags, "tags"),
    priority,
  };
}

/** @internal */
export function toFilter(filter: RunFilter) {
  refuseUnknown(filter, ["job", "key", "tags", "params", "states"]);
  const { job, key, tags, params, states = [] } = filter;
  return {
    job: job === undefined ? "" : toJob(job).name,
    key,
    tags: paramTexts(tags, "tags"),
    params: paramTexts(params),
    states: states.map((state) => {
      const number = States[state.toUpperCase() as keyof typeof States];
      if (!number) throw new RangeError(`states: a run has no state "${state}"`);
      return number;
    }),
  };
}

/** @internal */
export function toRun(run: api.Run): Run {
  const state = word<RunState>(States[run.state]);
  return {
    id: run.id,
    job: run.job,
    key: run.key,
    reason: run.reason,
    params: run.params,
    tags: run.tags,
    attemptCount: run.attemptCount,
    due: run.due,
    started: run.started,
    ended: run.ended,
    state,
    hasEnded: ENDED.includes(state),
    error: run.attempts.findLast((attempt) => attempt.error)?.error ?? "",
    result: decode(run.result),
    resultSize: run.result ? 0 : Number(run.resultSize),
    caller: run.caller || undefined,
  };
}

/** @internal */
export function resultOf(ended: Run, job: Job | string | undefined): Promise<unknown> {
  if (ended.state !== "succeeded") throw new RunFailedError(ended);
  const schema = job ? toJob(job).output : undefined;
  return validate(`the result of run ${ended.id}`, schema, ended.result);
}

/** @internal */
export function toStep(step: ApiStep): RunStep {
  const { name, error, tries, waitsFor, undoes, started, ended, until } = step;
  return {
    ...{ name, error, tries, waitsFor, undoes, started, ended, until },
    kind: word(StepKind[step.kind]),
    state: word(StepState[step.state]),
    result: decode(step.result),
    resultSize: Number(step.resultSize),
    child: step.child || undefined,
    decisions: step.decisions.map(({ actor, approved, note }) => ({ actor, approved, note })),
  };
}

/**
 * A later release may have a value that this one lacks.
 * @internal
 */
export function word<Word>(name: string | undefined): Word {
  return (name ?? "unknown").toLowerCase() as Word;
}
