/** A map job's items on their way out of the split, and their outcomes on the way to the reduce. */

import { PermanentFailure } from "../errors.js";
import { decode } from "../json.js";
import type { Attempt } from "./attempt.js";

const CHUNK_ITEMS = 2000;
const CHUNK_BYTES = 256 << 10;

/** What became of one item. `state` is `succeeded`, or how else its task ended. */
export type ItemOutcome<Item, Result> =
  | { item: Item; state: "succeeded"; succeeded: true; result: Result }
  | { item: Item; state: string; succeeded: false; result?: undefined };

/** Reports what a split gives, a chunk at a time. */
export async function sendItems(attempt: Attempt, given: unknown): Promise<void> {
  const { host } = attempt;
  const items = await given;
  if (!isIterable(items)) throw new PermanentFailure("a split must yield items, or give an array");
  let chunk: string[] = [];
  let bytes = 0;
  const flush = async () => {
    if (chunk.length) await attempt.unlessStopped(host.sendItems(chunk));
    chunk = [];
    bytes = 0;
  };
  for await (const item of items) {
    attempt.throwIfStopped();
    host.touch();
    const text = attempt.encode("an item", item ?? null, host.limits.value);
    const size = Buffer.byteLength(text);
    if (chunk.length === CHUNK_ITEMS || bytes + size > CHUNK_BYTES) await flush();
    chunk.push(text);
    bytes += size;
  }
  await flush();
}

/** Each loop over it reads the outcomes anew. */
export function readOutcomes(attempt: Attempt): AsyncIterable<ItemOutcome<unknown, unknown>> {
  const read = (line: string) => {
    attempt.throwIfStopped();
    attempt.host.touch();
    const { item, state, result } = decode(line) as Record<string, unknown>;
    const succeeded = state === "succeeded";
    const outcome = { item, state, succeeded, result: succeeded ? result : undefined };
    return outcome as ItemOutcome<unknown, unknown>;
  };
  return {
    async *[Symbol.asyncIterator]() {
      const decoder = new TextDecoder();
      let rest = "";
      for await (const block of attempt.host.readOutcomes()) {
        const lines = (rest + decoder.decode(block, { stream: true })).split("\n");
        rest = lines.pop()!;
        for (const line of lines) yield read(line);
      }
      if (rest) yield read(rest);
    },
  };
}

function isIterable(value: unknown): value is Iterable<unknown> | AsyncIterable<unknown> {
  if (!value || typeof value !== "object") return false;
  return Symbol.iterator in value || Symbol.asyncIterator in value;
}
