// A real OpenID Connect provider, behind a certificate of a private authority.
import { execFileSync } from "node:child_process";
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const GROUPS: Record<string, string[]> = {
  ann: ["shop-team", "everyone"],
  bob: ["platform"],
  eve: ["sales"],
};
const FORM = `<!doctype html><title>Provider</title>
  <form method="post"><input name="login" aria-label="Login"><button>Log in</button></form>`;

function makeCertificate(dir: string) {
  const common = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
  for (const rest of [
    "-subj /CN=authority -keyout ca.key -out ca.pem",
    "-subj /CN=localhost -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key " +
      "-addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:localhost",
  ]) {
    execFileSync("openssl", `${common} ${rest}`.split(" "), { cwd: dir, stdio: "pipe" });
  }
  return { key: readFileSync(join(dir, "key.pem")), cert: readFileSync(join(dir, "cert.pem")) };
}

function withNewKey(issuer: string, secret: string, publicUrl: string) {
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  return new Provider(issuer, {
    clients: [
      {
        client_id: "duely",
        client_secret: secret,
        redirect_uris: [`${publicUrl}/v1/login/callback`],
      },
    ],
    jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid: randomUUID() }] },
    cookies: { keys: [secret] },
    claims: { email: ["email", "email_verified"], groups: ["groups"] },
    pkce: { required: () => true },
    features: { devInteractions: { enabled: false } },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({
        sub,
        email: `${sub}@example.com`,
        email_verified: true,
        groups: GROUPS[sub],
      }),
    }),
  });
}

/** The login page, which takes any name and asks for no consent. */
async function logIn(provider: Provider, request: IncomingMessage, response: ServerResponse) {
  if (request.method === "GET") return response.setHeader("Content-Type", "text/html").end(FORM);
  const accountId = new URLSearchParams(await text(request)).get("login") ?? "";
  const grant = new provider.Grant({ accountId, clientId: "duely" });
  grant.addOIDCScope("openid email groups");
  const consent = { grantId: await grant.save() };
  return provider.interactionFinished(request, response, { login: { accountId }, consent });
}

/** It is on `localhost`, which for a browser is another site than 127.0.0.1. */
export async function startProvider(dir: string, publicUrl: string) {
  const server = createServer(makeCertificate(dir)).listen(0, "127.0.0.1");
  await once(server, "listening");
  const issuer = `https://localhost:${(server.address() as AddressInfo).port}`;
  const secret = randomUUID();
  writeFileSync(join(dir, "client.secret"), `${secret}\n`);
  let provider = withNewKey(issuer, secret, publicUrl);
  server.on("request", (request: IncomingMessage, response: ServerResponse) => {
    if (request.url?.startsWith("/interaction/")) void logIn(provider, request, response);
    else void provider.callback()(request, response);
  });
  return {
    flags: Object.entries({
      "public-url": publicUrl,
      "oidc-issuer": issuer,
      "oidc-client-id": "duely",
      "oidc-client-secret-file": "client.secret",
      "oidc-ca": "ca.pem",
      "oidc-scopes": "email,groups",
    }).map(([flag, value]) => `--${flag}=${value}`),
    changeKey() {
      provider = withNewKey(issuer, secret, publicUrl);
    },
    stop: () => server.close().closeAllConnections(),
  };
}
