import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as delay } from "node:timers/promises";

import { App, Failure, type WorkerOptions } from "duely";

import { eventually, logger, node, proxy, scratch, sharedServer } from "./support.mjs";

const server = await sharedServer();
const { client } = server;
const start = (app: App, options?: WorkerOptions) =>
  server.start(app, { logger, queue: app.name, ...options });

/** A program that is one app, whose name is also that of its queue. */
function program(name: string, jobs: string) {
  const code = `const app = new (require("duely").App)("${name}"); ${jobs}; app.run({ queue: "${name}" })`;
  return ["-e", code];
}

test("a wrong declaration names its job, its line and its field", async () => {
  const app = new App("wrong");
  app.job("twice", () => {});
  const place = String.raw`\(.*worker\.test\.mjs:\d+\)`;
  assert.throws(
    () => app.job("twice", () => {}),
    new RegExp(`twice ${place}: name: twice ${place}`),
  );
  assert.throws(() => app.declare("a b", {}), new RegExp(`a b ${place}: name: must be`));
  assert.throws(() => app.job("a", { retry: { backoff: -1 } }, () => {}), /: retry.backoff: /);
  assert.throws(() => app.job("b", { input: {} as never }, () => {}), /: input: .*Standard Schema/);
  assert.throws(() => app.mapJob("c", {}, { split: () => [] }), /: map: /);

  app.job("nightly", { schedule: { cron: "61 * * * *" } }, function settle() {});
  const message = /^nightly \(function settle, .*worker\.test\.mjs:\d+\): schedule\.cron: /;
  await assert.rejects(start(app), { name: "DeclarationError", message });
});

test("a wrong setting is refused by name", async () => {
  const app = new App("settings");
  const cases = {
    slot: { slot: 1 },
    fastSlots: { slots: 2, fastSlots: 3 },
    server: { server: "ftp://127.0.0.1" },
    tlsCa: { tlsCa: "/no/such/file" },
    secrets: { secrets: ["KEY=hunter2"] },
    drainTimeout: { drainTimeout: -1 },
    listen: { listen: server.address },
  };
  for (const [name, options] of Object.entries(cases)) {
    const message = new RegExp(`^${name}: (?!.*hunter2)`);
    await assert.rejects(start(app, options as WorkerOptions), { name: "SettingsError", message });
  }
});

test("pipelines, maps and shards that code declares run", async () => {
  const app = new App("modes");
  const extract = app.handler("extract", () => [1, 2, 3]);
  const load = app.handler("load", (ctx, earlier: { extract: number[] }) => earlier.extract.length);
  const pipeline = app.declare("pipeline", {
    steps: [
      { name: "extract", run: { handler: extract }, stallTimeout: 60_000 },
      { name: "load", run: { handler: load }, after: ["extract"] },
    ],
  });
  const sharded = app.job("sharded", { mode: "sharded", shards: 2 }, (ctx) => ctx.shard);
  const map = app.mapJob("map", { map: { batch: 2 } }, { split: () => [1, 2, 3], map() {} });
  await using worker = await start(app);
  assert.equal(worker.problem, "");
  assert.deepEqual(await client.call(pipeline), { extract: [1, 2, 3], load: 3 });
  assert.deepEqual(await client.call(sharded), [0, 1]);
  assert.deepEqual(await client.call(map), { items: 3, failed: 0 });
});

test("a secret that is added to the directory is offered with no restart", async (t) => {
  const app = new App("secrets");
  const job = app.job("secret", { secrets: ["KEY"] }, (ctx) => ctx.secret("KEY").length);
  const secretsDir = scratch(t);
  const worker = await start(app, { secretsDir });
  const run = await client.submit(job);
  writeFileSync(join(secretsDir, "KEY"), "hunter2\n");
  assert.equal(await client.result(run), 7);
  await worker.drain();
  assert.equal(worker.problem, "the worker has stopped");
});

