import assert from "node:assert/strict";
import { test } from "node:test";

import { App, Client, currentContext, jobRef, LosslessNumber, PermanentFailure } from "duely";
import { RunFailedError, signalRef, TimeoutError, UncertainError, UnreachableError } from "duely";
import type { FindOptions } from "duely";
import { z } from "zod";

import { eventually, gate, logger, proxy, sharedServer } from "./support.mjs";

const server = await sharedServer();
const { client } = server;
const app = new App("client");
const go = signalRef("go", z.number());
const echo = app.job("echo", (ctx, value) => value);
const broken = app.job("broken", (ctx) => {
  ctx.log("about to fail");
  throw new PermanentFailure("no card");
});
let charges = 0;
const flow = app.job("flow", async (ctx) => {
  const number = await ctx.waitFor(go);
  const { approvals } = await ctx.approval("pay");
  return [number, approvals[0]?.note, await ctx.step("charge", () => ++charges)];
});
const traced = app.job("traced", () => currentContext()?.traceparent);
const tracer = app.job("tracer", () => client.call(traced));
let ran = gate();
const noted = app.job("noted", () => ran.open());
const pack = app.job("pack", () => {});
app.job(
  "ship",
  {
    trigger: { event: "order.paid", if: "event.cents > 0", params: { order: "event.id" } },
    needs: [{ job: pack, same: "{order}" }],
    needsTimeout: 3_600_000,
    concurrency: { limit: 1, key: "{order}" },
  },
  (ctx, order: { cents: number }) => [ctx.params.order, order.cents],
);
app.job("heard", { trigger: { event: "note", batch: { size: 1, wait: 1000 } } }, () => ran.open());
await server.start(app, { logger });

const waitsAt = (run: { id: string }, name: string) =>
  eventually(name, async () => (await client.steps(run)).some((step) => step.name === name));

test("64-bit integers, long decimals and large values come back unchanged", async () => {
  const value = { id: 2n ** 63n - 1n, sum: new LosslessNumber("1234567890.12345678901234567890") };
  assert.deepEqual(await client.call(echo, value), value);
  const large = "日".repeat(2_000_000);
  assert.ok((await client.call(echo, large)) === large);
});

test("a result is read with its job's schema", async () => {
  const dated = jobRef("echo", { output: z.coerce.date() });
  assert.deepEqual(await client.call(dated, new Date(5)), new Date(5));
  await assert.rejects(client.call(dated, "never"), { name: "ValidationError" });
});

test("a key gives the earlier run, and cancels one that has not started", async () => {
  const [first, second] = await client.submitAll([
    { job: echo, key: "later", delay: "1h", params: { n: 1 } },
    { job: echo, at: new Date("2100-01-01") },
  ]);
  const again = await client.submit(echo, 1, { key: "later" });
  assert.deepEqual([again.id, again.duplicate, first!.duplicate], [first!.id, true, false]);
  await assert.rejects(client.wait(again, { timeout: 10 }), TimeoutError);
  assert.equal(await client.cancelKey(echo, "later"), "cancelled");
  assert.deepEqual((await client.wait(again)).params, { n: "1" });

  assert.deepEqual((await client.run(second!)).due, new Date("2100-01-01"));
  await client.cancel(second!);
  await assert.rejects(client.result(second!), /ended as cancelled/);
});

test("an event starts the jobs that it triggers, once", async () => {
  const paid = await client.emit("order.paid", { id: "A", cents: 5 }, { id: "pay-1" });
  const run = paid.outcomes[0]!.runId!;
  assert.deepEqual(paid.outcomes, [{ job: "ship", effect: "started", runId: run, reason: "" }]);
  assert.equal((await client.run(run)).state, "queued");
  await client.call(pack, undefined, { params: { order: "A" } });
  assert.deepEqual(await client.result(run), ["A", 5]);

  const again = await client.emit("order.paid", undefined, { id: "pay-1" });
  assert.deepEqual(again, { id: paid.id, duplicate: true, outcomes: [] });
  const [free] = (await client.emit("order.paid", { id: "B", cents: 0 })).outcomes;
  assert.deepEqual([free!.effect, free!.runId], ["filtered", undefined]);
});

