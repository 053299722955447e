/**
 * A batch of messages between the two threads. The kinds that come with every run or step travel
 * as protobuf, in one buffer, since `postMessage` takes several times as long to clone an object.
 */

import { BinaryReader } from "@bufbuild/protobuf/wire";

import { Start, StepRecord } from "../generated/duely/worker/v1/worker.js";
import { written } from "../wire.js";
import type { ToHandlers, ToStream } from "./messages.js";

type Message = ToHandlers | ToStream;

/** `bytes` has a tag for each message, in order. */
export type Batch<M extends Message> = [bytes: Uint8Array, cloned: M[]];

const [CLONED, START, NEWS, STEP] = [0, 1, 2, 3];

export function pack<M extends Message>(messages: M[]): Batch<M> {
  const cloned: M[] = [];
  const bytes = written((writer) => {
    for (const message of messages as Message[]) {
      if (message.kind === "start") {
        Start.encode(message.start, writer.uint32(START).uint32(message.slot).fork()).join();
      } else if (message.kind === "news") {
        StepRecord.encode(message.record, writer.uint32(NEWS).uint64(message.claim).fork()).join();
      } else if (message.kind === "step") {
        writer.uint32(STEP).uint64(message.claim).bytes(message.report);
      } else {
        writer.uint32(CLONED);
        cloned.push(message as M);
      }
    }
  });
  return [bytes, cloned];
}

export function unpack<M extends Message>([bytes, cloned]: Batch<M>): M[] {
  const reader = new BinaryReader(bytes);
  const messages: Message[] = [];
  for (let next = 0; reader.pos < reader.len;) {
    const tag = reader.uint32();
    messages.push(tag === CLONED ? cloned[next++]! : read(tag, reader));
  }
  return messages as M[];
}

function read(tag: number, reader: BinaryReader): Message {
  if (tag === START) {
    return { kind: "start", slot: reader.uint32(), start: Start.decode(reader, reader.uint32()) };
  }
  const claim = reader.uint64() as bigint;
  if (tag === STEP) return { kind: "step", claim, report: reader.bytes() };
  return { kind: "news", claim, record: StepRecord.decode(reader, reader.uint32()) };
}
