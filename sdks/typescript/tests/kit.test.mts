import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as delay } from "node:timers/promises";

import { App, CancelledError, type Context, Failure, signalRef, TimeoutError } from "duely";
import { NondeterminismError, testRun } from "duely/testing";
import * as v from "valibot";
import { z } from "zod";

import { gate } from "./support.mjs";

const app = new App("kit");
let jobs = 0;
const job = <Result,>(handler: (ctx: Context) => Result) => app.job(`job-${++jobs}`, handler);

test("a handler gets what the test gives, and the test sees what it reports", async () => {
  const fields = { params: { a: 1, b: 2 }, secrets: ["KEY"], stateful: true, lock: "k" };
  const report = app.job("report", fields, async (ctx) => {
    ctx.log("%s with", "hello", ctx.secret("KEY"));
    ctx.progress(2, "all");
    ctx.saveCheckpoint([ctx.checkpoint]);
    ctx.setState(Number(ctx.state) + 1);
    using lock = await ctx.lock("free");
    await assert.rejects(ctx.lock("busy", { timeout: 1 }), TimeoutError);
    return [ctx.params, ctx.fencingToken, lock.fencingToken, ctx.due];
  });
  const run = testRun(report, undefined, {
    ...{ params: { b: 3 }, secrets: { KEY: "hunter2" }, state: 4, checkpoint: 5 },
    ...{ fencingToken: 7n, busyLocks: ["busy"], now: new Date(0) },
  });
  assert.deepEqual(await run.result(), [{ a: "1", b: "3" }, 7, 1, "1970-01-01T00:00:00.000Z"]);
  assert.deepEqual(
    [run.log, run.progress, run.checkpoint, run.savedState, run.locks],
    ["hello with ***\n", [{ fraction: 1, message: "all" }], [5], 5, ["free"]],
  );
});

test("any Standard Schema checks an input, and its error names the field", async () => {
  const checksLater = z.object({ a: z.array(z.number().refine((n) => Promise.resolve(n > 0))) });
  for (const input of [checksLater, v.object({ a: v.array(v.pipe(v.number(), v.minValue(1))) })]) {
    const sum = app.job(`job-${++jobs}`, { input }, (ctx, { a }) => a.length);
    assert.equal(await testRun(sum, { a: [1] }).result(), 1);
    const refusal = { name: "PermanentFailure", message: /^cannot read the input: a\.1: / };
    await assert.rejects(testRun(sum, { a: [1, 0] }).result(), refusal);
  }
});

test("shards, maps and batches run whole", async () => {
  const fields = { mode: "sharded", shards: 2, output: z.coerce.bigint() } as const;
  const sharded = app.job("sharded", fields, (ctx) => ctx.shard);
  assert.deepEqual(await testRun(sharded).result(), [0n, 1n]);

  for (const batch of [1, 2]) {
    const halves = app.mapJob(
      `halves-${batch}`,
      { map: { batch, maxFailed: 2 } },
      {
        split: () => [2, 4, 5, 6],
        map: (ctx, item) => (item % 2 ? Promise.reject(new Error("odd")) : item / 2),
        async reduce(ctx, outcomes) {
          const found = [];
          for await (const outcome of outcomes) found.push(outcome.result ?? outcome.state);
          return found;
        },
      },
    );
    assert.deepEqual(await testRun(halves).result(), [1, 2, "failed", batch > 1 ? "failed" : 3]);
  }
  const short = app.mapJob("short", {}, { split: () => [1], mapBatch: () => [] });
  await assert.rejects(testRun(short).result(), /an array of 1 results/);
});

test("time is skipped, through sleeps, backoffs and timeouts", async () => {
  let tries = 0;
  const flow = job(async (ctx) => {
    await ctx.sleep("nap", "30d");
    const flaky = () => (++tries < 3 ? Promise.reject(new Failure("busy")) : tries);
    await ctx.step("flaky", flaky, { retry: { attempts: 3, backoff: "1m" } });
    await ctx.waitFor("never", { timeout: "1h" });
  });
  const run = testRun(flow, undefined, { now: new Date("2030-01-01") });
  await run.advance("29d");
  assert.deepEqual([run.state, tries], ["waiting", 0]);
  await assert.rejects(run.result(), { name: "StepTimeoutError", step: "never" });
  assert.deepEqual([run.now, tries], [new Date("2030-01-31T01:03:00Z"), 3]);
  await assert.rejects(
    testRun(job((ctx) => ctx.waitFor("go"))).result(),
    /for ever, at the step go/,
  );
});

