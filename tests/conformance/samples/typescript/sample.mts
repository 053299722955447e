/** The TypeScript SDK's sample worker. The suite's README says what each handler must do. */

import { setTimeout as delay } from "node:timers/promises";

import { App, Failure, LosslessNumber, PermanentFailure } from "duely";
import * as v from "valibot";

import { runScript, type Script } from "./script.mjs";
import { TICK, Trace } from "./trace.mjs";

const FAILING_ITEM = 13;

const { SAMPLE_OWNER = "sample", SAMPLE_TAKE_OVER, SAMPLE_JOB } = process.env;
const app = new App(SAMPLE_OWNER, { takeOver: SAMPLE_TAKE_OVER === "1" });

if (SAMPLE_JOB) {
  const { name, ...fields } = JSON.parse(SAMPLE_JOB) as { name: string };
  app.job(name, fields, function declared() {
    return "declared";
  });
}

const Integer = v.pipe(v.number(), v.integer());

app.handler("echo", (ctx, value) => value);

app.handler("add", { input: v.object({ a: Integer, b: Integer }) }, (ctx, { a, b }) => a + b);

app.handler("context", (ctx) => ({
  job: ctx.job,
  run_id: ctx.runId,
  task: ctx.task,
  task_key: ctx.taskKey,
  attempt_number: ctx.attemptNumber,
  params: ctx.params,
  shard: ctx.shard,
  shards: ctx.shards,
  step_name: ctx.stepName ?? null,
  fencing_token: ctx.fencingToken ?? null,
  traceparent: ctx.traceparent ?? null,
}));

app.handler("fail", (ctx, how: { message: string; permanent?: true; retry_after_ms?: number }) => {
  if (how.permanent) throw new PermanentFailure(how.message);
  throw new Failure(how.message, { retryAfter: how.retry_after_ms });
});

app.handler("crash", () => {
  throw new Error("boom");
});

app.handler("not_json", () => Symbol());

app.handler("text", (ctx, { bytes }: { bytes: number }) => "x".repeat(bytes));

app.handler("log", (ctx, { text, times }: { text: string; times: number }) => {
  for (let number = 0; number < times; number++) ctx.log(number, text);
});

app.handler("secret", (ctx, { name, fail }: { name: string; fail?: boolean }) => {
  const value = ctx.secret(name);
  ctx.log("secret", value);
  if (fail) throw new Failure(`secret ${value}`);
  return { value, length: value.length };
});

app.handler("count", (ctx, { fail }: { fail?: boolean }) => {
  const state = Number(ctx.state ?? 0) + 1;
  ctx.setState(state);
  if (fail) throw new Failure("told to fail");
  return state;
});

app.handler("spin", (ctx, { ms }: { ms: number }) => {
  const end = performance.now() + ms;
  while (performance.now() < end);
});

app.handler("block", async (ctx, { ms }: { ms: number }) => {
  await delay(0);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
});

interface Hold {
  file: string;
  lock?: string;
  checkpoint?: unknown;
  progress?: number;
  ticks?: boolean;
}

app.handler("hold", async (ctx, how: Hold) => {
  const trace = new Trace(how.file);
  trace.append("started");
  try {
    let lock = how.lock ? await ctx.lock(how.lock) : undefined;
    if (lock) trace.append(`locked ${lock.fencingToken}`);
    const { checkpoint = null } = ctx;
    if (how.checkpoint !== undefined && checkpoint === null) ctx.saveCheckpoint(how.checkpoint);
    if (how.progress !== undefined) {
      ctx.progress(how.progress, "holding");
      ctx.log("holding");
    }
    for (;;) {
      await delay(TICK, undefined, { signal: ctx.signal });
      if (lock && trace.isTold("release")) {
        lock.release();
        lock = undefined;
        trace.append("released");
      }
      if (trace.isTold("go")) {
        trace.append("done");
        const token = ctx.fencingToken ?? null;
        return { attempt_number: ctx.attemptNumber, fencing_token: token, checkpoint };
      }
      if (how.ticks) ctx.progress(0.5);
    }
  } catch (error) {
    if (!ctx.signal.aborted) throw error;
    trace.append("stopped");
    return null;
  }
});

app.handler("deaf", async (ctx, { file }: { file: string }) => {
  new Trace(file).append("started");
  await delay(3_600_000);
});

app.handler("lock_twice", async (ctx, how: { first: string; second: string; file: string }) => {
  const trace = new Trace(how.file);
  using first = await ctx.lock(how.first);
  trace.append("locked");
  await trace.waitUntilTold("go", ctx.signal);
  using second = await ctx.lock(how.second);
  return [first.fencingToken, second.fencingToken];
});

for (const name of ["squares", "squares_batched"]) {
  const square = (item: number) => item * item;
  app.mapHandler<{ count: number }, number, number, { sum: number; failed: number }>(
    name,
    { input: v.object({ count: Integer }) },
    {
      *split(ctx, { count }) {
        for (let item = 0; item < count; item++) yield item;
      },
      ...(name === "squares_batched"
        ? { mapBatch: (ctx, items) => items.map(square) }
        : {
            map(ctx, item) {
              if (item === FAILING_ITEM)
                throw new PermanentFailure(`the item ${item} always fails`);
              return square(item);
            },
          }),
      async reduce(ctx, outcomes) {
        const total = { sum: 0, failed: 0 };
        for await (const outcome of outcomes) {
          if (outcome.succeeded) total.sum += outcome.result;
          else total.failed++;
        }
        return total;
      },
    },
  );
}

// A number comes as a `number` whenever that holds it exactly. Other SDKs may write a decimal as
// a string.
const Exact = v.object({
  id: v.pipe(
    v.union([v.bigint(), Integer]),
    v.transform((id) => BigInt(id)),
  ),
  amount: v.pipe(
    v.union([v.instance(LosslessNumber), v.bigint(), v.number(), v.string()]),
    v.transform((amount) => new LosslessNumber(amount.toString())),
  ),
});
const ExactInput = v.object({ ...Exact.entries, job: v.nullish(v.string()) });

app.handler("exact", { input: ExactInput }, async (ctx, { id, amount, job }) => {
  const kept = await ctx.step("keep", () => ({ id, amount }), { output: Exact });
  await ctx.sleep("nap", 300);
  return job ? await ctx.call("pass", job, kept) : kept;
});

app.handler("script", (ctx, script: Script) => runScript(ctx, script));

await app.run();