test("a step that fails in Promise.all is retried, and its siblings are recorded first", async () => {
  const app = new App("siblings");
  const ran: string[] = [];
  const job = app.job("together", { retry: { attempts: 2, backoff: 1 } }, (ctx) => {
    const step = (name: string, work: () => unknown) =>
      ctx.step(name, async () => {
        ran.push(name);
        await work();
        return name;
      });
    const breaks = () => ctx.attemptNumber === 1 && Promise.reject(new Failure("broke"));
    return Promise.all([
      step("flaky", breaks),
      step("slow", () => delay(200)).then(() => step("then", () => {})),
    ]);
  });
  await start(app);
  assert.deepEqual(await client.call(job), ["flaky", "then"]);
  assert.deepEqual(ran.sort(), ["flaky", "flaky", "slow", "then"]);
});

test("a handler that never yields is heard, and sees its signal abort", async (t) => {
  const job = `app.job("spin", (ctx) => {
    const { signal } = ctx;
    ctx.log("on");
    while (!signal.aborted);
  })`;
  const worker = node(t, program("spinning", job), { DUELY_SERVER: server.address });
  await eventually("the worker", () => worker.output.includes("serves"));
  const run = await client.submit("spin");
  await eventually("the log", async () => (await client.logs(run)) === "on\n");
  await client.cancel(run);
  await client.wait(run);
  worker.child.kill("SIGTERM");
  assert.deepEqual(await worker.ended, [0, null]);
  assert.doesNotMatch(worker.output, /left running/);
});

test("a blocked handler whose lock is in doubt ends its process", async (t) => {
  const between = await proxy(t, server.address);
  const job = `app.job("blocked", { lock: "k", lostAfter: "5s" }, (ctx) => {
    ctx.log("on");
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0);
  })`;
  const worker = node(t, program("blocked", job), { DUELY_SERVER: between.address });
  await eventually("the worker", () => worker.output.includes("serves"));
  const run = await client.submit("blocked");
  await eventually("the log", async () => (await client.logs(run)) === "on\n");
  between.close();
  assert.deepEqual(await worker.ended, [null, "SIGKILL"]);
  assert.match(worker.output, new RegExp(`run ${run.id} of blocked: its lock is in doubt`));
});

test("a worker whose event loop stays blocked fails its probes, and hands tasks on", async (t) => {
  const free = await proxy(t, server.address);
  free.close();
  const jobs = `app.job("stuck", { lock: "stuck", timeout: 100, lostAfter: "1m" }, () => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0);
  });
  app.job("next", () => "stuck")`;
  const env = { DUELY_SERVER: server.address, DUELY_LISTEN: free.address, DUELY_KILL_GRACE: "0s" };
  const worker = node(t, program("stuck", jobs), env);
  const fails = (probe: string) =>
    eventually(probe, async () => (await fetch(`http://${free.address}/${probe}`)).status === 503);
  await eventually("the worker", () => worker.output.includes("serves"));
  const stuck = await client.submit("stuck");
  await fails("healthz");
  const next = await client.submit("next");
  await fails("readyz");

  const app = new App("stuck");
  app.job("next", () => "free");
  await start(app);
  assert.equal(await client.result(next), "free");
  assert.equal((await client.run(stuck)).state, "running");
});

test("a program ends after its drain, even if a handler will not stop", async (t) => {
  const job = `app.job("deaf", (ctx) => new Promise((end) => { ctx.log("on"); setTimeout(end, 1e9) }))`;
  const env = { DUELY_SERVER: server.address, DUELY_DRAIN_TIMEOUT: "0s", DUELY_KILL_GRACE: "0s" };
  const worker = node(t, program("deaf", job), env);
  await eventually("the worker", () => worker.output.includes("serves"));
  const run = await client.submit("deaf");
  await eventually("the log", async () => (await client.logs(run)) === "on\n");
  worker.child.kill("SIGINT");
  assert.deepEqual(await worker.ended, [0, null]);
  assert.match(worker.output, /left running/);
});
