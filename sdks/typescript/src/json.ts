/** Converting between JavaScript values and the JSON text that Duely carries. */

import type { StandardSchemaV1 } from "@standard-schema/spec";
import { compareNumber, isInteger, LosslessNumber, parse, stringify } from "lossless-json";

import { ValidationError } from "./errors.js";

type Plain = string | number | boolean | null | Plain[] | { [key: string]: Plain };
type Callable = (...args: never[]) => unknown;

/** What a value is after a trip through JSON. A `Date`, for one, has become a string. */
export type Jsonified<T> = unknown extends T
  ? T
  : T extends Plain | undefined | void
    ? T
    : T extends bigint
      ? bigint | number
      : T extends LosslessNumber
        ? LosslessNumber | bigint | number
        : T extends { toJSON(): infer Written }
          ? Jsonified<Written>
          : T extends Callable | { readonly [Symbol.toStringTag]: string }
            ? never
            : T extends readonly unknown[]
              ? { -readonly [Index in keyof T]: Element<T[Index]> }
              : { [Key in keyof T as T[Key] extends Callable ? never : Key]: Jsonified<T[Key]> };

type Element<T> = T extends undefined | void ? null : Jsonified<T>;

// Text without this has no number that a double could change, so the built-in parser will do.
const LONG_NUMBER = /\d[\d.]{15}|\d[eE][+-]?\d{3}/;
// The most digits that any language needs to write a double.
const DOUBLE_DIGITS = 17;
const ISSUES_SHOWN = 10;

/** Empty text is `undefined`. A number that a double would change keeps all of its digits. */
export function decode(text: string): unknown {
  if (!text) return undefined;
  if (!LONG_NUMBER.test(text)) return JSON.parse(text);
  return parse(text, null, { parseNumber, onDuplicateKey: ({ newValue }) => newValue });
}

/** For a run's input, which may be text that is not JSON. */
export function decodeInput(text: string): unknown {
  try {
    return decode(text);
  } catch {
    return text;
  }
}

/** `undefined` is empty text. The message of an error begins with `what`. */
export function encode(what: string, value: unknown): string {
  if (value === undefined) return "";
  try {
    const text = stringify(value, refuseLoss);
    if (text === undefined) throw new TypeError(`it is a ${typeof value}`);
    return text;
  } catch (error) {
    const isTooDeep = error instanceof RangeError && error.message.includes("call stack");
    const cause = isTooDeep ? "it contains itself, or is nested too deeply" : messageOf(error);
    throw new ValidationError(`${what} cannot be written as JSON: ${cause}`);
  }
}

/** Gives the schema's output, or the value itself if there is no schema. */
export async function validate(
  what: string,
  schema: StandardSchemaV1 | undefined,
  value: unknown,
  Refusal: new (message: string) => Error = ValidationError,
): Promise<unknown> {
  if (!schema) return value;
  const result = await schema["~standard"].validate(value);
  if (!result.issues) return result.value;
  const lines = result.issues.slice(0, ISSUES_SHOWN).map(({ path = [], message }) => {
    const keys = Array.from(path, (part) => String(typeof part === "object" ? part.key : part));
    return keys.length ? `${keys.join(".")}: ${message}` : message;
  });
  const more = result.issues.length - ISSUES_SHOWN;
  if (more > 0) lines.push(`and ${more} more`);
  throw new Refusal(`cannot read ${what}: ${lines.join("; ")}`);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

function parseNumber(text: string): number | bigint | LosslessNumber {
  const number = Number(text);
  if (isInteger(text)) return Number.isSafeInteger(number) ? number : BigInt(text);
  const digits = text.replace(/^[-0.]+|\.|[eE].*/g, "").length;
  const fits = digits <= DOUBLE_DIGITS && Number.isFinite(number);
  return fits && compareNumber(text, String(number)) === 0 ? number : new LosslessNumber(text);
}

/** JSON would turn these into `null` or `{}` without a word. */
function refuseLoss(key: string, value: unknown): unknown {
  let kind: string | undefined;
  if (typeof value === "number" && !Number.isFinite(value)) kind = String(value);
  else if (value instanceof Date && Number.isNaN(value.getTime())) kind = "an invalid Date";
  else if (value && typeof value === "object" && Symbol.toStringTag in value) {
    if (!("toJSON" in value)) kind = `a ${String(value[Symbol.toStringTag])}`;
  }
  if (kind) throw new TypeError(`${key || "it"} is ${kind}`);
  return value;
}
