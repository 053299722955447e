/** Durations, as callers give them and as the protocol carries them. */

import { inspect } from "node:util";

const UNITS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000 };
const PART = /(\d+(?:\.\d+)?)(ms|s|m|h|d|w)/g;
const LONGEST = 200 * 365 * UNITS.d;

type Unit = keyof typeof UNITS;

/** Milliseconds, or a text such as `"90s"`, `"1h30m"` or `"2d"`. */
export type Duration = number | `${number}${Unit}` | `${number}${Unit}${string}${Unit}`;

/** Checks the argument called `name`. */
export function millis(name: string, duration: number | string): number {
  const value = typeof duration === "string" ? parse(duration) : duration;
  if (typeof value !== "number" || !(value >= 0 && value <= LONGEST)) {
    const expected = 'milliseconds or a text such as "1h30m", from 0 to 200 years';
    throw new RangeError(`${name}: expected ${expected}, not ${inspect(duration)}`);
  }
  return value;
}

export function micros(milliseconds: number): bigint {
  return BigInt(Math.round(milliseconds * 1000));
}

/** As a `google.protobuf.Duration`. */
export function protoDuration(name: string, duration: Duration | undefined) {
  if (duration === undefined) return undefined;
  const total = micros(millis(name, duration));
  return { seconds: total / 1_000_000n, nanos: Number(total % 1_000_000n) * 1000 };
}

export function checkDate(name: string, date: Date): Date {
  if (typeof date?.getTime !== "function" || Number.isNaN(date.getTime())) {
    throw new RangeError(`${name}: expected a valid Date, not ${inspect(date)}`);
  }
  return date;
}

/** Milliseconds on a clock that never goes back, and that is the same on every thread. */
export function monotonic(): number {
  return process.uptime() * 1000;
}

function parse(text: string): number {
  if (!text || text.replace(PART, "")) return NaN;
  const parts = [...text.matchAll(PART)];
  return parts.reduce((sum, [, count, unit]) => sum + Number(count) * UNITS[unit as Unit], 0);
}
