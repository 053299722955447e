import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, type TestContext } from "node:test";
import { setTimeout as delay } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { startServer } from "duely/testing";

export const SDK = fileURLToPath(new URL("..", import.meta.url));
export const ROOT = join(SDK, "../..");
export const logger = { info() {}, warn() {}, error() {} };

/** One server for all the tests of a file. */
export async function sharedServer() {
  const server = await startServer();
  after(() => server.close());
  return server;
}

export function scratch(t: TestContext) {
  const directory = mkdtempSync(join(tmpdir(), "duely-test-"));
  t.after(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

export async function eventually(what: string, holds: () => unknown) {
  const deadline = Date.now() + 60_000;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `waited a minute for ${what}`);
    await delay(20);
  }
}

/** A promise that the test settles. */
export function gate() {
  let open = () => {};
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}

/** A Node.js process that does not outlive the test. */
export function node(t: TestContext, args: string[], env = {}, cwd = SDK) {
  const child = spawn(process.execPath, args, { cwd, env: { ...process.env, ...env } });
  t.after(() => child.kill("SIGKILL"));
  const program = { child, output: "", ended: once(child, "close") };
  for (const stream of [child.stdout, child.stderr]) {
    stream.on("data", (data) => (program.output += String(data)));
  }
  return program;
}

/** Stands before a server. Once `isSilent`, it drops what the server sends. */
export async function proxy(t: TestContext, target: string) {
  const sockets: Socket[] = [];
  const server = createServer((near) => {
    const far = connect(Number(target.split(":")[1]), "127.0.0.1");
    near.pipe(far);
    far.on("data", (data) => state.isSilent || near.write(data));
    for (const socket of [near, far]) sockets.push(socket.on("error", () => {}));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const state = {
    address: `127.0.0.1:${(server.address() as AddressInfo).port}`,
    isSilent: false,
    cut: () => sockets.splice(0).forEach((socket) => socket.destroy()),
    close: () => {
      server.close();
      state.cut();
    },
  };
  t.after(state.close);
  return state;
}
