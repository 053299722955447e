/** What became of an event that a client has emitted. */

import type { EmitResponse } from "../generated/duely/v1/api.js";
import { EventEffect } from "../generated/duely/v1/event.js";
import { word } from "./runs.js";

/** A stored event. */
export interface Emitted {
  /** The server's name for it, such as `e-42`. */
  id: string;
  /** The id given to `emit` was known. `id` is then the earlier event's, and it has no outcomes. */
  duplicate: boolean;
  /** One for each job that has the event's trigger. */
  outcomes: EventOutcome[];
}

export interface EventOutcome {
  job: string;
  effect: Lowercase<Exclude<keyof typeof EventEffect, "UNSPECIFIED">>;
  /** For `started` and `joined`. */
  runId: string | undefined;
  /** For the other effects. */
  reason: string;
}

/** @internal */
export function toEmitted({ event, duplicate }: EmitResponse): Emitted {
  const outcomes = (event?.outcomes ?? []).map(({ job, effect, run, reason }): EventOutcome => {
    return { job, effect: word(EventEffect[effect]), runId: run || undefined, reason };
  });
  return { id: event?.id ?? "", duplicate, outcomes };
}
