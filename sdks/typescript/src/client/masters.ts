/** Sending a request to the masters: which one to ask, and when to try again. */

import { clearTimeout, setTimeout } from "node:timers";
import { setTimeout as delay } from "node:timers/promises";

import { monotonic } from "../duration.js";
import type { Endpoint } from "../endpoint.js";
import { RefusedError, TimeoutError, UncertainError, UnreachableError } from "../errors.js";
import { type DeepPartial, SchedulerDefinition } from "../generated/duely/v1/api.js";
import { Channel, type Method } from "../grpc/channel.js";
import { CallError, Code, codeName } from "../grpc/status.js";

// Long enough for a master that was started a moment ago, and short enough for a wrong address.
const FIRST_CONTACT = 2000;
const CONNECT = 4000;
// The longest that one try may take, against a master that answers pings and nothing else.
const ANSWER = 180_000;
const ANSWER_LOST = [Code.UNKNOWN, Code.DEADLINE_EXCEEDED, Code.CANCELLED];

export interface SendOptions {
  /** Whether sending it twice does no harm. */
  repeatable: boolean;
  signal?: AbortSignal | undefined;
  /** When the caller stops waiting, on the monotonic clock. */
  deadline?: number | undefined;
}

/** Keeps to one master until it fails, and then takes the next. */
export class Masters {
  readonly #channels = new Map<number, Channel>();
  #chosen = 0;
  #hasAnswered = false;

  constructor(
    readonly endpoint: Endpoint,
    private readonly patience: number,
  ) {}

  async send<Request, Response>(
    method: Method<Request, Response>,
    fields: DeepPartial<Request>,
    options: SendOptions,
  ): Promise<Response> {
    const { repeatable, signal, deadline = Infinity } = options;
    const request = method.requestType.create(fields);
    const count = this.endpoint.addresses.length;
    let failingSince = Infinity;
    for (let failures = 1; ; failures++) {
      signal?.throwIfAborted();
      const index = this.#chosen;
      const channel = this.#channel(index);
      const unsent = channel.hasConnected ? undefined : await whyUnconnected(channel, options);
      const answer = unsent ?? (await ask(channel, method, request, options));
      if (!(answer instanceof CallError)) {
        this.#hasAnswered = true;
        return answer;
      }
      signal?.throwIfAborted();
      const error = this.#judge(method.name, answer);
      if (error instanceof RefusedError && error.code !== "unavailable") throw error;
      this.#chosen = (index + 1) % count;
      // A frozen master accepts connections, and never speaks on them.
      if (answer.fate === "unsent") channel.close();
      else if (!repeatable && !(error instanceof RefusedError))
        throw uncertain(method.name, answer);

      const now = monotonic();
      if (now >= deadline) throw new TimeoutError(`no answer in time: ${error.message}`);
      failingSince = Math.min(failingSince, now);
      if (failures < count) continue;
      const patience = Math.min(this.patience, this.#hasAnswered ? Infinity : FIRST_CONTACT);
      if (now - failingSince >= patience) throw error;
      await delay(Math.min(20 * failures, 250));
    }
  }

  close(): void {
    for (const channel of this.#channels.values()) channel.close();
  }

  #channel(index: number): Channel {
    let channel = this.#channels.get(index);
    if (channel?.takesCalls) return channel;
    const { addresses } = this.endpoint;
    // With no other master to turn to, a silent one is given longer.
    const silence = addresses.length > 1 ? 4000 : 20_000;
    channel = new Channel(SchedulerDefinition, this.endpoint, addresses[index]!, silence);
    this.#channels.set(index, channel);
    return channel;
  }

  #judge(method: string, failure: CallError): Error {
    const { code, message } = failure;
    const isAnswer = failure.fate === "answered";
    this.#hasAnswered ||= isAnswer;
    if (!isAnswer && (code === Code.UNAVAILABLE || code === Code.INTERNAL)) {
      const masters = this.endpoint.addresses.map((address) => address.target).join(", ");
      return new UnreachableError(`no master answers at ${masters}: ${message}`);
    }
    if (ANSWER_LOST.includes(code)) return uncertain(method, failure);
    return new RefusedError(message, codeName(code));
  }
}

function uncertain(method: string, failure: CallError): UncertainError {
  const what = `the ${method} request may or may not have taken effect`;
  return new UncertainError(`${what}: ${failure.message}`);
}

/** Waits for the master's first word, so that a request to a frozen one is known to be unsent. */
async function whyUnconnected(channel: Channel, options: SendOptions) {
  const unsent = (why: string) => new CallError(Code.UNAVAILABLE, why, "unsent");
  let release = () => {};
  const error = await new Promise<CallError | undefined>((resolve) => {
    release = limit(CONNECT, options, () => resolve(unsent("no connection in time")));
    void channel.connected.then(resolve);
  });
  release();
  const isUsable = channel.takesCalls && !options.signal?.aborted;
  return error ?? (isUsable ? undefined : unsent("the connection was closed"));
}

async function ask<Request, Response>(
  channel: Channel,
  method: Method<Request, Response>,
  request: Request,
  options: SendOptions,
): Promise<Response | CallError> {
  let release = () => {};
  const answer = await channel.ask(method, [request], (call) => {
    const giveUp = () => call.cancel(new CallError(Code.DEADLINE_EXCEEDED, "no answer in time"));
    release = limit(ANSWER, options, giveUp);
  });
  release();
  return answer;
}

/** Gives up after `most` milliseconds, or when the caller does, unless it has been released. */
function limit(most: number, { signal, deadline = Infinity }: SendOptions, giveUp: () => void) {
  const timer = setTimeout(giveUp, Math.max(Math.min(most, Math.ceil(deadline - monotonic())), 0));
  signal?.addEventListener("abort", giveUp);
  return () => {
    clearTimeout(timer);
    signal?.removeEventListener("abort", giveUp);
  };
}
