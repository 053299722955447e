/** A worker that is the whole of its program. */

import { DeclarationError, DuelyError, SettingsError } from "../errors.js";
import type { Worker } from "./worker.js";

const SIGNALS = ["SIGTERM", "SIGINT"] as const;
// How long the code after `app.run()` has, if a handler that was left running holds the process.
const CLEAN_UP = 2000;

export async function runUntilSignalled(start: () => Worker): Promise<void> {
  let worker: Worker | undefined;
  const drain = () => void worker?.drain();
  for (const signal of SIGNALS) process.on(signal, drain);
  try {
    worker = start();
    await worker.stopped;
    if (worker.hasAbandoned) setTimeout(() => process.exit(), CLEAN_UP).unref();
  } catch (error) {
    if (!(error instanceof DuelyError)) throw error;
    // A worker that has started logs its own error.
    if (!worker) process.stderr.write(`error: ${error.message}\n`);
    process.exit(error instanceof SettingsError || error instanceof DeclarationError ? 2 : 1);
  } finally {
    for (const signal of SIGNALS) process.off(signal, drain);
  }
}
