// The workloads. Each system gives a `call(steps)` that submits a run and waits for its result.
import { performance } from "node:perf_hooks";

const STEPS = 10;
const CALLERS = 64;
const SECONDS = 6;
// The share of each measurement that is left out as warm-up.
const WARM_UP = 0.25;
const BATCH = 1000;

const BACKLOG = 50_000;
/** How many runs a worker takes at once. */
export const SLOTS = 200;

/** What each caller took for each call that ended after the warm-up, in milliseconds. */
async function timed(call, callers) {
  const from = performance.now() + 1000 * SECONDS * WARM_UP;
  const until = performance.now() + 1000 * SECONDS;
  const took = [];
  const caller = async () => {
    for (let began = performance.now(); began < until;) {
      await call();
      const ended = performance.now();
      if (ended >= from && ended < until) took.push(ended - began);
      began = ended;
    }
  };
  await Promise.all(Array.from({ length: callers }, caller));
  if (!took.length) throw new Error(`no call ended within ${SECONDS} s`);
  return took;
}

export async function latency(call) {
  const took = (await timed(call, 1)).sort((a, b) => a - b);
  const at = (share) => Number(took[Math.floor(took.length * share)].toFixed(3));
  return { p50_ms: at(0.5), p99_ms: at(0.99) };
}

/** `call(steps)` must give the number of steps. */
export async function measureCalls(work, call) {
  const checked = (steps) => async () => {
    const result = await call(steps);
    if (result !== steps) throw new Error(`a run of ${steps} steps gave ${result}`);
  };
  if (work === "round-trip") return await latency(checked(0));
  if (work === "ten-steps") return await latency(checked(STEPS));
  const { length } = await timed(checked(STEPS), CALLERS);
  return { rate: Math.round((length * STEPS) / (SECONDS * (1 - WARM_UP))) };
}

/** Stores a backlog with `store(count)`, and then times the worker that `start(handler)` starts. */
export async function measureDrain(store, start) {
  for (let stored = 0; stored < BACKLOG; stored += BATCH) await store(BATCH);
  const took = await new Promise((resolve) => {
    let first;
    let count = 0;
    start(() => {
      first ??= performance.now();
      if (++count === BACKLOG) resolve(performance.now() - first);
      return 0;
    });
  });
  return { rate: Math.round((1000 * BACKLOG) / took) };
}
