/** `/healthz` and `/readyz`, for an orchestrator. */

import { once } from "node:events";
import { createServer } from "node:http";

/** Each check says what is wrong, or gives an empty text. The server ends with its thread. */
export async function serveProbes(
  listen: { host: string; port: number },
  checks: Record<"/healthz" | "/readyz", () => string>,
): Promise<void> {
  const server = createServer((request, response) => {
    const path = request.url?.split("?")[0];
    const isKnown = path === "/healthz" || path === "/readyz";
    const problem = isKnown ? checks[path]() : "there are only /healthz and /readyz";
    const code = isKnown ? (problem ? 503 : 200) : 404;
    response.writeHead(code, { "content-type": "text/plain; charset=utf-8" });
    response.end(`${problem || "ok"}\n`);
  });
  await once(server.listen(listen), "listening");
}
