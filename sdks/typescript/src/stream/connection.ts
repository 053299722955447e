/** The worker's stream to a gateway, which it opens again for as long as the worker lives. */

import { randomBytes } from "node:crypto";
import { setTimeout as delay } from "node:timers/promises";

import { monotonic } from "../duration.js";
import type { Address } from "../endpoint.js";
import {
  type DeclarationError,
  FromWorker,
  GatewayDefinition as Gateway,
  Hello,
  type ToWorker,
  type Welcome,
  type WorkerMessage,
} from "../generated/duely/worker/v1/worker.js";
import type { Call } from "../grpc/call.js";
import { Channel } from "../grpc/channel.js";
import { toFrame } from "../grpc/frames.js";
import { Code, codeName } from "../grpc/status.js";
import { secretNames } from "../worker/secrets.js";
import { now } from "./clock.js";
import type { Ledger } from "./ledger.js";
import type { Refusal, ThreadData, ToHandlers } from "./messages.js";

const GREETING = 2000;
const SILENCE = 1200;
const LONGEST_TICK = 250;
const FIRST_WAIT = 50;
const LONGEST_WAIT = 1000;
const WAIT_AFTER_WELCOME = 200;
const SECRETS_INTERVAL = 1000;
const REPEAT_COMPLAINT = 30_000;
const REFUSALS = [Code.INVALID_ARGUMENT, Code.UNAUTHENTICATED, Code.PERMISSION_DENIED];

/** One call of `Open`. */
interface Stream {
  call: Call<ToWorker>;
  address: Address;
  secrets: string;
  mistakes: DeclarationError[];
  hasHeard: boolean;
  hadWelcome: boolean;
  silence: number;
  isWriting: boolean;
  end: (why: string, code?: Code) => void;
}

export interface Listener {
  tell(message: ToHandlers): void;
  /** Some messages have come, and the ledger has taken them. */
  heard(): void;
  drain(): void;
}

export class Connection {
  /** Why the worker is not healthy; empty while it is. */
  problem = "it has not reached a master yet";
  readonly #id = randomBytes(8).readBigUInt64BE() || 1n;
  readonly #complaints = new Map<string, number>();
  #stream: Stream | undefined;
  #wasWelcomed = false;
  #isClosing = false;
  #watched = monotonic();
  #secretsChecked = monotonic();

  constructor(
    private readonly data: ThreadData,
    private readonly ledger: Ledger,
    private readonly listener: Listener,
  ) {}

