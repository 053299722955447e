/** gRPC's framing. Before each message is a byte that marks compression, and four of length. */

import type { MessageFns } from "../generated/duely/v1/api.js";
import { messageOf } from "../json.js";
import { written } from "../wire.js";
import { CallError, Code } from "./status.js";

const HEAD = 5;
const LARGEST_MESSAGE = 64 << 20;

export function toFrame<Message>(type: MessageFns<Message>, message: Message): Buffer {
  let bytes;
  try {
    bytes = written((writer) => type.encode(message, writer));
  } catch (error) {
    throw new TypeError(`cannot write the request: ${messageOf(error)}`, { cause: error });
  }
  const frame = Buffer.allocUnsafe(HEAD + bytes.length);
  frame[0] = 0;
  frame.writeUInt32BE(bytes.length, 1);
  frame.set(bytes, HEAD);
  return frame;
}

/** Finds the messages in the chunks of a stream. */
export class FrameReader {
  #chunks: Buffer[] = [];
  #size = 0;
  /** Chunks are joined only once they hold this much, so a large message is copied once. */
  #needed = HEAD;

  get isWithinMessage(): boolean {
    return this.#size > 0;
  }

  /** Gives the messages that this chunk completes. */
  push(chunk: Buffer): Buffer[] {
    this.#chunks.push(chunk);
    this.#size += chunk.length;
    if (this.#size < this.#needed) return [];

    const data = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks);
    const messages = [];
    let at = 0;
    for (; at + (this.#needed = frameSize(data, at)) <= data.length; at += this.#needed) {
      messages.push(data.subarray(at + HEAD, at + this.#needed));
    }
    this.#size = data.length - at;
    this.#chunks = this.#size ? [data.subarray(at)] : [];
    return messages;
  }
}

/** As far as the data tells it. */
function frameSize(data: Buffer, at: number): number {
  if (data.length - at < HEAD) return HEAD;
  if (data[at]) throw new CallError(Code.INTERNAL, "the answer is compressed, unasked");
  const length = data.readUInt32BE(at + 1);
  if (length <= LARGEST_MESSAGE) return HEAD + length;
  const message = `the answer is over the limit of ${LARGEST_MESSAGE >> 20} MiB: ${length} bytes`;
  throw new CallError(Code.RESOURCE_EXHAUSTED, message);
}
