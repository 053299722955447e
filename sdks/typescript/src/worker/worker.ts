/** A worker, as the thread that runs its handlers knows it. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers";
import { Worker as Thread } from "node:worker_threads";

import { invoke } from "../attempt/invoke.js";
import { DeclarationError, DuelyError, RefusedError, SettingsError } from "../errors.js";
import { Ending, type Start } from "../generated/duely/worker/v1/worker.js";
import type { Registry } from "../registry.js";
import { type Batch, pack, unpack } from "../stream/batches.js";
import type { Refusal, ThreadData, ToHandlers } from "../stream/messages.js";
import { SlotTable } from "../stream/slots.js";
import { Calls } from "./calls.js";
import { type Shared, WorkerHost } from "./host.js";
import { Sender } from "./sender.js";
import { type Logger, MOST_SLOTS, readSettings, type WorkerOptions } from "./settings.js";

const toStandardError = (level: string) => (message: string) => {
  process.stderr.write(`${new Date().toISOString()} ${level}: ${message}\n`);
};
const STANDARD_ERROR: Logger = {
  info: toStandardError("info"),
  warn: toStandardError("warning"),
  error: toStandardError("error"),
};

/** From `App.start`. It keeps trying until it reaches a master, and keeps the process alive. */
export class Worker implements AsyncDisposable {
  /** Resolves once the jobs are applied. It rejects if the worker stops before that. */
  readonly ready: Promise<void>;
  /** Resolves after a drain. It rejects if the worker was refused, or could not start. */
  readonly stopped: Promise<void>;
  /** @internal Whether a handler that would not stop was left running. */
  hasAbandoned = false;
  readonly #registry: Registry;
  readonly #logger: Logger;
  readonly #slots: SlotTable;
  readonly #shared: Shared;
  readonly #thread: Thread;
  #problem = "it has not reached a master yet";
  #error: Error | undefined;
  #welcomed = () => {};

  /** @internal */
  constructor(registry: Registry, options: WorkerOptions) {
    const settings = readSettings(options);
    // Slots can be raised later, and the pages of those that are never used take no memory.
    const memory = SlotTable.allocate(MOST_SLOTS);
    const hello = {
      handlers: registry.handlerNames(),
      declaration: registry.declaration(),
      version: `typescript ${packageVersion()}`,
    };
    const workerData: ThreadData = { settings, hello, memory };
    // The program's own flags, such as a loader for TypeScript, have no business there.
    const thread = new Thread(join(__dirname, "../stream/thread.js"), { workerData, execArgv: [] });
    this.#thread = thread;
    this.#registry = registry;
    this.#logger = options.logger ?? STANDARD_ERROR;
    this.#slots = new SlotTable(memory);
    this.#shared = {
      settings,
      limits: { value: 0, body: 0 },
      sender: new Sender((batch) => thread.postMessage(pack(batch))),
      calls: new Calls(settings.endpoint),
      hosts: new Map(),
    };
    if (registry.avoids(settings.queue)) {
      this.#logger.warn(
        `this worker serves the queue ${settings.queue}, but none of its jobs does`,
      );
    }

    thread.on("message", (batch: Batch<ToHandlers>) => {
      const messages = unpack(batch);
      this.#shared.sender.expect(messages);
      for (const message of messages) this.#receive(message);
    });
    thread.on("error", (error: Error) => (this.#error = error));
    this.stopped = new Promise((resolve) => thread.once("exit", resolve)).then(() => this.#ended());
    this.ready = new Promise((resolve, reject) => {
      this.#welcomed = resolve;
      this.stopped.then(() => reject(new DuelyError("the worker was drained")), reject);
    });
    this.ready.catch(() => {});
  }

  /** Why the worker takes no tasks now. It is empty while the worker is ready. */
  get problem(): string {
    return this.#problem;
  }

  /** Takes no more tasks, lets those that run end, and stops. */
  drain(): Promise<void> {
    this.#shared.sender.sendNow({ kind: "drain" });
    return this.stopped;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.drain();
  }

  #receive(message: ToHandlers): void {
    const shared = this.#shared;
    switch (message.kind) {
      case "start":
        // Each handler gets a turn of its own, so one that computes is reported before the next.
        setImmediate(() => this.#start(message.start, message.slot));
        break;
      case "stop": {
        const host = shared.hosts.get(message.claim);
        host?.stopped();
        host?.attempt.stop(message.ending);
        break;
      }
      case "abandoned": {
        const attempt = shared.hosts.get(message.claim)?.attempt;
        if (attempt) this.hasAbandoned = attempt.isOver = true;
        shared.hosts.delete(message.claim);
        break;
      }
      case "answer":
        shared.hosts
          .get(message.claim)
          ?.answer(message.request, message.fencingToken, message.error);
        break;
      case "news":
        shared.hosts.get(message.claim)?.attempt.news(message.record);
        break;
      case "welcome":
        shared.limits = message.limits;
        shared.calls.useMaster(message.address);
        this.#welcomed();
        break;
      case "problem":
        this.#problem = message.problem;
        break;
      case "say":
        this.#logger[message.level](message.text);
        break;
      case "ping":
        this.#logger.warn("the event loop was blocked, so tasks were handed to other workers");
        shared.sender.sendNow({ kind: "pong" });
        break;
      case "ended":
        this.#error = message.refusal && this.#errorOf(message.refusal);
        void this.#thread.terminate();
    }
  }

  #start(start: Start, index: number): void {
    const slot = this.#slots.slot(index, start.claim);
    if (!slot.take()) return;
    const host = new WorkerHost(start, slot, this.#shared);
    this.#shared.hosts.set(start.claim, host);
    const action = start.action?.kind;
    const name = action?.$case === "handler" ? action.value : "";
    void invoke(host.attempt, this.#registry.definition(name));
  }

  #ended(): void {
    this.#problem = "the worker has stopped";
    this.#shared.calls.close();
    // Only a crash of the thread leaves any, and nothing keeps their deadlines now.
    for (const { attempt } of this.#shared.hosts.values()) attempt.stop(Ending.LOST);
    if (!this.#error) return;
    for (const line of this.#error.message.split("\n")) this.#logger.error(line);
    throw this.#error;
  }

  #errorOf(refusal: Refusal): Error {
    if (refusal.kind === "settings") return new SettingsError(refusal.message);
    if (refusal.kind === "server") return new RefusedError(refusal.message, refusal.code);
    return new DeclarationError(
      refusal.mistakes.map((it) => this.#registry.explain(it)).join("\n"),
    );
  }
}

function packageVersion(): string {
  const manifest = readFileSync(join(__dirname, "../../package.json"), "utf8");
  return (JSON.parse(manifest) as { version: string }).version;
}
