// Calls to the master, typed from proto/.
import type { Scheduler } from "./types";

export type Method = keyof Scheduler;
/** A request may leave out any field, at any depth. */
type Sparse<T> = T extends object ? { [K in keyof T]?: Sparse<T[K]> } : T;
export type Request<M extends Method> = Sparse<Scheduler[M]["request"]>;
export type Response<M extends Method> = Scheduler[M]["response"];

/** A refusal, with the API's code; "unreachable" when no master answered. */
export class ApiError extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

export const hasCode = (error: unknown, ...codes: string[]) =>
  error instanceof ApiError && codes.includes(error.code);

/** Longer than any long poll, so that only a master that hangs reaches it. */
const DEADLINE_MS = 45_000;

async function send(verb: string, path: string, body: unknown, signal?: AbortSignal) {
  const deadline = AbortSignal.timeout(DEADLINE_MS);
  let response, text;
  try {
    response = await fetch(path, {
      method: verb,
      headers: {
        "Content-Type": "application/json",
        "X-Duely-Csrf": "1",
        "X-Duely-User": "console",
      },
      body: JSON.stringify(body),
      signal: signal ? AbortSignal.any([signal, deadline]) : deadline,
    });
    text = await response.text();
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new ApiError("unreachable", "The master does not answer.");
  }
  if (!response.ok) throw refusal(response.status, text);
  return text;
}

function refusal(status: number, text: string) {
  try {
    const { code, message } = JSON.parse(text) as { code?: unknown; message?: unknown };
    if (typeof code === "string" && typeof message === "string") return new ApiError(code, message);
  } catch {
    // Not the master's answer: a proxy's, most likely.
  }
  return new ApiError(status >= 500 ? "unreachable" : "unknown", `The server answered ${status}.`);
}

export async function call<M extends Method>(method: M, request: Request<M>, signal?: AbortSignal) {
  return JSON.parse(await send("POST", `v1/rpc/${method}`, request, signal)) as Response<M>;
}

/** Trades a token for a cookie that scripts cannot read. The console keeps no copy. */
export const signIn = (token: string) => send("POST", "v1/session", { token });
/** Whether people can sign in through a provider, and why this browser is signed out, if known. */
export const signInOptions = async () =>
  JSON.parse(await send("GET", "v1/session", undefined)) as {
    provider: boolean;
    refusal: string | null;
  };
export const signOut = () => send("DELETE", "v1/session", undefined);
