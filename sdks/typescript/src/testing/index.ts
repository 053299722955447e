/// <reference lib="esnext.disposable" preserve="true" />

export { NondeterminismError } from "./run.js";
export { startServer } from "./server.js";
export type { TestServer } from "./server.js";
export { testRun } from "./test-run.js";
export type { TestRun, TestStep } from "./test-run.js";
export type { TestOptions } from "./world.js";
