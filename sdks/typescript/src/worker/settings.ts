/** A worker's settings, from options and from `DUELY_` variables. */

import { hostname } from "node:os";
import { inspect } from "node:util";

import { type Duration, millis } from "../duration.js";
import {
  commaList,
  CONNECTION_OPTIONS,
  type ConnectionOptions,
  type Endpoint,
  readEndpoint,
  refuseUnknown,
  variable,
} from "../endpoint.js";
import { SettingsError } from "../errors.js";
import { messageOf } from "../json.js";
import { findSecrets, type Secrets } from "./secrets.js";

export const MOST_SLOTS = 100_000;

/** `console` is one, and so are the loggers of Pino and Winston. */
export interface Logger {
  info(message: string): void;
  warn(message: string): void;
  error(message: string): void;
}

export interface WorkerOptions extends ConnectionOptions {
  queue?: string;
  /** Default: the host's name and the process id. */
  name?: string;
  /** How many attempts it runs at once. Default: 64. */
  slots?: number;
  /** How many of the slots it keeps for the fast lane. */
  fastSlots?: number;
  /** Caps how many attempts of some handlers it runs at once, as in `"encode=2,resize=8"`. */
  handlerSlots?: string;
  labels?: Readonly<Record<string, string>>;
  /** The names of the variables that it offers as secrets. */
  secrets?: readonly string[];
  /** A directory with one file for each secret. */
  secretsDir?: string;
  /** How long a drain lets attempts run. Default: 20 s. */
  drainTimeout?: Duration;
  /** How long a handler has to stop. Default: 3 s. */
  killGrace?: Duration;
  /** `HOST:PORT`, for `/healthz` and `/readyz`. */
  listen?: string;
  /** Kill the process if a lock is in doubt while the event loop is blocked. Default: `true`. */
  killIfBlocked?: boolean;
  /** Gets the worker's own log. Default: standard error. */
  logger?: Logger;
}

const OPTIONS: readonly (keyof WorkerOptions)[] = [
  ...CONNECTION_OPTIONS,
  ...(["queue", "name", "slots", "fastSlots", "handlerSlots", "labels", "secrets"] as const),
  ...(["secretsDir", "drainTimeout", "killGrace", "listen", "killIfBlocked", "logger"] as const),
];

/** Plain data, so that it can go to another thread. Durations are in milliseconds. */
export interface Settings {
  endpoint: Endpoint;
  queue: string;
  name: string;
  slots: number;
  fastSlots: number;
  handlerSlots: string;
  labels: Record<string, string>;
  secrets: Secrets;
  drainTimeout: number;
  killGrace: number;
  listen: { host: string; port: number } | undefined;
  killIfBlocked: boolean;
}

export function readSettings(options: WorkerOptions): Settings {
  refuseUnknown(options, OPTIONS);
  const slots = count(...given(options, "slots", 64), 1, MOST_SLOTS);
  const handlerSlots: unknown = options.handlerSlots ?? variable("HANDLER_SLOTS") ?? "";
  if (typeof handlerSlots !== "string") {
    throw new SettingsError('handlerSlots: expected text such as "encode=2,resize=8"');
  }
  return {
    endpoint: readEndpoint(options),
    queue: options.queue ?? variable("QUEUE") ?? "default",
    name: options.name ?? variable("NAME") ?? `${hostname()}-${process.pid}`,
    slots,
    fastSlots: count(...given(options, "fastSlots", 0), 0, slots),
    handlerSlots,
    labels: labels(options.labels),
    secrets: findSecrets(
      options.secrets ?? commaList(variable("SECRET")),
      options.secretsDir ?? variable("SECRETS_DIR"),
    ),
    drainTimeout: duration(...given(options, "drainTimeout", 20_000)),
    killGrace: duration(...given(options, "killGrace", 3000)),
    listen: listen(options.listen ?? variable("LISTEN")),
    killIfBlocked: options.killIfBlocked ?? true,
  };
}

/** An option or else its variable, with the name by which it was given. */
function given(
  options: WorkerOptions,
  option: "slots" | "fastSlots" | "drainTimeout" | "killGrace",
  fallback: number,
): [name: string, value: string | number] {
  const name = option.replace(/[A-Z]/g, "_$&").toUpperCase();
  const value = options[option];
  return value === undefined ? [`DUELY_${name}`, variable(name) ?? fallback] : [option, value];
}

function count(name: string, value: string | number, least: number, most: number): number {
  const number = /^\d+$/.test(String(value)) ? Number(value) : NaN;
  if (number >= least && number <= most) return number;
  const expected = `a whole number from ${least} to ${most}`;
  throw new SettingsError(`${name}: expected ${expected}, not ${inspect(value)}`);
}

function duration(name: string, value: string | number): number {
  try {
    return millis(name, value);
  } catch (error) {
    throw new SettingsError(messageOf(error));
  }
}

function labels(given: WorkerOptions["labels"]): Record<string, string> {
  for (const [key, value] of Object.entries(given ?? {})) {
    if (typeof value !== "string") throw new SettingsError(`labels.${key}: expected a string`);
  }
  if (given) return { ...given };
  const pairs = commaList(variable("LABEL")).map((label) => {
    const [, key, value = ""] = /^([^=]+)=(.*)$/.exec(label) ?? [];
    if (!key) throw new SettingsError(`DUELY_LABEL: expected KEY=VALUE, not "${label}"`);
    return [key, value] as const;
  });
  return Object.fromEntries(pairs);
}

function listen(text: string | undefined): Settings["listen"] {
  if (!text) return undefined;
  const [, host, port] = /^\[?(.+?)\]?:(\d{1,5})$/.exec(text) ?? [];
  if (host && Number(port) <= 65535) return { host, port: Number(port) };
  throw new SettingsError(`listen: expected HOST:PORT, not "${text}"`);
}
