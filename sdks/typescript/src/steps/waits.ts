/** Steps that wait: for a time, a signal, an approval, or the first of several. */

import type { Attempt } from "../attempt/attempt.js";
import { checkDate, type Duration, micros, millis } from "../duration.js";
import type { ApprovalRule } from "../fields.js";
import { StepKind } from "../generated/duely/v1/step.js";
import { decode } from "../json.js";
import { type DataOf, type SignalRef, toSignal } from "../refs.js";
import { type Child, schemaOf, timeoutUs } from "./children.js";
import { read, wholeNumber } from "./code.js";
import type { Begin, Request } from "./steps.js";

export interface Timeout {
  /** After this, the wait rejects with a `StepTimeoutError`. Default: never. */
  timeout?: Duration;
}

export interface Approvals {
  approvals: { by: string; note: string }[];
}

export interface FirstOptions extends Timeout {
  signals?: readonly (SignalRef | string)[];
  /** From `ctx.start`. Those that lose go on. */
  children?: readonly Child<unknown>[];
  approval?: ApprovalRule;
}

type SignalWinner<S> = S extends { name: infer Name }
  ? { kind: "signal"; name: Name; value: DataOf<S> }
  : { kind: "signal"; name: S; value: unknown };

type ChildWinner<C> =
  C extends Child<infer Output> ? { kind: "child"; name: string; value: Output } : never;

type Given<Options, Key> = Key extends keyof Options ? NonNullable<Options[Key]> : never;
type Each<List> = List extends readonly (infer Element)[] ? Element : never;

/** Which wait came first. `name` is the signal's, or that of the step that started the child. */
export type Winner<Options extends FirstOptions = FirstOptions> =
  | SignalWinner<Each<Given<Options, "signals">>>
  | ChildWinner<Each<Given<Options, "children">>>
  | ("approval" extends keyof Options
      ? { kind: "approval"; name?: undefined; value: Approvals }
      : never);

export function sleep(attempt: Attempt, name: string, duration: Duration): Promise<void> {
  return attempt.steps.call(name, async (begin) => {
    const end = { $case: "durationUs", value: micros(millis("duration", duration)) } as const;
    await wait(attempt, begin, name, StepKind.SLEEP, { kind: { $case: "sleep", value: { end } } });
  });
}

export function sleepUntil(attempt: Attempt, name: string, time: Date): Promise<void> {
  return attempt.steps.call(name, async (begin) => {
    const end = { $case: "untilUs", value: micros(checkDate("time", time).getTime()) } as const;
    await wait(attempt, begin, name, StepKind.SLEEP, { kind: { $case: "sleep", value: { end } } });
  });
}

export function waitFor(attempt: Attempt, signal: SignalRef | string, options: Timeout) {
  const { name, schema } = toSignal(signal);
  return attempt.steps.call(name, async (begin) => {
    const { text } = await wait(attempt, begin, name, StepKind.SIGNAL, {
      timeoutUs: timeoutUs(options.timeout),
      kind: { $case: "signal", value: name },
    });
    return await read(`the signal ${name}`, schema, text);
  });
}

export function approval(attempt: Attempt, name: string, options: ApprovalRule & Timeout) {
  return attempt.steps.call(name, async (begin) => {
    const { text } = await wait(attempt, begin, name, StepKind.APPROVAL, {
      timeoutUs: timeoutUs(options.timeout),
      kind: { $case: "approval", value: checkRule(options) },
    });
    return decode(text) as Approvals;
  });
}

export function first(attempt: Attempt, name: string, options: FirstOptions): Promise<unknown> {
  return attempt.steps.call(name, async (begin) => {
    const signals = (options.signals ?? []).map(toSignal);
    const children = options.children ?? [];
    const value = {
      signals: signals.map((signal) => signal.name),
      children: children.map((child) => child.step),
      approval: options.approval && checkRule(options.approval),
    };
    const { record, text } = await wait(attempt, begin, name, StepKind.FIRST, {
      timeoutUs: timeoutUs(options.timeout),
      kind: { $case: "first", value },
    });
    const { winner, winnerKind } = record;
    if (winnerKind === StepKind.APPROVAL) return { kind: "approval", value: decode(text) };
    const [kind, schema] =
      winnerKind === StepKind.CHILD
        ? ["child", schemaOf(children.find((child) => child.step === winner))]
        : ["signal", signals.find((signal) => signal.name === winner)?.schema];
    return { kind, name: winner, value: await read(`the ${kind} ${winner}`, schema, text) };
  });
}

async function wait(attempt: Attempt, begin: Begin, name: string, kind: StepKind, asks: Request) {
  const record = await attempt.steps.advance(begin(name, kind, () => asks));
  return { record, text: await attempt.steps.value(record) };
}

function checkRule({ count, role, notSubmitter, description }: ApprovalRule) {
  return { count: wholeNumber("count", count), role, notSubmitter, description };
}
