/** Steps that start other runs. */

import type { StandardSchemaV1 } from "@standard-schema/spec";

import type { Attempt } from "../attempt/attempt.js";
import { type Duration, micros, millis } from "../duration.js";
import { StepError } from "../errors.js";
import { StepKind } from "../generated/duely/v1/step.js";
import { type Job, type Params, paramTexts, toJob } from "../refs.js";
import { read } from "./code.js";
import { type Begin, errorOf, type Step } from "./steps.js";

export interface ChildOptions {
  params?: Params;
  /** Lets a signal find the child by its job and key. */
  key?: string;
  /** After this, the child is cancelled and the step rejects with a `StepTimeoutError`. */
  timeout?: Duration;
}

/** A child run that has started. */
export interface Child<Output> {
  /** The name of the step that started it. */
  readonly step: string;
  readonly runId: string;
  /** Waits for its result. */
  result(): Promise<Output>;
}

type Options = ChildOptions & { detached?: boolean };

const schemas = new WeakMap<Child<unknown>, StandardSchemaV1 | undefined>();

export function schemaOf(child: Child<unknown> | undefined): StandardSchemaV1 | undefined {
  return child && schemas.get(child);
}

export function timeoutUs(timeout: Duration | undefined): bigint | undefined {
  return timeout === undefined ? undefined : micros(millis("timeout", timeout));
}

export function call(
  attempt: Attempt,
  name: string,
  job: Job | string,
  input: unknown,
  options: ChildOptions = {},
): Promise<unknown> {
  return attempt.steps.call(name, (begin) => {
    const ref = toJob(job);
    return result(attempt, childStep(attempt, begin, name, ref, input, options), ref.output);
  });
}

export function start(
  attempt: Attempt,
  name: string,
  job: Job | string,
  input: unknown,
  options: Options = {},
): Promise<Child<unknown>> {
  const { steps } = attempt;
  return steps.call(name, async (begin) => {
    const ref = toJob(job);
    const step = childStep(attempt, begin, name, ref, input, options);
    const record = await steps.advance(step, { untilStarted: true });
    // Nobody may ever ask for the result of a child that could not start.
    if (!record.child) throw errorOf(record);
    const schema = options.detached ? undefined : ref.output;
    const child = {
      step: step.name,
      runId: record.child,
      result: () => steps.call(name, () => result(attempt, step, schema)),
    };
    schemas.set(child, schema);
    return child;
  });
}

export function callMany(
  attempt: Attempt,
  name: string,
  job: Job | string,
  inputs: Iterable<unknown>,
  options: ChildOptions,
): Promise<unknown[]> {
  const { steps } = attempt;
  return steps.call(name, async (begin) => {
    const ref = toJob(job);
    const children = Array.from(inputs, (input, index) =>
      childStep(attempt, begin, `${name}/${index}`, ref, input, options),
    );
    const starts = children.map((step) => steps.advance(step, { untilStarted: true }));
    await Promise.allSettled(starts);
    await Promise.all(starts);

    const results: unknown[] = [];
    const errors: StepError[] = [];
    // The last is likely to end last, so this order wakes the handler least often.
    for (const step of children.reverse()) {
      try {
        results.push(await result(attempt, step, ref.output));
      } catch (error) {
        if (!(error instanceof StepError)) throw error;
        errors.push(error);
      }
    }
    const [error, ...others] = errors.reverse();
    if (!error) return results.reverse();
    error.others = others;
    throw error;
  });
}

function childStep(
  attempt: Attempt,
  begin: Begin,
  name: string,
  job: Job,
  input: unknown,
  { params, key, detached, timeout }: Options,
): Step {
  const { host } = attempt;
  return begin(name, StepKind.CHILD, async () => {
    const text = attempt.encode(`the input of the step ${name}`, input, host.limits.body);
    const given = attempt.isLarge(text)
      ? { inputReference: await host.writeValue(text) }
      : { input: text };
    const value = { job: job.name, params: paramTexts(params), key, detached, ...given };
    return { timeoutUs: timeoutUs(timeout), kind: { $case: "child", value } };
  });
}

async function result(attempt: Attempt, step: Step, schema: StandardSchemaV1 | undefined) {
  const text = await attempt.steps.value(await attempt.steps.advance(step));
  return await read(`the result of the step ${step.name}`, schema, text);
}
