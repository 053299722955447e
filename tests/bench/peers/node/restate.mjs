// Restate, with the client and the service in one process.
import { once } from "node:events";
import { Agent, request } from "node:http";
import { createServer } from "node:http2";
import { env } from "node:process";
import { setTimeout as delay } from "node:timers/promises";

import { createEndpointHandler, service } from "@restatedev/restate-sdk";

import { measureCalls } from "./measure.mjs";

const START_TRIES = 300;
const agent = new Agent({ keepAlive: true });

async function count(ctx, steps) {
  let total = 0;
  for (let step = 0; step < steps; step++) total = await ctx.run("add", () => total + 1);
  return total;
}

/** Plain HTTP, which costs less than `fetch` or Restate's own client. */
function post(url, value) {
  const options = { method: "POST", agent, headers: { "content-type": "application/json" } };
  return new Promise((resolve, reject) => {
    const sent = request(url, options, (response) => {
      let text = "";
      response.on("data", (piece) => (text += piece));
      response.on("end", () => {
        if (response.statusCode < 300) resolve(JSON.parse(text));
        else reject(new Error(`${url}: ${response.statusCode}: ${text}`));
      });
    });
    sent.on("error", reject).end(JSON.stringify(value));
  });
}

/** A new server listens before its partitions have leaders. */
async function postWhenReady(url, value) {
  for (let tries = 1; ; tries++) {
    try {
      return await post(url, value);
    } catch (error) {
      if (tries === START_TRIES) throw error;
      await delay(200);
    }
  }
}

export async function measure(work) {
  const services = [service({ name: "bench", handlers: { count } })];
  const server = createServer(createEndpointHandler({ services })).listen(0, "127.0.0.1");
  await once(server, "listening");
  const uri = `http://127.0.0.1:${server.address().port}`;
  await postWhenReady(`${env.RESTATE_ADMIN_URL}/deployments`, { uri, force: true });
  const url = `${env.RESTATE_URL}/bench/count`;
  // Enough calls to reach every partition.
  for (let calls = 0; calls < 20; calls++) await postWhenReady(url, 1);
  return await measureCalls(work, (steps) => post(url, steps));
}
