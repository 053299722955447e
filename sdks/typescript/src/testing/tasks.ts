/** The tasks that a run has in each mode, one after the other. */

import { Phase } from "../generated/duely/worker/v1/worker.js";
import { decode, encode } from "../json.js";
import type { Code } from "./world.js";

export interface Task {
  name: string;
  phase: Phase;
  shard?: number;
  shards?: number;
  /** What a map task reads, or what a split has written. */
  items: string[];
  isBatched?: boolean;
  /** What a reduce reads. */
  outcomes?: string;
}

export interface End {
  state: "succeeded" | "failed" | "cancelled";
  result: string;
  message: string;
  /** What the handler threw. */
  error?: unknown;
  /** The state that it set. */
  saved?: string | undefined;
}

/** It is given each task's end, and returns the run's. */
export type Plan = Generator<Task, End, End>;

export function* plan({ definition, fields }: Code, defaultShards: number): Plan {
  if (definition.split) return yield* mapPlan({ definition, fields });
  if (fields.mode !== "sharded" && fields.mode !== "broadcast") {
    return yield { name: "main", phase: Phase.MAIN, items: [] };
  }
  const shards = typeof fields.shards === "number" ? fields.shards : defaultShards;
  const results = [];
  for (let shard = 0; shard < shards; shard++) {
    const name = `${fields.mode === "sharded" ? "shard" : "copy"}-${shard}`;
    const end = yield { name, phase: Phase.MAIN, items: [], shard, shards };
    if (end.state !== "succeeded") return end;
    results.push(end.result || "null");
  }
  return success(`[${results.join()}]`);
}

function* mapPlan({ definition, fields }: Code): Plan {
  const { batch = 1, maxFailed = 0 } = fields.map ?? {};
  const all: string[] = [];
  const split = yield { name: "split", phase: Phase.SPLIT, items: all };
  if (split.state !== "succeeded") return split;

  let outcomes = "";
  const failures = [];
  for (let first = 0; first < all.length; first += batch) {
    const items = all.slice(first, first + batch);
    const isBatched = batch > 1;
    const end = yield { name: `map-${first / batch}`, phase: Phase.MAP, items, isBatched };
    if (end.state === "cancelled") return end;
    const value = decode(end.result);
    const results = isBatched ? (value as unknown[] | undefined) : [value];
    for (const [index, item] of items.entries()) {
      const outcome = { item: decode(item), state: end.state, result: results?.[index] ?? null };
      outcomes += `${encode("an outcome", outcome)}\n`;
      if (end.state === "failed") failures.push(end);
    }
  }
  if (failures.length > maxFailed) return failures[0]!;
  if (definition.reduce) return yield { name: "reduce", phase: Phase.REDUCE, items: [], outcomes };
  return success(JSON.stringify({ items: all.length, failed: failures.length }));
}

function success(result: string): End {
  return { state: "succeeded", result, message: "" };
}
