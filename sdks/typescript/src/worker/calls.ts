/** The gateway's reads and writes, on another connection than the worker's stream. */

import { setTimeout as delay } from "node:timers/promises";

import type { Attempt } from "../attempt/attempt.js";
import type { Address, Endpoint } from "../endpoint.js";
import { Failure, PermanentFailure } from "../errors.js";
import {
  GatewayDefinition as Gateway,
  type ItemRange,
  type Items,
  type Lines,
  type StepRecord,
  type ValuePiece,
} from "../generated/duely/worker/v1/worker.js";
import { Channel, type Method } from "../grpc/channel.js";
import { CallError, Code } from "../grpc/status.js";

const CHUNKS_KEPT = 32;
const PIECE = 1 << 20;
const PAUSE = 200;
const SILENCE = 4000;
const MOST_ERRORS = 10;
const PASSING = [
  Code.UNAVAILABLE,
  Code.UNKNOWN,
  Code.CANCELLED,
  Code.INTERNAL,
  Code.DEADLINE_EXCEEDED,
];

export class Calls {
  #address: Address | undefined;
  #channel: Channel | undefined;
  /** The latest chunks of items, for the next tasks of the same maps. */
  readonly #chunks: (Items & { list: bigint })[] = [];

  constructor(private readonly endpoint: Endpoint) {}

  /** A master has welcomed the worker. The last connection may be as dead as the last stream. */
  useMaster(address: Address): void {
    this.close();
    this.#address = address;
  }

  close(): void {
    this.#channel?.close();
  }

  async items(attempt: Attempt): Promise<string[]> {
    const { token, items: range } = attempt.start as { token: string; items: ItemRange };
    const { list, first, count } = range;
    let items: string[] = [];
    const extend = (chunk: Items) => {
      const from = first + items.length - chunk.first;
      if (from >= 0) items = items.concat(chunk.items.slice(from, from + count - items.length));
    };
    const kept = this.#chunks.filter((chunk) => chunk.list === list);
    kept.sort((a, b) => a.first - b.first).forEach(extend);
    if (items.length === count) return items;

    await this.#retry(attempt, "read the task's items", async () => {
      for await (const chunk of this.#read(attempt, Gateway.methods.readItems, { token, range })) {
        extend(chunk);
        if (this.#chunks.some((it) => it.list === list && it.first === chunk.first)) continue;
        if (this.#chunks.push({ ...chunk, list }) > CHUNKS_KEPT) this.#chunks.shift();
      }
    });
    if (items.length === count) return items;
    throw new Failure(`the server gave ${items.length} of the task's ${count} items`);
  }

  /** Every call gives the same bytes, so after a failure it skips what it has had. */
  async *outcomes(attempt: Attempt): AsyncGenerator<Uint8Array> {
    const pauseAfter = tries(attempt, "read the items' outcomes");
    const request = { token: attempt.start.token };
    for (let given = 0; ;) {
      let seen = 0;
      try {
        for await (const { data } of this.#read(attempt, Gateway.methods.readOutcomes, request)) {
          const fresh = data.subarray(Math.max(given - seen, 0));
          seen += data.length;
          given = Math.max(given, seen);
          yield fresh;
        }
        return;
      } catch (error) {
        await pauseAfter(error);
      }
    }
  }

  steps(attempt: Attempt): Promise<StepRecord[]> {
    const request = { token: attempt.start.token };
    return this.#retry(attempt, "read the task's steps", async () => {
      const pages = await collect(this.#read(attempt, Gateway.methods.readSteps, request));
      return pages.flatMap((page) => page.steps);
    });
  }

  readValue(attempt: Attempt, reference: string): Promise<string> {
    const request = { token: attempt.start.token, reference };
    return this.#retry(attempt, "read a large value", async () => {
      const blocks: Lines[] = await collect(
        this.#read(attempt, Gateway.methods.readValue, request),
      );
      return Buffer.concat(blocks.map((block) => block.data)).toString();
    });
  }

  /** It tries once even if the attempt must stop, since a step's result still counts then. */
  writeValue(attempt: Attempt, text: string): Promise<string> {
    const data = Buffer.from(text);
    const pieces: ValuePiece[] = [];
    for (let at = 0; at < data.length; at += PIECE) {
      pieces.push({ token: at ? "" : attempt.start.token, data: data.subarray(at, at + PIECE) });
    }
    return this.#retry(attempt, "write a large value", async () => {
      const written = await this.#connection.ask(Gateway.methods.writeValue, pieces);
      if (written instanceof CallError) throw refusalOfValue(written);
      return written.reference;
    });
  }

  get #connection(): Channel {
    if (!this.#channel?.takesCalls) {
      this.#channel = new Channel(Gateway, this.endpoint, this.#address!, SILENCE);
    }
    return this.#channel;
  }

  #read<Request, Response>(
    attempt: Attempt,
    method: Method<Request, Response>,
    request: Request,
  ): AsyncGenerator<Response> {
    attempt.throwIfStopped();
    return this.#connection.read(method, request, attempt.signal);
  }

  async #retry<T>(attempt: Attempt, what: string, call: () => Promise<T>): Promise<T> {
    const pauseAfter = tries(attempt, what);
    for (;;) {
      try {
        return await call();
      } catch (error) {
        await pauseAfter(error);
      }
    }
  }
}

/** Gives a function that waits before the next try, or throws if there is to be none. */
function tries(attempt: Attempt, what: string): (error: unknown) => Promise<void> {
  let errors = 0;
  return async (error) => {
    attempt.throwIfStopped();
    if (!(error instanceof CallError)) throw error;
    if (!PASSING.includes(error.code) && ++errors >= MOST_ERRORS) {
      throw new Failure(`cannot ${what}: ${error.message}`);
    }
    await delay(PAUSE);
  };
}

function refusalOfValue(error: CallError): Error {
  if (error.code === Code.INVALID_ARGUMENT) return new PermanentFailure(error.message);
  return error.code === Code.FAILED_PRECONDITION ? new Failure(error.message) : error;
}

async function collect<T>(values: AsyncIterable<T>): Promise<T[]> {
  const all = [];
  for await (const value of values) all.push(value);
  return all;
}