test("runs are found by tag, key and parameter", async () => {
  const tags = { team: 7 };
  const done = await client.submit(echo, "x".repeat(100_000), { key: "tagged", tags, priority: 0 });
  const later = await client.submit(echo, 1, { tags, params: { day: "mon" }, delay: "1h" });
  assert.deepEqual((await client.wait(done)).tags, { team: "7" });
  const find = async (wanted: FindOptions) => (await client.runs(wanted)).map((run) => run.id);
  assert.deepEqual(await find({ tags }), [later.id, done.id]);
  assert.deepEqual(await find({ tags, limit: 1 }), [later.id]);
  assert.deepEqual(await find({ tags, states: ["succeeded"] }), [done.id]);
  assert.deepEqual(await find({ params: { day: "mon" } }), [later.id]);
  const [listed] = await client.runs({ job: echo, key: "tagged" });
  assert.deepEqual([listed!.id, listed!.resultSize], [done.id, 100_002]);
  await assert.rejects(find({ tag: tags } as FindOptions), /tag/);
  await assert.rejects(client.submit(echo, 1, { priority: 0.5 }), /^RangeError: priority: /);
});

test("a failed run and a refusal are errors of their own", async () => {
  const run = await client.submit(broken);
  const error = await client.result(run).catch((error: unknown) => error);
  assert.ok(error instanceof RunFailedError);
  assert.deepEqual([error.run.state, error.run.error], ["failed", "no card"]);
  assert.match(await client.logs(run), /^about to fail\nPermanentFailure: no card\n +at /);
  await assert.rejects(client.submit("no-such-job"), { name: "RefusedError", code: "not_found" });
  await assert.rejects(client.submit(echo, 1, { delay: -1 }), /^RangeError: delay: /);
});

test("an AbortSignal ends a wait, and the run goes on", async () => {
  const run = await client.submit(echo, 1, { delay: "1h" });
  await assert.rejects(client.result(run, { signal: AbortSignal.timeout(50) }), DOMException);
  assert.equal((await client.run(run)).state, "scheduled");
});

test("a client signals, approves, lists steps and retries from one", async () => {
  const run = await client.submit(flow, undefined, { key: "order-1" });
  const sent = await client.signal({ job: flow, key: "order-1" }, go, 7, { id: "once" });
  assert.deepEqual(sent, { runId: run.id, duplicate: false });
  assert.equal((await client.signal(run, go, 8, { id: "once" })).duplicate, true);
  await waitsAt(run, "pay");
  assert.equal((await client.approve(run, { note: "fine" })).state, "succeeded");
  assert.deepEqual(await client.result(run), [7, "fine", 1]);
  const steps = (await client.steps(run)).map(({ name, kind }) => `${kind} ${name}`);
  assert.deepEqual(steps, ["signal go", "approval pay", "code charge"]);
  assert.equal((await client.step(run, "go")).result, 7);

  await client.retry(run, { from: "charge" });
  assert.deepEqual(await client.result(run), [7, "fine", 2]);
});

test("a client rejects", async () => {
  const run = await client.submit(flow);
  await client.signal(run.id, go, 1);
  await waitsAt(run, "pay");
  await client.reject(run, { step: "pay", note: "too much" });
  await assert.rejects(client.result(run), /too much/);
});

test("a run that a handler submits is in its trace", async () => {
  const trace = "4bf92f3577b34da6a3ce929d0e0e4736";
  const traceparent = `00-${trace}-00f067aa0ba902b7-01`;
  assert.match((await client.call(tracer, undefined, { traceparent })) ?? "", new RegExp(trace));
});

test("dead and frozen masters are passed over", async (t) => {
  const [dead, frozen] = [await proxy(t, server.address), await proxy(t, server.address)];
  dead.close();
  frozen.isSilent = true;
  using patient = new Client({ server: [dead.address, frozen.address, server.address] });
  assert.equal(await patient.call(echo, 1), 1);
  using lost = new Client({ server: dead.address, patience: 0 });
  await assert.rejects(lost.submit(echo), UnreachableError);
});

test("a master that freezes after it has answered is passed over", async (t) => {
  const between = await proxy(t, server.address);
  using patient = new Client({ server: [between.address, server.address] });
  assert.equal(await patient.call(echo, 1), 1);
  between.isSilent = true;
  assert.equal(
    await patient.call(echo, 2, { key: "frozen", signal: AbortSignal.timeout(60_000) }),
    2,
  );
});

test("a lost answer is asked for again only if that is harmless", async (t) => {
  const between = await proxy(t, server.address);
  using far = new Client({ server: between.address });
  async function loseAnswer<T>(send: () => Promise<T>) {
    await far.call(echo, "connect");
    ran = gate();
    between.isSilent = true;
    const sent = send();
    await ran.opened;
    between.isSilent = false;
    between.cut();
    return sent;
  }
  const submit = (key?: string) => loseAnswer(() => far.submit(noted, undefined, { key }));
  await assert.rejects(submit(), UncertainError);
  assert.equal((await submit("key")).duplicate, true);
  const emit = (id?: string) => loseAnswer(() => far.emit("note", 1, { id }));
  await assert.rejects(emit(), UncertainError);
  assert.equal((await emit("id")).duplicate, true);
});
