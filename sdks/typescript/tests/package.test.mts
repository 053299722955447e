/** The package as a user gets it: packed from a fresh copy, and installed outside the checkout. */

import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";

import { eventually, node, ROOT, scratch, SDK, sharedServer } from "./support.mjs";

const server = await sharedServer();

const JOBS = `
import { App, PermanentFailure } from "duely";
export const app = new App("installed");
export const double = app.job("double", (ctx, n: number) => n * 2);
export const broken = app.job("broken", () => { throw new PermanentFailure("no"); });
`;
const MAIN = `
import { Client, PermanentFailure } from "duely";
import { testRun } from "duely/testing";
import { app, broken, double } from "./jobs.cjs";
async function main() {
  const worker = app.start();
  await worker.ready;
  const result: number = await new Client().call(double, 21);
  const error: unknown = await testRun(broken).result().catch((error: unknown) => error);
  // @ts-expect-error
  testRun(double, "text");
  await worker.drain();
  console.log(result, error instanceof PermanentFailure);
}
void main();
`;

function find(program: string) {
  return execFileSync("sh", ["-c", 'command -v "$0"', program], { encoding: "utf8" }).trim();
}

test("the lock file names no registry", () => {
  assert.doesNotMatch(readFileSync(join(SDK, "package-lock.json"), "utf8"), /"resolved"/);
});

test("the package", async (t) => {
  const directory = scratch(t);
  const [bin, source] = [join(directory, "bin"), join(directory, "source")];
  // These are all the programs that an installation can find, so it has no protoc.
  mkdirSync(bin);
  for (const name of ["node", "npm", "sh"]) symlinkSync(find(name), join(bin, name));
  const env = {
    ...process.env,
    PATH: bin,
    DUELY_SERVER: server.address,
    DUELY_PROGRAM: find(process.env.DUELY_PROGRAM ?? "duely"),
    // With this set, another `node --test` would run nothing.
    NODE_TEST_CONTEXT: undefined,
    npm_config_prefer_offline: "true",
    npm_config_audit: "false",
    npm_config_update_notifier: "false",
  };
  async function run(cwd: string, program: string, ...args: string[]) {
    const { stdout } = await promisify(execFile)(program, args, { cwd, env }).catch(
      (error: Error & { stdout: string }) => assert.fail(`${error.message}\n${error.stdout}`),
    );
    return stdout;
  }
  function copy(from: string, to: string) {
    const filter = (path: string) => !/^(node_modules|dist|build)$/.test(basename(path));
    cpSync(from, to, { recursive: true, filter });
  }

  copy(SDK, source);
  await run(source, "npm", "ci");
  const archive = join(source, (await run(source, "npm", "pack", "--silent")).trim());

  await t.test(
    "works in an empty project, from ESM and from CommonJS, with its types",
    async () => {
      const project = join(directory, "empty");
      mkdirSync(project);
      const files = { "package.json": "{}", "jobs.cts": JOBS, "esm.mts": MAIN, "cjs.cts": MAIN };
      for (const [name, text] of Object.entries(files)) writeFileSync(join(project, name), text);
      await run(project, "npm", "install", archive);
      const tsc = join(source, "node_modules/typescript/bin/tsc");
      const flags = "--strict --module node16 --target es2022 --types node".split(" ");
      const types = ["--typeRoots", join(source, "node_modules/@types")];
      await run(project, "node", tsc, ...flags, ...types, "esm.mts", "cjs.cts");
      for (const main of ["esm.mjs", "cjs.cjs"]) {
        assert.equal(await run(project, "node", main), "42 true\n");
      }
    },
  );

  const example = join(directory, "example");
  copy(join(ROOT, "examples/typescript"), example);
  const manual = readFileSync(join(ROOT, "docs/typescript.md"), "utf8");
  const blocks = Array.from(manual.matchAll(/^```ts\n(.*?)^```/gms), ([, code]) => code);
  writeFileSync(join(example, "src/manual.ts"), blocks.join("\n"));
  await run(example, "npm", "install", "--no-save", archive);
  await run(example, "npm", "run", "build");

  await t.test("runs the code of the manual", async () => {
    assert.match(await run(example, "node", "dist/manual.js"), /pass 2\n/);
  });

  await t.test("runs the example as its README says", async (t) => {
    assert.match(await run(example, "npm", "test"), /pass 3\n/);

    const worker = node(t, ["dist/worker.js"], env, example);
    await eventually("the worker", () => worker.output.includes("serves"));
    const output = await run(example, "node", "dist/client.js");
    assert.equal(output, "invoice for charge of 500, P-7\nrefund of the charge of 900\n");
    assert.ok(readFileSync(join(example, "README.md"), "utf8").includes(output));
    assert.deepEqual(worker.output.match(/charging|refunding/g), [
      "charging",
      "charging",
      "refunding",
    ]);
  });
});
