/** A lock that a handler takes by name. */

import { clearTimeout, setTimeout } from "node:timers";
import { inspect } from "node:util";

import { type Duration, millis } from "../duration.js";
import { TimeoutError } from "../errors.js";
import type { Attempt } from "./attempt.js";

// A timer of more than this would fire at once.
const LONGEST_TIMER = 2 ** 31 - 1;

export interface LockOptions {
  /** How long to wait for the lock. Default: for as long as the attempt runs. */
  timeout?: Duration;
}

/** It is held until it is released, or the attempt ends. */
export interface Lock extends Disposable {
  /** Higher for each holder than for the one before. */
  readonly fencingToken: bigint;
  release(): void;
}

export async function takeLock(
  attempt: Attempt,
  name: string,
  options: LockOptions,
): Promise<Lock> {
  if (typeof name !== "string" || !name) {
    throw new TypeError(`lock: expected a name, not ${inspect(name)}`);
  }
  const timeout = options.timeout === undefined ? Infinity : millis("timeout", options.timeout);
  attempt.throwIfStopped();
  const { fencingToken, release } = attempt.host.lock(name);
  let timer: NodeJS.Timeout | undefined;
  const answer = new Promise<bigint>((resolve, reject) => {
    fencingToken.then(resolve, reject);
    const expire = () => reject(new TimeoutError(`the lock ${name} is held by another task`));
    if (timeout <= LONGEST_TIMER) timer = setTimeout(expire, timeout);
  });
  try {
    const token = await attempt.steps.activity.keepBusy(attempt.unlessStopped(answer));
    attempt.throwIfStopped();
    return { fencingToken: token, release, [Symbol.dispose]: release };
  } catch (error) {
    release();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}
