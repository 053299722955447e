/** The options of a client and of its requests. */

import { type Duration, millis, monotonic, protoDuration } from "../duration.js";
import type { ConnectionOptions } from "../endpoint.js";
import type { RunFilter } from "./runs.js";

export interface ClientOptions extends ConnectionOptions {
  /** How long a request waits out a failover. Default: 30 s. */
  patience?: Duration;
}

export interface RequestOptions {
  /** Gives up the request. A run that it has made goes on. */
  signal?: AbortSignal;
}

export interface WaitOptions extends RequestOptions {
  /** After this, it rejects with a `TimeoutError`. The run goes on. */
  timeout?: Duration;
}

export interface SignalOptions extends RequestOptions {
  /** A second signal with the same id, to the same run, is dropped. */
  id?: string;
}

export interface EmitOptions extends RequestOptions {
  /** A second event with the same name and id is dropped, so the client can repeat the first. */
  id?: string;
}

export interface FindOptions extends RunFilter, RequestOptions {
  /** The most runs to give. Default: 100. */
  limit?: number;
}

export interface DecideOptions extends RequestOptions {
  /** It may be left out while only one of the run's steps waits for approval. */
  step?: string;
  note?: string;
}

/** For a request that does no harm if it is sent twice. */
export function again(options: RequestOptions | undefined) {
  return { repeatable: true, signal: options?.signal };
}

export function once(options: RequestOptions | undefined) {
  return { repeatable: false, signal: options?.signal };
}

/** When a wait that begins now times out, on the monotonic clock. */
export function endOf({ timeout }: WaitOptions = {}): number {
  return timeout === undefined ? Infinity : monotonic() + millis("timeout", timeout);
}

/** How long a master may hold its answer. */
export function waitUntil(end: number, most: number) {
  return protoDuration("wait", Math.min(most, Math.max(end - monotonic(), 0)));
}
