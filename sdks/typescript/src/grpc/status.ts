/** How a gRPC call ends. */

import type { IncomingHttpHeaders } from "node:http2";
import { unescape } from "node:querystring";

export enum Code {
  OK,
  CANCELLED,
  UNKNOWN,
  INVALID_ARGUMENT,
  DEADLINE_EXCEEDED,
  NOT_FOUND,
  ALREADY_EXISTS,
  PERMISSION_DENIED,
  RESOURCE_EXHAUSTED,
  FAILED_PRECONDITION,
  ABORTED,
  OUT_OF_RANGE,
  UNIMPLEMENTED,
  INTERNAL,
  UNAVAILABLE,
  DATA_LOSS,
  UNAUTHENTICATED,
}

// What gRPC makes of an error page, such as a proxy's.
const HTTP_CODES: Partial<Record<number, Code>> = {
  400: Code.INTERNAL,
  401: Code.UNAUTHENTICATED,
  403: Code.PERMISSION_DENIED,
  404: Code.UNIMPLEMENTED,
  429: Code.UNAVAILABLE,
  502: Code.UNAVAILABLE,
  503: Code.UNAVAILABLE,
  504: Code.UNAVAILABLE,
};

export class CallError extends Error {
  constructor(
    readonly code: Code,
    message: string,
    /** Whether the server gave this status, may have had the request, or surely has not. */
    readonly fate: "answered" | "sent" | "unsent" = "sent",
  ) {
    super(message || codeName(code));
  }
}

/** Such as `not_found`. */
export function codeName(code: Code): string {
  return (Code[code] ?? "unknown").toLowerCase();
}

/** The status in these headers or trailers, if they have one. */
export function statusOf(headers: IncomingHttpHeaders): CallError | "ok" | undefined {
  const { "grpc-status": status, "grpc-message": message = "" } = headers;
  if (status === undefined) return undefined;
  if (status === "0") return "ok";
  const code = Number(status) || Code.UNKNOWN;
  return new CallError(code, unescape(String(message)), "answered");
}

/** An error, if these are the headers of something else than a gRPC response. */
export function pageError(headers: IncomingHttpHeaders): CallError | undefined {
  const status = Number(headers[":status"]);
  if (status === 200 && headers["content-type"]?.startsWith("application/grpc")) return undefined;
  const message = `the answer is not gRPC, and has the HTTP status ${status}`;
  return new CallError(HTTP_CODES[status] ?? Code.UNKNOWN, message);
}
