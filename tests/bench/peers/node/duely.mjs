// Duely, with the client and the worker in one process.
import { error } from "node:console";

import { App, Client } from "../../../../sdks/typescript/dist/index.mjs";
import { latency, measureCalls, measureDrain } from "./measure.mjs";

const SLOTS = 2000;
const logger = { info() {}, warn: error, error };
const start = (app) => app.start({ queue: "node", slots: SLOTS, logger });

function appOf(job, handler) {
  const app = new App(`node-${job}`);
  app.job(`node-${job}`, { queue: "node" }, handler);
  return app;
}

async function count(ctx, steps) {
  let total = 0;
  for (let step = 0; step < steps; step++) total = await ctx.step("add", () => total + 1);
  return total;
}

export async function measure(work, job) {
  const client = new Client();
  if (work === "job") return await latency(() => client.call(job));

  // For a drain, this worker only declares the job.
  let worker = start(work === "drain" ? appOf("drain", () => 0) : appOf("count", count));
  await worker.ready;
  try {
    if (work !== "drain") return await measureCalls(work, (n) => client.call("node-count", n));
    await worker.drain();
    return await measureDrain(
      (runs) => client.submitAll(Array(runs).fill({ job: "node-drain" })),
      (handler) => (worker = start(appOf("drain", handler))),
    );
  } finally {
    await worker.drain();
  }
}
