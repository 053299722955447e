// The parts of an attempt's time, in the order in which they pass.
import type { Attempt } from "../api/types";
import { instantOf, spanOf } from "./format";

export const WAITS = ["held", "trigger", "dispatch", "queue", "cpu"] as const;
export const SEGMENTS = [...WAITS, "execution"] as const;
export type Segment = (typeof SEGMENTS)[number];

export const MEANINGS: Record<Segment, string> = {
  held: "Behind a lock, a limit, a pause or an earlier run",
  trigger: "From due to offered, less the time held",
  dispatch: "From offered to received by a worker",
  queue: "From received to started",
  cpu: "The end of queue, in which the worker had the task and a slot, and waited for a CPU",
  execution: "From started to ended",
};

/** A column's name. The brackets say that it is counted in the one before too. */
export const headOf = (segment: Segment) => (segment === "cpu" ? "(cpu)" : segment);

/** How much of a bar a segment takes: `cpu` is drawn in place of the end of `queue`. */
export const drawn = <S extends Segment>(segment: S, length: (segment: S | "cpu") => number) =>
  Math.max(0, length(segment) - (segment === "queue" ? length("cpu") : 0));

/** Where the attempt begins, and each segment's length. A running attempt lasts until `now`. */
export function segmentsOf(attempt: Attempt, now: number) {
  const start = instantOf(attempt.due ?? attempt.started ?? new Date(now).toISOString());
  let reached = start;
  const until = (instant: number) => {
    const length = Math.max(0, instant - reached);
    reached += length;
    return length;
  };
  const upTo = (time?: string) => (time ? until(instantOf(time)) : 0);
  const waits = [attempt.offered, attempt.received, attempt.started].map(upTo);
  const held = Math.min(reached - start, spanOf(attempt.held));
  // A hold comes before the offer as a rule, but a pause can catch a task that was offered. The
  // master's latency figures take it out of the segments in this same order.
  let owed = held;
  const lessHeld = (length = 0) => {
    const part = Math.min(length, owed);
    owed -= part;
    // Less than the clock's microsecond is left over from rounding.
    return length - part < 0.001 ? 0 : length - part;
  };
  const [trigger, queue] = [lessHeld(waits[0]), lessHeld(waits[2])];
  const lengths: Record<Segment, number> = {
    held,
    trigger,
    queue,
    cpu: Math.min(queue, spanOf(attempt.cpu_wait)),
    dispatch: lessHeld(waits[1]),
    execution: attempt.state === "ATTEMPT_STATE_RUNNING" ? until(now) : upTo(attempt.ended),
  };
  return { start, end: reached, lengths, lateness: reached - start - lengths.execution };
}
