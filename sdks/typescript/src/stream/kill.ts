import { writeSync } from "node:fs";

/** Ends the whole process from a second thread, while the main one is blocked. */
export function killProcess(lastWords: string): void {
  try {
    // The logger and `process.stderr` both need the main thread.
    writeSync(2, `${lastWords}\n`);
  } finally {
    if (process.pid === 1) void abortMainThread();
    else process.kill(process.pid, "SIGKILL");
  }
}

/** A container's first process cannot signal itself, but the inspector can interrupt it. */
async function abortMainThread(): Promise<void> {
  const { Session } = await import("node:inspector");
  const session = new Session();
  session.connectToMainThread();
  session.post("Runtime.evaluate", { expression: "process.abort()" });
}
