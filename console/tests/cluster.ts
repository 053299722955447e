// Real Duely processes for the browser to talk to.
import { spawn, type ChildProcess } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, openSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { expect } from "@playwright/test";
import type { Method, Request, Response } from "../src/api/client";

export const BIN = process.env.DUELY_TEST_BIN ?? resolve(import.meta.dirname, "../../target/debug");

function required(name: string) {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set: run these tests with make test-console.`);
  return value;
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

export async function kill(child: ChildProcess) {
  if (child.kill("SIGKILL")) await once(child, "exit");
}

/** A way to etcd that a test can cut and restore. */
export async function etcdRelay() {
  const { hostname, port } = new URL(required("DUELY_TEST_ETCD"));
  const sockets = new Set<Socket>();
  let isCut = false;
  const server = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connect(Number(port), hostname);
    for (const [from, to] of [
      [near, far],
      [far, near],
    ] as const) {
      sockets.add(from);
      from
        .on("error", () => to.destroy())
        .on("close", () => to.destroy())
        .pipe(to);
    }
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    cut() {
      isCut = true;
      for (const socket of sockets) socket.destroy();
    },
    restore: () => (isCut = false),
  };
}

/** Every process runs in one directory, where a test can leave a file for a job to find. */
export class Cluster {
  readonly dir = mkdtempSync(join(tmpdir(), "duely-console-"));
  readonly name = `console-${randomBytes(4).toString("hex")}`;
  readonly adminToken = randomBytes(24).toString("hex");
  url = "";
  private readonly children: ChildProcess[] = [];

  private start(program: string, args: string[], env: Record<string, string> = {}) {
    const log = openSync(join(this.dir, `${this.children.length}-${program}.log`), "a");
    const own = Object.entries(process.env).filter(([name]) => !name.startsWith("DUELY_"));
    const child = spawn(join(BIN, program), args, {
      cwd: this.dir,
      env: { ...Object.fromEntries(own), ...env },
      stdio: ["ignore", log, log],
    });
    this.children.push(child);
    return child;
  }

  private services(etcd = required("DUELY_TEST_ETCD")) {
    return ["--etcd", etcd, "--kafka", required("DUELY_TEST_KAFKA"), "--cluster", this.name];
  }

  /** Starts a server at `url`, or on a free port if that is empty. */
  private async serve(
    program: string,
    args: string[],
    env?: Record<string, string>,
    data = "data",
  ) {
    this.url ||= `http://127.0.0.1:${await freePort()}`;
    const listen = ["--listen", new URL(this.url).host, "--data-dir", data];
    const child = this.start(program, [...args, ...listen], env);
    await expect(async () => {
      expect((await fetch(`${this.url}/readyz`)).status).toBe(200);
      expect((await this.call("GetStatus", {})).leader).not.toBe("");
    })
      .toPass({ timeout: 120_000, intervals: [200] })
      .catch((cause: unknown) => {
        throw new Error(`${program} did not come up:\n${this.logs()}`, { cause });
      });
    return child;
  }

  /** A master on etcd and Kafka that asks for tokens. `url` is the latest one's. */
  master(name = "master-1", etcd?: string, flags: string[] = []) {
    this.url = "";
    const env = { DUELY_ADMIN_TOKEN: this.adminToken };
    return this.serve(
      "duely-master",
      [...this.services(etcd), "--name", name, ...flags],
      env,
      name,
    );
  }

  /** `duely dev`, on the same port and data each time. */
  dev = () => this.serve("duely", ["dev"]);

  worker(namespace: string, token = this.adminToken, more: string[] = []) {
    const args = ["--name", "worker-1", "--namespace", namespace, "--slots", "4", "--allow-shell"];
    return this.start("duely-worker", [...this.services(), ...args, ...more], {
      DUELY_TOKEN: token,
    });
  }

  /** The conformance suite's sample worker, whose handler `script` makes steps. */
  sample(namespace: string) {
    const env = {
      DUELY_SERVER: this.url,
      DUELY_TOKEN: this.adminToken,
      DUELY_NAMESPACE: namespace,
    };
    return this.start("duely-sample-worker", [], env);
  }

  async call<M extends Method>(method: M, request: Request<M>) {
    const response = await fetch(`${this.url}/v1/rpc/${method}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${this.adminToken}` },
      body: JSON.stringify(request),
    });
    if (!response.ok) throw new Error(`${method}: ${await response.text()}`);
    return (await response.json()) as Response<M>;
  }

  async apply(namespace: string, text: string) {
    const { errors, jobs, calendars } = await this.call("CheckJobs", { namespace, text });
    expect(errors).toEqual([]);
    await this.call("Apply", { namespace, jobs: jobs.map((job) => job.spec), calendars });
  }

  touch(name: string) {
    writeFileSync(join(this.dir, name), "");
  }

  logs() {
    const names = readdirSync(this.dir).filter((name) => name.endsWith(".log"));
    return names
      .map((name) => `${name}\n${readFileSync(join(this.dir, name), "utf8").slice(-3000)}`)
      .join("\n");
  }

  async stop() {
    await Promise.all(this.children.map(kill));
    rmSync(this.dir, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** A shell command that waits until the test calls `touch(name)`, for two minutes at most. */
export const until = (name: string) =>
  `for i in $(seq 1200); do [ -e ${name} ] && break; sleep 0.1; done`;
