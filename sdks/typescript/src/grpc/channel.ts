/**
 * gRPC over one HTTP/2 connection to one master. Its users choose masters and try again by their
 * own rules. The package `@grpc/grpc-js` takes over twice the CPU time for a call.
 */

import { type ClientHttp2Session, connect, type OutgoingHttpHeaders } from "node:http2";
import { connect as connectTcp, isIP, type Socket } from "node:net";
import { Readable } from "node:stream";
import { clearInterval, setInterval } from "node:timers";
import { checkServerIdentity, connect as connectTls } from "node:tls";

import { type Address, currentToken, type Endpoint } from "../endpoint.js";
import type { MessageFns } from "../generated/duely/v1/api.js";
import { messageOf } from "../json.js";
import { Call, type Listener } from "./call.js";
import { toFrame } from "./frames.js";
import { CallError, Code } from "./status.js";

const WINDOW = 4 << 20;
const PING_INTERVAL = 2000;
// How long one of a name's addresses may take to connect, before the next is tried.
const NEXT_ADDRESS = 1000;
// HTTP/2 has a few more ids than this for a connection's streams.
const MOST_CALLS = 1e9;

export interface Method<Request, Response> {
  name: string;
  requestType: MessageFns<Request>;
  responseType: MessageFns<Response>;
}

export class Channel {
  /** Resolves when the master has first spoken, or with the reason why it never will. */
  readonly connected: Promise<CallError | undefined>;
  hasConnected = false;
  readonly #socket: Socket;
  readonly #session: ClientHttp2Session;
  readonly #authority: string;
  readonly #calls = new Set<Call>();
  readonly #watch: NodeJS.Timeout;
  #callsMade = 0;
  #unansweredFor: number | undefined;
  #isRetired = false;
  #settle: (error?: CallError) => void = () => {};

