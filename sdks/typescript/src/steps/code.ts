/** A step that runs a function. */

import { inspect } from "node:util";

import type { StandardSchemaV1 } from "@standard-schema/spec";

import type { Attempt } from "../attempt/attempt.js";
import { micros, monotonic, protoDuration } from "../duration.js";
import { PermanentFailure } from "../errors.js";
import type { Retry } from "../fields.js";
import { StepKind, StepState } from "../generated/duely/v1/step.js";
import type { StepCode } from "../generated/duely/worker/v1/worker.js";
import { decode, validate } from "../json.js";

export interface StepInfo {
  /** The same on every try of the step, so it suits as an idempotency key. */
  readonly key: string;
  /** The context's. */
  readonly signal: AbortSignal;
}

export interface StepOptions {
  /** The step's own. Without it, the step has one try in each of the job's attempts. */
  retry?: Omit<Retry, "lost">;
}

export function runStep(
  attempt: Attempt,
  name: string,
  run: (step: StepInfo) => unknown,
  options: StepOptions & { output?: StandardSchemaV1 },
): Promise<unknown> {
  const { steps, host } = attempt;
  return steps.call(name, async (begin) => {
    if (typeof run !== "function") {
      throw new PermanentFailure(`the step ${name} needs a function, not ${inspect(run)}`);
    }
    const retry = options.retry && {
      attempts: wholeNumber("retry.attempts", options.retry.attempts),
      backoff: protoDuration("retry.backoff", options.retry.backoff),
      maxBackoff: protoDuration("retry.maxBackoff", options.retry.maxBackoff),
    };
    let own: string | undefined;

    async function tryOnce(numbered: string): Promise<Partial<StepCode>> {
      const info = {
        key: `${attempt.start.taskKey}:${numbered}`,
        get signal() {
          return attempt.signal;
        },
      };
      try {
        const value = await steps.within(numbered, () => run(info));
        const result = attempt.encode("the result", value, host.limits.body, { masked: true });
        const resultReference = attempt.isLarge(result) ? await host.writeValue(result) : "";
        own = result;
        return resultReference ? { resultReference } : { result };
      } catch (error) {
        attempt.throwIfStopped();
        return attempt.failure(error);
      }
    }

    const step = begin(name, StepKind.CODE, async (numbered) => {
      const began = monotonic();
      const code = { ...(await tryOnce(numbered)), retry, tookUs: micros(monotonic() - began) };
      return { kind: { $case: "code", value: code } };
    });
    const record = await steps.advance(step);
    const isOwn = record.state === StepState.SUCCEEDED && record.valueReference;
    const text = (isOwn ? own : undefined) ?? (await steps.value(record));
    return await read(`the result of the step ${step.name}`, options.output, text);
  });
}

/** What is on record never changes, so a value that does not fit its schema fails for good. */
export function read(what: string, schema: StandardSchemaV1 | undefined, text: string) {
  return validate(what, schema, decode(text), PermanentFailure);
}

export function wholeNumber(name: string, value: number | undefined): number | undefined {
  if (value === undefined || (Number.isInteger(value) && value >= 1 && value < 2 ** 32)) {
    return value;
  }
  throw new RangeError(`${name}: expected a whole number of at least 1, not ${inspect(value)}`);
}
