/** The client's gRPC, against servers that answer as each test tells them. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { constants, createServer, type Http2Session, type ServerHttp2Stream } from "node:http2";
import type { AddressInfo } from "node:net";
import { test, type TestContext } from "node:test";

import { Client } from "duely";

import { SubmitRequest, SubmitResponse } from "../dist/generated/duely/v1/api.js";
import { RunState } from "../dist/generated/duely/v1/job.js";
import { Run } from "../dist/generated/duely/v1/run.js";
import { FrameReader, toFrame } from "../dist/grpc/frames.js";
import { node } from "./support.mjs";

type Answer = (stream: ServerHttp2Stream, request: Buffer) => void;

const GRPC = { ":status": 200, "content-type": "application/grpc" };
const STORED = toFrame(SubmitResponse, SubmitResponse.create({ runs: [{ id: "r-1" }] }));

function reply(stream: ServerHttp2Stream, body: Buffer) {
  stream.respond(GRPC, { waitForTrailers: true });
  stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" })).end(body);
}

const accept: Answer = (stream) => reply(stream, STORED);

/** A master that gives these answers in turn. */
async function master(t: TestContext, ...answers: Answer[]) {
  const sessions: Http2Session[] = [];
  const server = createServer().listen(0, "127.0.0.1");
  server.on("session", (session) => sessions.push(session));
  server.on("stream", (stream) => {
    stream.on("error", () => {});
    stream.once("data", (frame: Buffer) => answers.shift()!(stream, frame.subarray(5)));
  });
  await once(server, "listening");
  t.after(() => {
    server.close();
    for (const session of sessions) session.destroy();
  });
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { client: new Client({ server: address }), address, answers, sessions };
}

test("messages are found wherever the chunks end", () => {
  const ids = ["a", "", "b".repeat(300), "c"];
  const data = Buffer.concat(ids.map((id) => toFrame(Run, Run.create({ id }))));
  for (let size = 1; size <= data.length; size++) {
    const [reader, found] = [new FrameReader(), [] as string[]];
    for (let at = 0; at < data.length; at += size) {
      found.push(...reader.push(data.subarray(at, at + size)).map((it) => Run.decode(it).id));
    }
    assert.deepEqual([found, reader.isWithinMessage], [ids, false]);
  }
});

test("a call waits long in its submission only with a key", async (t) => {
  const endedIn = (method: string) =>
    Run.create({ id: "r-1", state: RunState.SUCCEEDED, result: `"${method}"` });
  const takeASecond: Answer = (stream, request) => {
    const run = SubmitRequest.decode(request).wait?.seconds ? endedIn("Submit") : undefined;
    reply(stream, toFrame(SubmitResponse, SubmitResponse.create({ runs: [{ id: "r-1", run }] })));
  };
  const getRun: Answer = (stream) => reply(stream, toFrame(Run, endedIn("GetRun")));
  const { client } = await master(t, takeASecond, takeASecond, getRun);
  assert.equal(await client.call("quick", 1, { key: "k" }), "Submit");
  assert.equal(await client.call("quick", 1), "GetRun");
});

test("a refusal keeps its code and its text", async (t) => {
  const status = { "grpc-status": "5", "grpc-message": "no job %E6%97%A5: 100%" };
  const refuse: Answer = (stream) => stream.respond({ ...GRPC, ...status }, { endStream: true });
  const { client } = await master(t, refuse);
  await assert.rejects(client.submit("x"), { code: "not_found", message: "no job 日: 100%" });
});

test("a request that was turned away unread is sent again, even without a key", async (t) => {
  const turnAway: Answer = (stream) => stream.close(constants.NGHTTP2_REFUSED_STREAM);
  const { client } = await master(t, turnAway, accept);
  assert.equal((await client.submit("x")).id, "r-1");
});

test("a connection that the master is closing ends its call, and takes no more", async (t) => {
  const leave: Answer = (stream) => {
    stream.session!.close();
    reply(stream, STORED);
  };
  const { client, sessions } = await master(t, leave, accept);
  for (let call = 0; call < 2; call++) assert.equal((await client.submit("x")).id, "r-1");
  assert.equal(sessions.length, 2);
});

const LOST: Record<string, Answer> = {
  "a proxy's error page": (stream) => {
    stream.respond({ ":status": 502, "content-type": "text/html" });
    stream.end("<h1>Bad Gateway</h1>");
  },
  "an answer with no status": (stream) => {
    stream.respond(GRPC);
    stream.end(STORED);
  },
  "half an answer": (stream) => reply(stream, STORED.subarray(0, -1)),
  "an empty answer": (stream) => reply(stream, Buffer.alloc(0)),
  "a reset": (stream) => stream.close(constants.NGHTTP2_INTERNAL_ERROR),
  "a closed connection": (stream) => stream.session!.destroy(),
};
for (const [name, lose] of Object.entries(LOST)) {
  test(`after ${name}, only a run with a key is sent again`, async (t) => {
    const { client, answers } = await master(t, lose, lose, accept);
    await assert.rejects(client.submit("x"), { name: "UncertainError" });
    assert.equal((await client.submit("x", 1, { key: "k" })).id, "r-1");
    assert.equal(answers.length, 0);
  });
}

test("an answer over the limit is refused before it has come", async (t) => {
  const { client } = await master(t, (stream) => {
    stream.respond(GRPC);
    stream.write(Buffer.from([0, 0xff, 0, 0, 0]));
  });
  await assert.rejects(client.submit("x"), { code: "resource_exhausted", message: /64 MiB/ });
});

test("a client keeps the process alive during a call, and not after it", async (t) => {
  const later: Answer = (stream) => setTimeout(() => reply(stream, STORED), 200);
  const { address } = await master(t, later, later);
  const code = `const client = new (require("duely").Client)();
    client.submit("x").then(() => client.submit("x")).then((run) => console.log(run.id));`;
  const program = node(t, ["-e", code], { DUELY_SERVER: address });
  assert.deepEqual([await program.ended, program.output], [[0, null], "r-1\n"]);
});