  /** Calls fail when a ping goes unanswered for `silence` milliseconds. */
  constructor(
    private readonly service: { fullName: string },
    private readonly endpoint: Endpoint,
    address: Address,
    private readonly silence = Infinity,
  ) {
    this.connected = new Promise((resolve) => (this.#settle = resolve));
    this.#authority = (address.tls && endpoint.tlsName) || address.target;
    const socket = (this.#socket = openSocket(endpoint, address));
    // Only the scheme of this URL is used.
    const session = (this.#session = connect(`${address.tls ? "https" : "http"}://master`, {
      createConnection: () => socket,
      settings: { initialWindowSize: WINDOW, enablePush: false },
      maxSessionMemory: 2 ** 20,
    }));
    session.once("remoteSettings", () => {
      if (session.destroyed) return;
      session.setLocalWindowSize(WINDOW);
      this.hasConnected = true;
      this.#settle();
    });
    // The socket's own error says more than what the session makes of it.
    socket.prependListener("error", (error) => this.destroy(causeOf(error)));
    session.on("error", (error) => this.destroy(causeOf(error)));
    session.on("close", () => this.destroy("the connection was closed"));
    this.#watch = setInterval(() => this.#ping(), PING_INTERVAL).unref();
    socket.unref();
  }

  /** If not, the next call needs a new channel. */
  get takesCalls(): boolean {
    return !this.#isRetired && !this.#session.closed && !this.#session.destroyed;
  }

  /** Begins a call. It keeps the process alive until it ends. */
  open<Response>(
    method: Omit<Method<never, Response>, "requestType">,
    listener: Listener<Response>,
  ): Call<Response> {
    const stream = this.#session.request(this.#headers(method.name));
    const call = new Call(stream, method.responseType, {
      message: (response) => listener.message(response),
      end: (error) => {
        this.#calls.delete(call);
        listener.end(error);
        if (this.#calls.size) return;
        if (this.#isRetired) this.close();
        else this.#socket.unref();
      },
    });
    if (!this.#calls.size) this.#socket.ref();
    this.#calls.add(call);
    if (++this.#callsMade >= MOST_CALLS) this.close();
    return call;
  }

  /** A call with one response. It gives a `CallError` instead of rejecting with it. */
  ask<Request, Response>(
    method: Method<Request, Response>,
    requests: Request[],
    began?: (call: Call<Response>) => void,
  ): Promise<Response | CallError> {
    return new Promise((resolve) => {
      const frames = requests.map((request) => toFrame(method.requestType, request));
      let response: Response | undefined;
      const call = this.open(method, {
        message: (given) => (response = given),
        end: (error) =>
          resolve(error ?? response ?? new CallError(Code.INTERNAL, "the answer is empty")),
      });
      const last = frames.pop();
      for (const frame of frames) call.stream.write(frame);
      call.stream.end(last);
      began?.(call);
    });
  }

  /** A call with many responses. It is cancelled by the signal, and when the reader leaves. */
  async *read<Request, Response>(
    method: Method<Request, Response>,
    request: Request,
    signal: AbortSignal,
  ): AsyncGenerator<Response> {
    const frame = toFrame(method.requestType, request);
    const read = () => void call.stream.resume();
    const responses = new Readable({ objectMode: true, highWaterMark: 1, read });
    const call: Call<Response> = this.open(method, {
      message: (response) => responses.push(response) || call.stream.pause(),
      end: (error) => (error ? responses.destroy(error) : responses.push(null)),
    });
    const cancel = () => call.cancel();
    call.stream.end(frame);
    signal.addEventListener("abort", cancel);
    try {
      yield* responses as AsyncIterable<Response>;
    } finally {
      signal.removeEventListener("abort", cancel);
      cancel();
    }
  }

  /** Lets the calls that are under way end first. */
  close(): void {
    this.#isRetired = true;
    if (!this.#calls.size) this.destroy("the channel was closed");
  }

  destroy(why: string): void {
    this.#isRetired = true;
    clearInterval(this.#watch);
    if (!this.hasConnected) this.#settle(new CallError(Code.UNAVAILABLE, why, "unsent"));
    const calls = [...this.#calls];
    this.#calls.clear();
    for (const call of calls) call.cancel(new CallError(Code.UNAVAILABLE, why));
    this.#session.destroy();
    // The session would wait for its last bytes to go, which a frozen master never takes.
    this.#socket.destroy();
  }

  #headers(method: string): OutgoingHttpHeaders {
    const token = currentToken(this.endpoint);
    return {
      ":method": "POST",
      ":authority": this.#authority,
      ":path": `/${this.service.fullName}/${method}`,
      "content-type": "application/grpc",
      te: "trailers",
      authorization: token ? `Bearer ${token}` : undefined,
    };
  }

  /** It counts its own ticks, so a blocked event loop is not taken for a silent master. */
  #ping(): void {
    if (this.#unansweredFor !== undefined) {
      this.#unansweredFor += PING_INTERVAL;
      if (this.#unansweredFor >= this.silence) {
        this.destroy(`nothing came for ${this.silence / 1000} s`);
      }
    } else if (this.#calls.size && this.silence < Infinity && !this.#session.destroyed) {
      this.#unansweredFor = 0;
      const ping = () => this.#session.ping((error) => error ?? (this.#unansweredFor = undefined));
      if (this.#session.connecting) this.#session.once("connect", ping);
      else ping();
    }
  }
}

function openSocket({ ca, tlsName }: Endpoint, { target, tls }: Address): Socket {
  const colon = target.lastIndexOf(":");
  const host = target.slice(0, colon).replace(/^\[|\]$/g, "");
  const port = Number(target.slice(colon + 1));
  const where = {
    host,
    port,
    autoSelectFamily: true,
    autoSelectFamilyAttemptTimeout: NEXT_ADDRESS,
  };
  if (!tls) return connectTcp(where);
  const name = tlsName || host;
  return connectTls({
    ...where,
    ca,
    ALPNProtocols: ["h2"],
    servername: isIP(name) ? undefined : name,
    rejectUnauthorized: true,
    checkServerIdentity: (_, certificate) => checkServerIdentity(name, certificate),
  });
}

/** A name with several addresses fails with an error for each. */
function causeOf(error: unknown): string {
  if (error instanceof AggregateError) return error.errors.map(causeOf).join(", ");
  return messageOf(error).trim();
}