  /** Resolves after `sayGoodbye` or `close`, or with the server's refusal of a new worker. */
  async run(): Promise<Refusal | undefined> {
    const { addresses } = this.data.settings.endpoint;
    for (let number = 1, turn = 0, limit = FIRST_WAIT; !this.#isClosing; number++) {
      const address = addresses[turn % addresses.length]!;
      const opened = monotonic();
      const { stream, why, code } = await this.#converse(address, number);
      if (code !== Code.ABORTED) turn++;
      const { mistakes } = stream;
      if (REFUSALS.includes(code) && !this.#wasWelcomed) {
        if (mistakes.length) return { kind: "declaration", mistakes };
        const message = `${address.target} refused the worker: ${why}`;
        return { kind: "server", message, code: codeName(code) };
      }
      if (this.#isClosing) break;
      const told = mistakes.map(({ job, message }) => `${job}: ${message}`).join("; ");
      const old = code === Code.UNIMPLEMENTED && "it takes no direct workers; is it too old?";
      this.#complain(`no stream to ${address.target}: ${told || old || why}`);
      if (stream.hasHeard && monotonic() - opened >= 1000) limit = FIRST_WAIT;
      else {
        if (stream.hadWelcome) limit = Math.min(limit, WAIT_AFTER_WELCOME);
        await delay(Math.random() * limit);
        limit = Math.min(limit * 2, LONGEST_WAIT);
      }
    }
    return undefined;
  }

  /** Sends what is ready. One write is under way at a time, so more gathers while that waits. */
  flush(): void {
    const stream = this.#stream;
    if (!stream || stream.isWriting || this.#isClosing) return;
    const messages = this.ledger.take(now());
    if (messages.length) this.#write(stream, messages);
  }

  /** Called at each tick. Ends a stream that is silent, or whose `Hello` is out of date. */
  watch(): void {
    const moment = monotonic();
    // While this thread could not run, it could not hear either.
    const elapsed = Math.min(moment - this.#watched, LONGEST_TICK);
    this.#watched = moment;
    const stream = this.#stream;
    if (!stream) return;
    stream.silence += elapsed;
    const patience = stream.hasHeard ? SILENCE : GREETING;
    if (stream.silence >= patience) stream.end(`nothing came for ${patience / 1000} s`);
    else if (moment - this.#secretsChecked >= SECRETS_INTERVAL) {
      this.#secretsChecked = moment;
      const names = secretNames(this.data.settings.secrets);
      if (names.join() !== stream.secrets) stream.end("its secrets have changed");
    }
  }

  sayGoodbye(): void {
    if (!this.#stream?.hasHeard) return this.close();
    this.#isClosing = true;
    const goodbye: WorkerMessage = { kind: { $case: "goodbye", value: {} } };
    this.#stream.call.stream.end(toFrame(FromWorker, { messages: [goodbye] }));
  }

  close(): void {
    this.#isClosing = true;
    this.#stream?.end("the worker has stopped");
  }

  #converse(address: Address, number: number) {
    const { settings, hello } = this.data;
    const { endpoint, name, queue, fastSlots, handlerSlots, labels } = settings;
    const secrets = secretNames(settings.secrets);
    const channel = new Channel(Gateway, endpoint, address);
    return new Promise<{ stream: Stream; why: string; code: Code }>((resolve) => {
      const stream: Stream = {
        call: channel.open(Gateway.methods.open, {
          message: (answer) => this.#receive(stream, answer),
          end: (error) =>
            stream.end(error?.message ?? "the master ended the stream", error?.code ?? Code.OK),
        }),
        address,
        secrets: secrets.join(),
        mistakes: [],
        hasHeard: false,
        hadWelcome: false,
        silence: 0,
        isWriting: false,
        end: (why, code = Code.CANCELLED) => {
          if (this.#stream !== stream) return;
          this.#stream = undefined;
          this.#setProblem(why);
          this.ledger.outbox.disconnect();
          channel.destroy(why);
          resolve({ stream, why, code });
        },
      };
      this.#stream = stream;
      // Each piece counts, so that a large message on a slow link is no silence.
      stream.call.stream.on("data", () => (stream.silence = 0));

      const slots = { slots: this.ledger.slotCount, fastSlots, handlerSlots, resizable: true };
      const worker = { id: this.#id, name, queue, ...slots, labels, secrets };
      const { namespace } = endpoint;
      const value = Hello.create({ ...hello, ...worker, namespace, stream: number });
      this.ledger.connect(now());
      this.#write(stream, [{ kind: { $case: "hello", value } }, ...this.ledger.take(now())]);
    });
  }

  #write(stream: Stream, messages: WorkerMessage[]): void {
    stream.isWriting = true;
    stream.call.stream.write(toFrame(FromWorker, { messages }), (error) => {
      // A stream that has failed takes nothing more, and its end follows.
      if (error) return;
      stream.isWriting = false;
      this.flush();
    });
  }

  #receive(stream: Stream, { messages }: ToWorker): void {
    if (this.#stream !== stream) return;
    stream.hasHeard = true;
    const moment = now();
    for (const message of messages) {
      const { kind } = message;
      stream.hadWelcome ||= kind?.$case === "welcome";
      if (kind?.$case === "welcome") this.#welcomed(kind.value, stream.address);
      else if (kind?.$case === "drain") this.listener.drain();
      else if (kind?.$case === "warning") this.#say("warn", kind.value);
      else if (kind?.$case === "declarationError") stream.mistakes.push(kind.value);
      else this.ledger.receive(message, moment);
    }
    this.listener.heard();
  }

  #welcomed({ maxValueBytes, maxBodyBytes }: Welcome, address: Address): void {
    const { name, queue, endpoint } = this.data.settings;
    this.ledger.welcome(now());
    this.#wasWelcomed = true;
    this.#complaints.clear();
    this.#setProblem("");
    const place = `the queue ${queue} of the namespace ${endpoint.namespace}`;
    this.#say("info", `worker ${name} serves ${place}, through ${address.target}`);
    const limits = { value: maxValueBytes, body: Math.max(maxValueBytes, maxBodyBytes) };
    this.listener.tell({ kind: "welcome", address, limits });
  }

  /** The same complaint is logged only now and then, since the worker never gives up. */
  #complain(text: string): void {
    this.#setProblem(text);
    const moment = monotonic();
    for (const [said, at] of this.#complaints) {
      if (moment - at >= REPEAT_COMPLAINT) this.#complaints.delete(said);
    }
    if (this.#complaints.has(text)) return;
    this.#complaints.set(text, moment);
    this.#say("warn", `${text}; trying again`);
  }

  #setProblem(problem: string): void {
    this.problem = problem;
    if (!this.ledger.isDraining) this.listener.tell({ kind: "problem", problem });
  }

  #say(level: "info" | "warn", text: string): void {
    this.listener.tell({ kind: "say", level, text });
  }
}
