import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { currentToken, readEndpoint } from "../dist/endpoint.js";

test("each call has the last good token of DUELY_TOKEN_FILE", (t) => {
  const dir = mkdtempSync(join(tmpdir(), "duely-token-"));
  const file = (process.env.DUELY_TOKEN_FILE = join(dir, "token"));
  t.after(() => {
    delete process.env.DUELY_TOKEN_FILE;
    rmSync(dir, { recursive: true });
  });
  assert.throws(() => readEndpoint({}), /DUELY_TOKEN_FILE: cannot read/);
  writeFileSync(file, "first");
  const endpoint = readEndpoint({});
  for (const text of ["\ufeffsecond\r\n", ""]) {
    writeFileSync(file, text);
    assert.equal(currentToken(endpoint), "second");
  }
  assert.equal(currentToken(readEndpoint({ token: "own" })), "own");
});
