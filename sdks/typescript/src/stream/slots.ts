/** The little that both threads must know of an attempt even while one of them is blocked. */

import { Ending } from "../generated/duely/worker/v1/worker.js";

// A slot has four cells: its attempt's claim and phase, two times in microseconds, and the claim
// again, with whether the handler has begun a step.
const CELLS = 4;
const [PHASE, BEGAN, EXPIRES, STEPS] = [0, 1, 2, 3];
const PHASES = 64n;
// Any phase below these is the `Ending` of a stop that the handler has not heard of.
const [OFFERED, TAKEN, RUNNING, HEARD] = [32n, 33n, 34n, 35n];

export class SlotTable {
  readonly #cells: BigInt64Array;

  static allocate(slots: number): SharedArrayBuffer {
    return new SharedArrayBuffer(slots * CELLS * BigInt64Array.BYTES_PER_ELEMENT);
  }

  constructor(memory: SharedArrayBuffer) {
    this.#cells = new BigInt64Array(memory);
  }

  slot(index: number, claim: bigint): Slot {
    return new Slot(this.#cells, index * CELLS, claim * PHASES);
  }
}

/** One attempt's view of its slot, which cannot disturb a later attempt in the same slot. */
export class Slot {
  constructor(
    private readonly cells: BigInt64Array,
    private readonly first: number,
    private readonly base: bigint,
  ) {}

  // For the thread of the stream.

  offer(): void {
    Atomics.store(this.cells, this.first + STEPS, this.base);
    Atomics.store(this.cells, this.first + PHASE, this.base + OFFERED);
  }

  /** The handler's first line must not run after this time. */
  set expires(time: number) {
    this.#setTime(EXPIRES, Math.max(time, 0));
  }

  get isOffered(): boolean {
    return this.#phase === OFFERED;
  }

  get usesSteps(): boolean {
    return Atomics.load(this.cells, this.first + STEPS) > this.base;
  }

  get isUnheard(): boolean {
    return this.#phase < OFFERED;
  }

  /** The time of the handler's first line, while it runs and has not been stopped. */
  get began(): number | undefined {
    return this.#phase === RUNNING ? this.#time(BEGAN) : undefined;
  }

  /** Gives the time of the handler's first line. If there was none, there never will be. */
  stop(ending: Ending): number | undefined {
    const before = Atomics.exchange(this.cells, this.first + PHASE, this.base + BigInt(ending));
    return before === this.base + RUNNING ? this.#time(BEGAN) : undefined;
  }

  // For the thread of the handlers.

  take(): boolean {
    return this.#move(OFFERED, TAKEN);
  }

  begin(now: number): boolean {
    if (this.#phase !== TAKEN || now >= this.#time(EXPIRES)) return false;
    this.#setTime(BEGAN, now);
    return this.#move(TAKEN, RUNNING);
  }

  useSteps(): void {
    Atomics.compareExchange(this.cells, this.first + STEPS, this.base, this.base + 1n);
  }

  /** Why the attempt must stop, if it must. The other thread learns that this has been asked. */
  hear(): Ending | undefined {
    const phase = this.#phase;
    if (phase === TAKEN || phase === RUNNING) return undefined;
    return phase < OFFERED && this.#move(phase, HEARD) ? Number(phase) : Ending.UNSPECIFIED;
  }

  get #phase(): bigint {
    return Atomics.load(this.cells, this.first + PHASE) - this.base;
  }

  #move(from: bigint, to: bigint): boolean {
    const expected = this.base + from;
    const found = Atomics.compareExchange(this.cells, this.first + PHASE, expected, this.base + to);
    return found === expected;
  }

  #time(cell: number): number {
    return Number(Atomics.load(this.cells, this.first + cell)) / 1000;
  }

  #setTime(cell: number, time: number): void {
    Atomics.store(this.cells, this.first + cell, BigInt(Math.floor(time * 1000)));
  }
}
