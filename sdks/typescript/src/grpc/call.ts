/** One gRPC call, of any kind, on its HTTP/2 stream. */

import { type ClientHttp2Stream, constants } from "node:http2";

import type { MessageFns } from "../generated/duely/v1/api.js";
import { messageOf } from "../json.js";
import { FrameReader } from "./frames.js";
import { CallError, Code, pageError, statusOf } from "./status.js";

export interface Listener<Response> {
  message(response: Response): void;
  /** Comes once, after the last message. */
  end(error?: CallError): void;
}

export class Call<Response = unknown> {
  readonly #frames = new FrameReader();
  #status: CallError | "ok" | undefined;
  #hasEnded = false;

  constructor(
    /** Takes the requests, as frames, and can pause the responses. */
    readonly stream: ClientHttp2Stream,
    private readonly type: MessageFns<Response>,
    private readonly listener: Listener<Response>,
  ) {
    stream.on("response", (headers) => {
      this.#status = statusOf(headers);
      const error = this.#status ? undefined : pageError(headers);
      if (error) this.cancel(error);
    });
    stream.on("data", (chunk: Buffer) => this.#receive(chunk));
    stream.on("trailers", (trailers: Record<string, string>) => {
      this.#status = statusOf(trailers);
    });
    // A broken stream ends too, but only its `error` or `close` says why.
    stream.on("end", () => this.#status && this.#end(this.#outcome()));
    stream.on("error", (error: Error) => this.#end(this.#outcome(error)));
    stream.on("close", () => this.#end(this.#outcome()));
  }

  cancel(why = new CallError(Code.CANCELLED, "the call was cancelled")): void {
    this.#end(why);
  }

  #receive(chunk: Buffer): void {
    let responses;
    try {
      responses = this.#frames.push(chunk).map((bytes) => this.type.decode(bytes));
    } catch (error) {
      if (error instanceof CallError) return this.cancel(error);
      const message = `cannot read the answer: ${messageOf(error)}`;
      return this.cancel(new CallError(Code.INTERNAL, message));
    }
    for (const response of responses) if (!this.#hasEnded) this.listener.message(response);
  }

  #outcome(error?: Error): CallError | undefined {
    if (this.#hasEnded) return undefined;
    if (this.#status instanceof CallError) return this.#status;
    // A reset drops the messages that a paused stream still holds, whatever its trailers said.
    const isWhole = this.stream.readableEnded && !this.#frames.isWithinMessage;
    if (this.#status && isWhole) return undefined;
    const fate = this.stream.rstCode === constants.NGHTTP2_REFUSED_STREAM ? "unsent" : "sent";
    return new CallError(Code.UNAVAILABLE, error?.message || "the call was cut off", fate);
  }

  #end(error: CallError | undefined): void {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    const { stream } = this;
    if (error || !stream.writableEnded) {
      stream.close(constants.NGHTTP2_CANCEL);
      stream.resume();
    }
    this.listener.end(error);
  }
}
