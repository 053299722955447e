/** Gathers the messages for the thread of the stream into batches. */

import { setImmediate } from "node:timers";

import { monotonic } from "../duration.js";
import type { ToHandlers, ToStream } from "../stream/messages.js";

// A message that comes this many milliseconds after the last batch goes at once.
const GAP = 1;

export class Sender {
  #batch: ToStream[] = [];
  #sent = -Infinity;

  constructor(private readonly post: (batch: ToStream[]) => void) {}

  /** Within this turn of the event loop. */
  send(message: ToStream): void {
    this.#batch.push(message);
    if (monotonic() - this.#sent >= GAP) this.#flush();
    else if (this.#batch.length === 1) setImmediate(() => this.#flush());
  }

  /** The answer to a lone message goes at once. Answers to the news of many steps go together. */
  expect(asked: ToHandlers[]): void {
    if (asked.length === 1) this.#sent = -Infinity;
    else if (asked[0]?.kind === "news") this.#sent = monotonic();
  }

  /** For what must arrive even if the handler now blocks the event loop. */
  sendNow(message: ToStream): void {
    this.#batch.push(message);
    this.#flush();
  }

  #flush(): void {
    if (!this.#batch.length) return;
    this.post(this.#batch);
    this.#batch = [];
    this.#sent = monotonic();
  }
}
