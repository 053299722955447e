// The workloads. Each system gives a `call(steps)` that submits a run and waits for its result.
import { performance } from "node:perf_hooks";

const STEPS = 10;
const CALLERS = 64;
const SECONDS = 3;
// One caller makes too few calls for V8 to have compiled the code, so a warm-up has all of them.
const WARM_UP_SECONDS = 4;
// Milliseconds for the callers that only warm up to leave.
const SETTLE = 500;
const BACKLOG = 50_000;
const BATCH = 1000;

/** What each call took that ended after the warm-up, in milliseconds. */
async function timed(call, callers) {
  const warm = performance.now() + 1000 * WARM_UP_SECONDS;
  const from = warm + SETTLE;
  const until = from + 1000 * SECONDS;
  const took = [];
  const caller = async (_, index) => {
    for (let began = performance.now(); began < (index < callers ? until : warm);) {
      await call();
      const ended = performance.now();
      if (ended >= from && ended < until) took.push(ended - began);
      began = ended;
    }
  };
  await Promise.all(Array.from({ length: CALLERS }, caller));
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
  return { rate: Math.round((length * STEPS) / SECONDS) };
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
