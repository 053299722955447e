// The workflow that ../python/compare_steps.py calls on Restate. Its argument is a port.
import { createServer } from "node:http2";
import { argv } from "node:process";
import { createEndpointHandler, service } from "@restatedev/restate-sdk";

async function count(ctx, steps) {
  let total = 0;
  for (let step = 0; step < steps; step++) {
    total = await ctx.run("add", () => total + 1);
  }
  return total;
}

const bench = service({ name: "bench", handlers: { count } });
const handler = createEndpointHandler({ services: [bench] });
createServer(handler).listen(Number(argv[2]), "127.0.0.1");
