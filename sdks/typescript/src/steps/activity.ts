/** Tells when a handler only waits for steps, and so should give its slot back. */

import { clearTimeout, setImmediate, setTimeout } from "node:timers";

/** The handler itself, or a function that `ctx.all` has started. */
export interface Branch {
  readonly parent?: Branch;
  /** Its calls of the context that have not returned. */
  calls: number;
  /** The run is cancelled, and neither this branch nor one that it started has been told. */
  owesCancellation: boolean;
}

export class Activity {
  /** The calls that run a function, read, or wait for an answer. */
  #working = 0;
  /** What else keeps the handler from being idle: branches that are in no call, and locks. */
  readonly #busy = new Set<object>();
  readonly #liveBranches = new Set<Branch>();
  readonly #blocked = new Set<{ step: string; linger: number }>();
  #held: (() => void)[] = [];
  #isReviewDue = false;
  #lingering: NodeJS.Timeout | undefined;
  #onQuiet: (() => void) | undefined;

  constructor(
    readonly setIdle: (isIdle: boolean) => void,
    readonly suspend: () => void,
  ) {}

  /** The steps that the handler waits for. */
  get awaited(): string[] {
    return [...new Set(Array.from(this.#blocked, ({ step }) => step))];
  }

  /** Counts a call as working, until the function that this returns is called. */
  enter(): () => void {
    this.#work(1);
    return () => this.#work(-1);
  }

  /** Within a call: it does not work while it waits for `change`. */
  async block(step: string, linger: number, change: Promise<void>): Promise<void> {
    const wait = { step, linger };
    this.#blocked.add(wait);
    this.#work(-1);
    try {
      await change;
    } finally {
      this.#blocked.delete(wait);
      this.#work(1);
    }
  }

  /** Within a call: waits until every other call is blocked, is held too, or has returned. */
  hold(): Promise<void> {
    const released = new Promise<void>((resolve) => this.#held.push(resolve));
    this.#work(-1);
    return released;
  }

  /** The handler is not idle meanwhile, but its end does not wait for this. */
  async keepBusy<T>(work: Promise<T>): Promise<T> {
    this.#busy.add(work);
    this.#work(0);
    try {
      return await work;
    } finally {
      this.#busy.delete(work);
      this.#work(0);
    }
  }

  async runBranch(parent: Branch, run: (branch: Branch) => unknown): Promise<unknown> {
    const branch = { parent, calls: 0, owesCancellation: parent.owesCancellation };
    this.#liveBranches.add(branch);
    this.countCall(branch, 0);
    try {
      return await run(branch);
    } finally {
      this.#liveBranches.delete(branch);
      this.countCall(branch, 0);
    }
  }

  countCall(branch: Branch, change: number): void {
    branch.calls += change;
    if (!branch.calls && this.#liveBranches.has(branch)) this.#busy.add(branch);
    else this.#busy.delete(branch);
    this.#work(0);
  }

  /** The handler has ended, so it is never idle again. Calls `then` once no call is working. */
  whenQuiet(then: () => void): void {
    this.#onQuiet = then;
    this.#work(0);
  }

  get #isIdle(): boolean {
    if (this.#working || this.#held.length || this.#onQuiet) return false;
    return this.#blocked.size > 0 && !this.#busy.size;
  }

  #work(change: number): void {
    this.#working += change;
    if (this.#lingering && !this.#isIdle) {
      clearTimeout(this.#lingering);
      this.#lingering = undefined;
      this.setIdle(false);
    }
    if (this.#working) return;
    this.#onQuiet?.();
    // Between two calls a handler only looks idle, until its pending continuations have run.
    if (this.#isReviewDue || !(this.#isIdle || this.#held.length)) return;
    this.#isReviewDue = true;
    setImmediate(() => this.#review());
  }

  #review(): void {
    this.#isReviewDue = false;
    if (this.#held.length && !this.#working) {
      this.#working = this.#held.length;
      for (const release of this.#held.splice(0)) release();
    }
    if (!this.#isIdle || this.#lingering) return;
    let longest = 0;
    for (const { linger } of this.#blocked) longest = Math.max(longest, linger);
    this.#lingering = setTimeout(this.suspend, longest);
    this.setIdle(true);
  }
}