test("signals, approvals and rejections reach their steps", async () => {
  const count = signalRef("count", z.coerce.bigint());
  const flow = job(async (ctx) => {
    const won = await ctx.first("race", { signals: ["other", count] });
    const { approvals } = await ctx.approval("pay", { count: 2 });
    return [typeof won.value, approvals.map(({ by }) => by)];
  });
  const run = testRun(flow);
  await run.signal(count, 5);
  await run.approve({ by: "ann" });
  await run.approve({ by: "bo" });
  assert.deepEqual(await run.result(), ["bigint", ["ann", "bo"]]);

  const rejected = testRun(flow);
  await rejected.signal("other");
  await rejected.reject({ note: "too much" });
  await assert.rejects(rejected.result(), { name: "RejectedError", message: /too much/ });
});

test("children run for real unless they are faked", async () => {
  const slow = job((ctx) => ctx.waitFor("go"));
  const flow = job(async (ctx) => [
    await ctx.callMany("many", "double", [1, 2]),
    await ctx.call("one", slow),
  ]);
  const run = testRun(flow, undefined, { fakes: { double: (n: number) => n * 2 }, replay: true });
  await run.settle();
  await run.child("one").signal("go", "x".repeat(100_000));
  assert.deepEqual(await run.result(), [[2, 4], "x".repeat(100_000)]);
  await assert.rejects(testRun(flow).result(), { name: "ChildFailedError", message: /double/ });
});

test("a replay shows a side effect outside a step, and a handler that is not deterministic", async () => {
  const effects = { inside: 0, outside: 0 };
  const sloppy = job(async (ctx) => {
    effects.outside++;
    await ctx.step("a", () => effects.inside++);
    await ctx.step("b", () => effects.inside++);
  });
  await testRun(sloppy, undefined, { replay: true }).result();
  assert.deepEqual(effects, { inside: 2, outside: 4 });

  const namesAnew = job((ctx) => ctx.step(`at-${effects.outside++}`, () => 1));
  const givesAnew = job(async (ctx) => (await ctx.step("a", () => 1)) + effects.outside++);
  for (const flow of [namesAnew, givesAnew]) {
    await testRun(flow).result();
    await assert.rejects(testRun(flow, undefined, { replay: true }).result(), NondeterminismError);
  }
});

test("a suspension runs no catch and no finally, but aborts the signal", async () => {
  const seen: string[] = [];
  const run = testRun(
    job(async (ctx) => {
      ctx.signal.addEventListener("abort", () => seen.push("abort"));
      try {
        await ctx.sleep("nap", "1h");
      } catch {
        seen.push("catch");
      } finally {
        seen.push("finally");
      }
    }),
  );
  await run.settle();
  assert.deepEqual(seen, ["abort"]);
  await run.result();
  assert.deepEqual(seen, ["abort", "finally"]);
});

test("a step that fails before it is awaited is no unhandled rejection", async () => {
  const flow = job(async (ctx) => {
    const slow = ctx.step("slow", () => delay(30));
    const broken = ctx.step("broken", () => Promise.reject(new Error("no")));
    await slow;
    await broken;
  });
  await assert.rejects(testRun(flow).result(), { name: "StepFailedError", step: "broken" });
});

test("a handler may end while it still waits for a lock or a signal", async () => {
  const flow = job((ctx) => Promise.race([ctx.lock("busy"), ctx.waitFor("go"), delay(30, "late")]));
  assert.equal(await testRun(flow, undefined, { busyLocks: ["busy"] }).result(), "late");
});

test("two steps of one name at once fail clearly", async () => {
  const flow = job((ctx) => Promise.all([1, 2].map((n) => ctx.step("same", () => n))));
  await assert.rejects(testRun(flow).result(), /two steps with the name same/);
});

test("a cancel aborts the signal of a running handler", async () => {
  const started = gate();
  const run = testRun(
    job(async ({ signal }) => {
      started.open();
      await delay(3_600_000, undefined, { signal });
    }),
  );
  const result = run.result();
  await started.opened;
  await Promise.all([assert.rejects(result, CancelledError), run.cancel()]);
});

test("after a cancel, a slower branch begins no more of its work", async () => {
  // Its step `ship` is new on the attempt that undoes, and comes after the other branch's wait.
  const ship = (ctx: Context) => (ctx.attemptNumber > 1 ? ctx.step("ship", () => 1) : undefined);
  const output = z.unknown().refine(() => delay(30, true));
  const inSteps = (ctx: Context) =>
    Promise.all([ctx.waitFor("go"), ctx.step("read", () => 1, { output }).then(() => ship(ctx))]);
  const outside = (ctx: Context) =>
    ctx.all([() => ctx.waitFor("go"), () => delay(30).then(() => ship(ctx))]);
  for (const work of [inSteps, outside]) {
    const run = testRun(job((ctx) => work(ctx).finally(() => ctx.step("undo", () => delay(90)))));
    await run.settle();
    await run.cancel();
    const state = (name: string) => run.steps.find((step) => step.name === name)?.state;
    assert.deepEqual(
      [run.state, state("ship"), state("undo")],
      ["cancelled", "cancelled", "succeeded"],
    );
  }
});
