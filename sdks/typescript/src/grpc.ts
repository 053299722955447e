/** Connections to a master, and the methods of the generated services. */

import { type ChannelOptions, Client, credentials, Metadata, status } from "@grpc/grpc-js";

import { type Address, currentToken, type Endpoint } from "./endpoint.js";
import type { MessageFns } from "./generated/duely/v1/api.js";

export interface Method<Request, Response> {
  name: string;
  requestType: MessageFns<Request>;
  responseType: MessageFns<Response>;
}

const OPTIONS: ChannelOptions = {
  "grpc.max_receive_message_length": 64 << 20,
  "grpc-node.flow_control_window": 4 << 20,
  // Without this, a new channel would get the connection of one that has gone silent.
  "grpc.use_local_subchannel_pool": 1,
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 500,
  "grpc.service_config_disable_resolution": 1,
  "grpc.enable_http_proxy": 0,
  "grpc.enable_channelz": 0,
  "grpc.enable_retries": 0,
};

/** A connection of its own. Calls fail when a ping goes unanswered for `silence` milliseconds. */
export function connect(endpoint: Endpoint, address: Address, silence?: number): Client {
  const options = { ...OPTIONS };
  if (silence) {
    options["grpc.keepalive_time_ms"] = 2000;
    options["grpc.keepalive_timeout_ms"] = silence;
  }
  if (address.tls && endpoint.tlsName) options["grpc.ssl_target_name_override"] = endpoint.tlsName;
  const security = address.tls
    ? credentials.createSsl(endpoint.ca ? Buffer.from(endpoint.ca) : null)
    : credentials.createInsecure();
  // The scheme keeps a host that is named `unix` a host.
  return new Client(`dns:///${address.target}`, security, options);
}

export function headers(endpoint: Endpoint): Metadata {
  const metadata = new Metadata();
  const token = currentToken(endpoint);
  if (token) metadata.set("authorization", `Bearer ${token}`);
  return metadata;
}

/** The first three arguments of every kind of call. */
export function route<Request, Response>(
  service: { fullName: string },
  method: Method<Request, Response>,
) {
  const serialize = (request: Request) => {
    const bytes = method.requestType.encode(request).finish();
    return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  };
  const deserialize = (bytes: Buffer) => method.responseType.decode(bytes);
  return [`/${service.fullName}/${method.name}`, serialize, deserialize] as const;
}

/** Such as `not_found`. */
export function codeName(code: status): string {
  return (status[code] ?? "unknown").toLowerCase();
}

/** A status's message, without the time and the empty note that gRPC adds to its own. */
export function detailsOf(failure: { code: status; details: string }): string {
  const details = failure.details.replace(/ \(\d{4}-[\d:.T-]+Z\)|\.? Resolution note: $/g, "");
  return details || codeName(failure.code);
}
