/** An attempt's log: its head goes out as it comes, and its tail at the end. */

import type { Log } from "../generated/duely/worker/v1/worker.js";
import { boundary } from "../text.js";

const PIECE = 64 << 10;
const KEPT = 1 << 20;

export class Output {
  readonly #tailSize: number;
  #headRoom: number;
  #unsent: Buffer[] = [];
  #tail: Buffer[] = [];
  #tailBytes = 0;
  #leftOut = 0;
  #sequence = 0;
  #isTailNews = false;
  #isClosed = false;
  #hasEnded = false;

  constructor(
    private readonly token: string,
    kept = KEPT,
  ) {
    this.#tailSize = kept / 4;
    this.#headRoom = kept - this.#tailSize;
  }

  get isCut(): boolean {
    return this.#leftOut > 0;
  }

  get hasNews(): boolean {
    if (this.#isClosed) return !this.#hasEnded && (this.#unsent.length > 0 || this.#sequence > 0);
    return this.#unsent.length > 0 || this.#isTailNews;
  }

  write(text: string): void {
    let data = Buffer.from(text);
    if (!this.#tailBytes) {
      const head = boundary(data, this.#headRoom);
      // A copy, which does not keep the rest of a long text alive.
      if (head) this.#unsent.push(Buffer.from(data.subarray(0, head)));
      this.#headRoom -= head;
      data = data.subarray(head);
      this.#isTailNews = data.length > 0;
    }
    if (data.length) this.#tail.push(data);
    this.#tailBytes += data.length;
    if (this.#tailBytes > 2 * this.#tailSize) this.#trimTail();
  }

  close(): void {
    if (this.#tailBytes) this.#trimTail();
    const mark = `\n[duely: log cut, ${this.#leftOut} bytes left out]\n`;
    if (this.isCut) this.#unsent.push(Buffer.from(mark));
    this.#unsent.push(...this.#tail);
    this.#tail = [];
    this.#isClosed = true;
  }

  /** The next piece. An empty one tells readers that the rest is being kept back. */
  take(): Log {
    const unsent = this.#unsent.length === 1 ? this.#unsent[0]! : Buffer.concat(this.#unsent);
    const size = boundary(unsent, PIECE);
    this.#unsent = size < unsent.length ? [unsent.subarray(size)] : [];
    this.#isTailNews &&= size > 0;
    this.#hasEnded = this.#isClosed && !this.#unsent.length;
    const data = unsent.subarray(0, size);
    return { token: this.token, sequence: this.#sequence++, data, last: this.#hasEnded };
  }

  #trimTail(): void {
    const tail = Buffer.concat(this.#tail);
    const excess = boundary(tail, Math.max(tail.length - this.#tailSize, 0));
    this.#tail = [Buffer.from(tail.subarray(excess))];
    this.#tailBytes = tail.length - excess;
    this.#leftOut += excess;
  }
}
