// Numbers, spans and instants as people read them. Spans and instants are in milliseconds.
import { zone } from "./preferences";

export const count = (value: number | string) => Number(value).toLocaleString("en-US");

export const plural = (value: number | string, noun: string) =>
  `${count(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;

/** "300 bytes", "1.5 KiB", "8 MiB". */
export function size(value: number | string) {
  const bytes = Number(value);
  if (bytes < 1024) return plural(bytes, "byte");
  const [amount, unit] = bytes < 2 ** 20 ? [bytes / 2 ** 10, "KiB"] : [bytes / 2 ** 20, "MiB"];
  return `${Number(amount.toFixed(1))} ${unit}`;
}

/** Reads a protobuf duration, such as "1.5s". */
export const spanOf = (duration?: string) => (duration ? parseFloat(duration) * 1000 : 0);

/** Reads a timestamp, with the microseconds that `Date` would drop. */
export function instantOf(timestamp: string) {
  const fraction = /\.\d+/.exec(timestamp)?.[0] ?? "";
  return Date.parse(timestamp.replace(fraction, "")) + Number(fraction) * 1000;
}

const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
] as const;

function wholeUnits(seconds: number, most: number) {
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  const parts = UNITS.slice(first, first + most).map(([unit, size]) => {
    const amount = Math.floor(seconds / size);
    seconds %= size;
    return amount ? `${count(amount)} ${unit}` : "";
  });
  return parts.join(" ").trim();
}

export function span(ms: number): string {
  if (ms < 0) return `−${span(-ms)}`;
  if (ms < 9.95) return `${Number(ms.toFixed(ms < 1 ? 2 : 1))} ms`;
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 59_500) return `${Number((ms / 1000).toPrecision(ms < 10_000 ? 2 : 3))} s`;
  return wholeUnits(Math.round(ms / 1000), 2);
}

export function relative(instant: number, now: number) {
  const seconds = Math.round(Math.abs(instant - now) / 1000);
  if (seconds === 0) return "now";
  const words = wholeUnits(seconds, instant > now && seconds >= 3600 ? 2 : 1);
  return instant > now ? `in ${words}` : `${words} ago`;
}

const inUtc = () => zone.get() === "utc";

/** "2026-03-08 02:30:00.000", in the zone that the user chose. */
function wallClock(instant: number) {
  const offset = inUtc() ? 0 : new Date(instant).getTimezoneOffset() * 60_000;
  return new Date(instant - offset).toISOString().replace("T", " ").slice(0, -1);
}

export const dateTime = (instant: number) => wallClock(instant).slice(0, -4);
export const clock = (instant: number) => wallClock(instant).slice(-12, -4);
export const zoneName = () => (inUtc() ? "UTC" : Intl.DateTimeFormat().resolvedOptions().timeZone);
export const exact = (instant: number) => `${wallClock(instant)} ${zoneName()}`;

/** An instant's weekday and wall clock in any zone; nothing if the browser does not know the zone. */
export function inZone(instant: number, timeZone: string) {
  try {
    const date = new Date(instant);
    return {
      weekday: date.toLocaleDateString("en-US", { weekday: "short", timeZone }),
      // Swedish dates read "2026-03-08 02:30:00".
      dateTime: date.toLocaleString("sv-SE", { timeZone }),
    };
  } catch {
    return undefined;
  }
}

/** An instant's YYYY-MM-DD in any zone; in UTC if that is empty, or the browser does not know it. */
export const dayIn = (instant: number, timeZone: string) =>
  (inZone(instant, timeZone || "UTC")?.dateTime ?? new Date(instant).toISOString()).slice(0, 10);

/** The value of a datetime-local field. */
export const toField = (instant: number) => dateTime(instant).replace(" ", "T");

/** A datetime-local field as a timestamp; nothing if it is empty, or a time that clocks skip. */
export function fromField(value: string) {
  const date = new Date(inUtc() ? `${value}Z` : value);
  const exists = value && !isNaN(date.getTime()) && toField(date.getTime()).startsWith(value);
  return exists ? date.toISOString() : undefined;
}

/** Whether clocks go back soon after this instant, and show its time again. */
export function isRepeated(instant: number) {
  const offset = (at: number) => new Date(at).getTimezoneOffset() * 60_000;
  const setBack = offset(instant + 86_400_000) - offset(instant);
  return setBack > 0 && dateTime(instant + setBack) === dateTime(instant);
}

export const noSuchTime = (label: string, value: string) =>
  `${label}: there is no ${value.replace("T", " ")} in ${zoneName()}.`;

/** A time of day on a YYYY-MM-DD, in the zone that the user chose; nothing if it is no date. */
export function onDay(day: string, time: string) {
  const date = new Date(`${day}T${time}${inUtc() ? "Z" : ""}`);
  return isNaN(date.getTime()) ? undefined : date.toISOString();
}

/** Indents JSON without parsing its numbers, which could lose digits. Other text stays as it is. */
export function indented(text: string) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\[\s*\]|\{\s*\}|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (token === "{" || token === "[" || token === ",") return token + newline();
    if (token === "}" || token === "]") return newline() + token;
    return token === ":" ? ": " : token.trim();
  });
}
