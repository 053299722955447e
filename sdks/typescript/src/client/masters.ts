/** Sending a request to the masters: which one to ask, and when to try again. */

import { setTimeout as delay } from "node:timers/promises";

import { type Client, connectivityState, type ServiceError, status } from "@grpc/grpc-js";

import { monotonic } from "../duration.js";
import type { Endpoint } from "../endpoint.js";
import { RefusedError, TimeoutError, UncertainError, UnreachableError } from "../errors.js";
import { type DeepPartial, SchedulerDefinition } from "../generated/duely/v1/api.js";
import { codeName, connect, detailsOf, headers, type Method, route } from "../grpc.js";

// Long enough for a master that was started a moment ago, and short enough for a wrong address.
const FIRST_CONTACT = 2000;
const CONNECT = 4000;
// The longest that one try may take, against a master that answers pings and nothing else.
const ANSWER = 180_000;
// How gRPC begins the details of a call that it could not send. Any other counts as sent.
const NOT_SENT =
  /^(No connection established|Name resolution failed|Channel closed|Stream refused)/;
const ANSWER_LOST = [status.UNKNOWN, status.DEADLINE_EXCEEDED, status.CANCELLED];

export interface SendOptions {
  /** Whether sending it twice does no harm. */
  repeatable: boolean;
  signal?: AbortSignal | undefined;
  /** When the caller stops waiting, on the monotonic clock. */
  deadline?: number | undefined;
}

type Failed = Pick<ServiceError, "code" | "details"> & Partial<Pick<ServiceError, "metadata">>;

/** Keeps to one master until it fails, and then takes the next. */
export class Masters {
  readonly #clients = new Map<number, Client>();
  #chosen = 0;
  #hasAnswered = false;

  constructor(
    readonly endpoint: Endpoint,
    private readonly patience: number,
  ) {}

  async send<Request, Response>(
    method: Method<Request, Response>,
    fields: DeepPartial<Request>,
    { repeatable, signal, deadline = Infinity }: SendOptions,
  ): Promise<Response> {
    const request = method.requestType.create(fields);
    const count = this.endpoint.addresses.length;
    let failingSince = Infinity;
    for (let failures = 1; ; failures++) {
      signal?.throwIfAborted();
      const index = this.#chosen;
      const client = this.#client(index);
      const answer = await this.#try(client, method, request, deadline, signal);
      if ("response" in answer) {
        this.#hasAnswered = true;
        return answer.response;
      }
      signal?.throwIfAborted();
      const error = this.#judge(method.name, answer.failure);
      if (error instanceof RefusedError && error.code !== "unavailable") throw error;
      this.#chosen = (index + 1) % count;
      const wasSent = !isUnsent(answer.failure);
      // gRPC would go on waiting for a connection that a frozen master has accepted.
      if (!wasSent && this.#clients.get(index) === client) this.#disconnect(index);
      if (wasSent && !repeatable && !(error instanceof RefusedError)) {
        throw uncertain(method.name, answer.failure);
      }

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
    for (const index of this.#clients.keys()) this.#disconnect(index);
  }

  #client(index: number): Client {
    const { addresses } = this.endpoint;
    // With no other master to turn to, a silent one is given longer.
    const silence = addresses.length > 1 ? 4000 : 20_000;
    const client = this.#clients.get(index) ?? connect(this.endpoint, addresses[index]!, silence);
    this.#clients.set(index, client);
    return client;
  }

  #disconnect(index: number): void {
    this.#clients.get(index)?.close();
    this.#clients.delete(index);
  }

  async #try<Request, Response>(
    client: Client,
    method: Method<Request, Response>,
    request: Request,
    deadline: number,
    signal: AbortSignal | undefined,
  ): Promise<{ response: Response } | { failure: Failed }> {
    const within = (most: number) => Date.now() + Math.min(most, deadline - monotonic());
    const unsent = await whyUnconnected(client, within(CONNECT), signal);
    if (unsent) return { failure: { code: status.UNAVAILABLE, details: unsent } };
    return new Promise((resolve) => {
      const call = client.makeUnaryRequest(
        ...route(SchedulerDefinition, method),
        request,
        headers(this.endpoint),
        { deadline: within(ANSWER) },
        (failure, response) => {
          signal?.removeEventListener("abort", cancel);
          resolve(failure ? { failure } : { response: response! });
        },
      );
      const cancel = () => call.cancel();
      signal?.addEventListener("abort", cancel);
    });
  }

  #judge(method: string, failure: Failed): Error {
    const { code, metadata } = failure;
    const details = detailsOf(failure);
    if (details.startsWith("Request message serialization")) throw new TypeError(details);
    // gRPC makes up a status, with no headers, for a broken connection, and another for a proxy's
    // error page.
    const hasHeaders = Object.keys(metadata?.getMap() ?? {}).length > 0;
    const isAnswer = hasHeaders && !details.startsWith("Received HTTP status");
    this.#hasAnswered ||= isAnswer;
    if (!isAnswer && (code === status.UNAVAILABLE || code === status.INTERNAL)) {
      const masters = this.endpoint.addresses.map((address) => address.target).join(", ");
      return new UnreachableError(`no master answers at ${masters}: ${details}`);
    }
    if (ANSWER_LOST.includes(code)) return uncertain(method, failure);
    return new RefusedError(details, codeName(code));
  }
}

function isUnsent({ code, details }: Failed): boolean {
  return code === status.UNAVAILABLE && NOT_SENT.test(details);
}

function uncertain(method: string, failure: Failed): UncertainError {
  const what = `the ${method} request may or may not have taken effect`;
  return new UncertainError(`${what}: ${detailsOf(failure)}`);
}

/** Waits until a call would be sent or fail at once, since gRPC puts no limit on connecting. */
async function whyUnconnected(client: Client, deadline: number, signal: AbortSignal | undefined) {
  const channel = client.getChannel();
  for (;;) {
    const state = channel.getConnectivityState(false);
    if (state === connectivityState.SHUTDOWN || signal?.aborted) return "Channel closed";
    if (state !== connectivityState.IDLE && state !== connectivityState.CONNECTING) return "";
    const isLate = await new Promise<boolean>((resolve) => {
      const end = (late?: unknown) => {
        signal?.removeEventListener("abort", end);
        resolve(late instanceof Error);
      };
      signal?.addEventListener("abort", end);
      channel.watchConnectivityState(state, deadline, end);
      channel.getConnectivityState(true);
    });
    if (isLate) return "No connection established in time";
  }
}
