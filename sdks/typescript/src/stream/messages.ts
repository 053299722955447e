/** What passes between the thread of the handlers and the thread of the stream, in batches. */

import type { Limits } from "../attempt/host.js";
import type { Address } from "../endpoint.js";
import type {
  DeclarationError,
  Ending,
  Hello,
  Outcome,
  Start,
  StepRecord,
} from "../generated/duely/worker/v1/worker.js";
import type { Settings } from "../worker/settings.js";

export interface ThreadData {
  settings: Settings;
  hello: Pick<Hello, "handlers" | "declaration" | "version">;
  /** For a `SlotTable`. */
  memory: SharedArrayBuffer;
}

/** What a handler does. */
export type Action =
  | { kind: "finish"; outcome: Partial<Outcome> }
  | { kind: "log"; text: string }
  | { kind: "progress"; fraction: number; message: string }
  | { kind: "checkpoint"; text: string }
  | { kind: "touch" }
  | { kind: "lock"; request: number; name: string }
  | { kind: "unlock"; request: number }
  | { kind: "items"; request: number; items: string[] }
  | { kind: "step"; report: Uint8Array }
  | { kind: "idle"; isIdle: boolean };

export type ToStream = (Action & { claim: bigint }) | { kind: "drain" } | { kind: "pong" };

/** Why a worker ends without a drain. */
export type Refusal =
  | { kind: "settings"; message: string }
  | { kind: "declaration"; mistakes: DeclarationError[] }
  | { kind: "server"; message: string; code: string };

export type ToHandlers =
  | { kind: "start"; start: Start; slot: number }
  | { kind: "stop"; claim: bigint; ending: Ending }
  | { kind: "abandoned"; claim: bigint }
  | { kind: "answer"; claim: bigint; request: number; fencingToken: bigint; error: string }
  | { kind: "news"; claim: bigint; record: StepRecord }
  | { kind: "welcome"; address: Address; limits: Limits }
  | { kind: "problem"; problem: string }
  | { kind: "say"; level: "info" | "warn" | "error"; text: string }
  | { kind: "ping" }
  | { kind: "ended"; refusal?: Refusal };
