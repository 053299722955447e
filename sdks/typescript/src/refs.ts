/** Typed names of jobs and signals, which carry their types to clients and to other handlers. */

import { inspect } from "node:util";

import type { StandardSchemaV1 } from "@standard-schema/spec";

declare const types: unique symbol;

/** A job whose runs take `Input`, and give `Output` to whoever reads their results. */
export interface Job<Input = unknown, Output = unknown> {
  readonly name: string;
  /** Checks a result wherever one is read. */
  readonly output?: StandardSchemaV1 | undefined;
  /** Only for the type checker. */
  readonly [types]?: { input: Input; output: Output };
}

export type InputOf<J> = J extends Job<infer Input, unknown> ? Input : unknown;
export type OutputOf<J> = J extends Job<unknown, infer Output> ? Output : unknown;

/** An input and options. The input may be left out only if its type allows that. */
export type Arguments<Input, Options> = undefined extends Input
  ? [input?: Input, options?: Options]
  : [input: Input, options?: Options];

/** A signal that is sent with `Input`, and that gives a handler `Output`. */
export interface SignalRef<Name extends string = string, Input = unknown, Output = Input> {
  readonly name: Name;
  readonly schema?: StandardSchemaV1<Input, Output> | undefined;
}

export type SentWith<S> = S extends SignalRef<string, infer Input, unknown> ? Input : unknown;
export type DataOf<S> = S extends SignalRef<string, unknown, infer Output> ? Output : unknown;

export type Params = Readonly<Record<string, string | number | bigint | boolean>>;

/** Names a job whose code is elsewhere, as in `jobRef<typeof charge>("charge")`. */
export function jobRef<J extends Job = Job>(name: string): J;
/** The types come from the schemas. Only `output` is used at run time. */
export function jobRef<Input = unknown, Output = unknown>(
  name: string,
  schemas: { input?: StandardSchemaV1<Input, unknown>; output?: StandardSchemaV1<unknown, Output> },
): Job<Input, Output>;
export function jobRef(name: string, schemas: { output?: StandardSchemaV1 } = {}): Job {
  return { name, output: schemas.output };
}

/** Names a signal. A handler that waits for it gets data that `schema` has checked. */
export function signalRef<Name extends string, Input = unknown, Output = Input>(
  name: Name,
  schema?: StandardSchemaV1<Input, Output>,
): SignalRef<Name, Input, Output> {
  return { name, schema };
}

export function toJob(job: Job | string): Job {
  return named("job", job);
}

export function toSignal(signal: SignalRef | string): SignalRef {
  return named("signal", signal);
}

export function paramTexts(params: Params = {}, option = "params"): Record<string, string> {
  const texts = Object.entries(params).map(([name, value]) => {
    if (!["string", "number", "bigint", "boolean"].includes(typeof value)) {
      const expected = "a string, a number or a boolean";
      throw new TypeError(`${option}.${name}: expected ${expected}, not ${inspect(value)}`);
    }
    return [name, String(value)] as const;
  });
  return Object.fromEntries(texts);
}

function named<T extends { name: string }>(what: string, ref: T | string): T | { name: string } {
  if (typeof ref === "string") return { name: ref };
  if (typeof ref === "object" && typeof ref?.name === "string") return ref;
  throw new TypeError(`expected a ${what} or its name, not ${inspect(ref)}`);
}
