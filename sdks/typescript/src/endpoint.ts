/** The masters' addresses and the credentials, for clients and workers alike. */

import { readFileSync } from "node:fs";

import { SettingsError } from "./errors.js";
import { messageOf } from "./json.js";

/** An option that is left out comes from its `DUELY_` variable. */
export interface ConnectionOptions {
  /** One master or several, as `HOST:PORT`. Default: `127.0.0.1:7420`. */
  server?: string | readonly string[];
  token?: string;
  namespace?: string;
  /** The file of the CA's certificate. Giving one turns TLS on. */
  tlsCa?: string;
  /** The name in the masters' certificates, if it is not their address. */
  tlsName?: string;
}

export const CONNECTION_OPTIONS = ["server", "token", "namespace", "tlsCa", "tlsName"] as const;

export interface Address {
  target: string;
  tls: boolean;
}

/** Plain data, so that it can go to another thread. */
export interface Endpoint {
  addresses: Address[];
  namespace: string;
  token: string;
  tokenFile: string | undefined;
  ca: string | undefined;
  tlsName: string | undefined;
}

const DEFAULT_PORT = 7420;
const ADDRESS = /^(?:(\w+):\/\/)?(\[[\da-f:.]+\]|[\w.-]+)(?::(\d{1,5}))?\/*$/i;

/** The variable `DUELY_<name>`, unless it is empty. */
export function variable(name: string): string | undefined {
  return process.env[`DUELY_${name}`] || undefined;
}

export function commaList(text = ""): string[] {
  return text.split(",").flatMap((part) => part.trim() || []);
}

export function refuseUnknown(options: object, known: readonly string[]): void {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown) throw new SettingsError(`${unknown}: no such option; there are ${known.join(", ")}`);
}

export function readEndpoint(options: ConnectionOptions): Endpoint {
  const caFile = options.tlsCa ?? variable("TLS_CA");
  const ca = caFile ? readCa(caFile) : undefined;
  const servers = commaList([options.server ?? variable("SERVER") ?? "127.0.0.1"].flat().join());
  if (!servers.length) throw new SettingsError("server: no address was given");
  const tokenFile = options.token === undefined ? variable("TOKEN_FILE") : undefined;
  const token = tokenFile
    ? readToken(tokenFile)
    : (options.token ?? variable("TOKEN") ?? "").trim();
  if (/[^ -~]/.test(token)) {
    throw new SettingsError("token: it holds a character that is not printable ASCII");
  }
  return {
    addresses: servers.map((server) => readAddress(server, ca !== undefined)),
    namespace: options.namespace ?? variable("NAMESPACE") ?? "default",
    token,
    tokenFile,
    ca,
    tlsName: options.tlsName ?? variable("TLS_NAME"),
  };
}

/** The token for the next call. */
export function currentToken(endpoint: Endpoint): string {
  try {
    if (endpoint.tokenFile) endpoint.token = readToken(endpoint.tokenFile);
  } catch {
    // While the file is missing or half written, the last token stands.
  }
  return endpoint.token;
}

function readToken(file: string): string {
  let token;
  try {
    token = readFileSync(file, "utf8").trim();
  } catch (error) {
    throw new SettingsError(`DUELY_TOKEN_FILE: cannot read ${file}: ${messageOf(error)}`);
  }
  if (!/^[ -~]+$/.test(token)) {
    throw new SettingsError(`DUELY_TOKEN_FILE: ${file} must hold one line of ASCII`);
  }
  return token;
}

function readAddress(text: string, hasCa: boolean): Address {
  const bad = (cause: string) => new SettingsError(`server: the address "${text}": ${cause}`);
  const [, scheme, host, port = DEFAULT_PORT] = ADDRESS.exec(text) ?? [];
  if (!host || Number(port) > 65535) throw bad("expected HOST:PORT");
  if (scheme && !/^https?$/.test(scheme)) throw bad("the scheme must be http or https");
  if (scheme === "http" && hasCa) throw bad("a CA certificate was given, so use https");
  return { target: `${host}:${port}`, tls: hasCa || scheme === "https" };
}

function readCa(file: string): string {
  let pem;
  try {
    pem = readFileSync(file, "utf8");
  } catch (error) {
    throw new SettingsError(`tlsCa: cannot read ${file}: ${messageOf(error)}`);
  }
  if (!pem.includes("-----BEGIN CERTIFICATE-----")) {
    throw new SettingsError(`tlsCa: ${file} holds no PEM certificate`);
  }
  return pem;
}
