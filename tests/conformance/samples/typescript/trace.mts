import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";

export const TICK = 20;

/** The file through which a test watches and steers a handler. */
export class Trace {
  constructor(readonly file: string) {}

  append(line: string): void {
    appendFileSync(this.file, `${line}\n`);
  }

  lines(): string[] {
    return readFileSync(this.file, "utf8").split("\n");
  }

  isTold(order: string): boolean {
    return existsSync(`${this.file}.${order}`);
  }

  async waitUntilTold(order: string, signal: AbortSignal): Promise<void> {
    while (!this.isTold(order)) await delay(TICK, undefined, { signal });
  }
}
