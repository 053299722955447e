/** A real server for a test. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";

import type { App } from "../app.js";
import { Client } from "../client/client.js";
import { monotonic } from "../duration.js";
import { variable } from "../endpoint.js";
import { DuelyError, RefusedError } from "../errors.js";
import type { WorkerOptions } from "../worker/settings.js";
import type { Worker } from "../worker/worker.js";

const START_WAIT = 60_000;

export interface TestServer extends AsyncDisposable {
  readonly address: string;
  readonly client: Client;
  /** Runs a worker in this process until the server closes. Resolves once its jobs are applied. */
  start(app: App, options?: WorkerOptions): Promise<Worker>;
  close(): Promise<void>;
}

/** Starts an empty `duely dev`. The program is `DUELY_PROGRAM`, or else the `duely` on `PATH`. */
export async function startServer(options: { program?: string } = {}): Promise<TestServer> {
  const program = options.program ?? variable("PROGRAM") ?? "duely";
  const address = `127.0.0.1:${await freePort()}`;
  const directory = await mkdtemp(join(tmpdir(), "duely-"));
  // The test's own variables, such as a token for production, must not apply.
  const connection = { server: address, token: "", namespace: "default", tlsCa: "" };
  const env = Object.entries(process.env).filter(([name]) => !name.startsWith("DUELY_"));
  const child = spawn(program, ["dev", "--listen", address, "--data-dir", directory], {
    env: Object.fromEntries(env),
    stdio: ["ignore", "ignore", "pipe"],
  });
  let log = "";
  let isRunning = true;
  child.stderr.on("data", (data) => (log = `${log}${data}`.slice(-4096)));
  child.on(
    "error",
    ({ message }) => (log += `${message}; put duely on PATH, or set DUELY_PROGRAM`),
  );
  const closed = new Promise((resolve) => child.on("close", resolve)).then(
    () => (isRunning = false),
  );
  const kill = () => child.kill("SIGKILL");
  process.once("exit", kill);

  const client = new Client(connection);
  const workers: Worker[] = [];
  async function close() {
    await Promise.allSettled(workers.map((worker) => worker.drain()));
    client.close();
    process.off("exit", kill);
    kill();
    await closed;
    await rm(directory, { recursive: true, force: true });
  }

  const deadline = monotonic() + START_WAIT;
  using probe = new Client({ ...connection, patience: 0 });
  while (!(await isLeading(probe))) {
    if (!isRunning || monotonic() >= deadline) {
      await close();
      throw new DuelyError(`${program} dev did not start: ${log}`);
    }
    await delay(20);
  }
  return {
    address,
    client,
    async start(app, options) {
      const worker = app.start({ ...connection, drainTimeout: 0, ...options });
      workers.push(worker);
      await worker.ready;
      return worker;
    },
    close,
    [Symbol.asyncDispose]: close,
  };
}

function isLeading(client: Client): Promise<boolean> {
  return client.run("r-1").then(
    () => true,
    (error) => error instanceof RefusedError && error.code === "not_found",
  );
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}
