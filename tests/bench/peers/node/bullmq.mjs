// BullMQ on Redis, with the client and the worker in one process.
import { randomUUID } from "node:crypto";
import { env } from "node:process";
import { URL } from "node:url";

import { Queue, QueueEvents, Worker } from "bullmq";

import { measureCalls, measureDrain } from "./measure.mjs";

// It drains no faster with 1,000 or 2,000.
const SLOTS = 200;

export async function measure(work) {
  const { hostname: host, port } = new URL(env.REDIS_URL);
  const connection = { host, port: Number(port || 6379) };
  const name = randomUUID();
  const queue = new Queue(name, { connection });
  const start = (handler) => new Worker(name, handler, { connection, concurrency: SLOTS });
  if (work === "drain") {
    const store = (runs) => queue.addBulk(Array(runs).fill({ name: "drain", data: 0 }));
    return await measureDrain(store, (handler) => start(async () => handler()));
  }

  // Each caller that waits listens to the queue.
  queue.setMaxListeners(0);
  const events = new QueueEvents(name, { connection });
  await Promise.all([events.waitUntilReady(), start(async () => 0).waitUntilReady()]);
  return await measureCalls(work, async () => {
    const job = await queue.add("count", 0);
    return await job.waitUntilFinished(events);
  });
}
