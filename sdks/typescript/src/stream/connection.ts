/** The worker's stream to a gateway, which it opens again for as long as the worker lives. */

import { randomBytes } from "node:crypto";
import { setTimeout as delay } from "node:timers/promises";

import { type ClientDuplexStream, status, type StatusObject } from "@grpc/grpc-js";

import { monotonic } from "../duration.js";
import type { Address } from "../endpoint.js";
import {
  type DeclarationError,
  type FromWorker,
  GatewayDefinition as Gateway,
  Hello,
  type ToWorker,
  type Welcome,
  type WorkerMessage,
} from "../generated/duely/worker/v1/worker.js";
import { codeName, connect, detailsOf, headers, route } from "../grpc.js";
import { secretNames } from "../worker/secrets.js";
import { now } from "./clock.js";
import type { Ledger } from "./ledger.js";
import type { Refusal, ThreadData, ToHandlers } from "./messages.js";

const SILENCE = 2000;
const LONGEST_TICK = 250;
const FIRST_WAIT = 50;
const LONGEST_WAIT = 1000;
const WAIT_AFTER_WELCOME = 200;
const SECRETS_INTERVAL = 1000;
const REPEAT_COMPLAINT = 30_000;
const REFUSALS = [status.INVALID_ARGUMENT, status.UNAUTHENTICATED, status.PERMISSION_DENIED];

/** One call of `Open`. */
interface Stream {
  call: ClientDuplexStream<FromWorker, ToWorker>;
  address: Address;
  secrets: string;
  mistakes: DeclarationError[];
  hasHeard: boolean;
  hadWelcome: boolean;
  silence: number;
  isWriting: boolean;
  end: (why: string, code?: status) => void;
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
    for (let number = 1, limit = FIRST_WAIT; !this.#isClosing; number++) {
      const address = addresses[(number - 1) % addresses.length]!;
      const opened = monotonic();
      const { stream, why, code } = await this.#converse(address, number);
      const { mistakes } = stream;
      if (REFUSALS.includes(code) && !this.#wasWelcomed) {
        if (mistakes.length) return { kind: "declaration", mistakes };
        const message = `${address.target} refused the worker: ${why}`;
        return { kind: "server", message, code: codeName(code) };
      }
      if (this.#isClosing) break;
      const told = mistakes.map(({ job, message }) => `${job}: ${message}`).join("; ");
      const old = code === status.UNIMPLEMENTED && "it takes no direct workers; is it too old?";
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
    if (stream.silence >= SILENCE) stream.end(`nothing came for ${SILENCE / 1000} s`);
    else if (moment - this.#secretsChecked >= SECRETS_INTERVAL) {
      this.#secretsChecked = moment;
      const names = secretNames(this.data.settings.secrets);
      if (names.join() !== stream.secrets) stream.end("its secrets have changed");
    }
  }

  sayGoodbye(): void {
    if (!this.#stream?.hasHeard) return this.close();
    this.#isClosing = true;
    this.#stream.call.end({ messages: [{ kind: { $case: "goodbye", value: {} } }] });
  }

  close(): void {
    this.#isClosing = true;
    this.#stream?.end("the worker has stopped");
  }

  #converse(address: Address, number: number) {
    const { settings, hello } = this.data;
    const { endpoint, name, queue, fastSlots, handlerSlots, labels } = settings;
    const secrets = secretNames(settings.secrets);
    const client = connect(endpoint, address);
    const open = route(Gateway, Gateway.methods.open);
    const call = client.makeBidiStreamRequest(...open, headers(endpoint));
    return new Promise<{ stream: Stream; why: string; code: status }>((resolve) => {
      const stream: Stream = {
        call,
        address,
        secrets: secrets.join(),
        mistakes: [],
        hasHeard: false,
        hadWelcome: false,
        silence: 0,
        isWriting: false,
        end: (why, code = status.CANCELLED) => {
          if (this.#stream !== stream) return;
          this.#stream = undefined;
          this.#setProblem(why);
          this.ledger.outbox.disconnect();
          call.cancel();
          client.close();
          resolve({ stream, why, code });
        },
      };
      this.#stream = stream;
      call.on("data", (answer: ToWorker) => this.#receive(stream, answer));
      // The status follows an error, and messages that came before it may still be in a buffer.
      call.on("error", () => {});
      call.on("status", (ending: StatusObject) => {
        const why = ending.code === status.OK ? "the master ended the stream" : detailsOf(ending);
        setImmediate(() => stream.end(why, ending.code));
      });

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
    stream.call.write({ messages }, () => {
      stream.isWriting = false;
      this.flush();
    });
  }

  #receive(stream: Stream, { messages }: ToWorker): void {
    if (this.#stream !== stream) return;
    stream.hasHeard = true;
    stream.silence = 0;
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
