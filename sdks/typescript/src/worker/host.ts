/** Carries what a handler does to the thread of the stream, and the answers back. */

import { Attempt } from "../attempt/attempt.js";
import type { Host, Limits } from "../attempt/host.js";
import { monotonic } from "../duration.js";
import { LockError } from "../errors.js";
import {
  type Ending,
  type Outcome,
  type Start,
  StepReport,
} from "../generated/duely/worker/v1/worker.js";
import type { Slot } from "../stream/slots.js";
import { written } from "../wire.js";
import type { Calls } from "./calls.js";
import { readSecret } from "./secrets.js";
import type { Sender } from "./sender.js";
import type { Settings } from "./settings.js";

// Signs of life closer together than this many milliseconds tell the deadlines nothing new.
const TOUCH_GAP = 5;

/** What all attempts of a worker share. */
export interface Shared {
  settings: Settings;
  limits: Limits;
  sender: Sender;
  calls: Calls;
  hosts: Map<bigint, WorkerHost>;
}

export class WorkerHost implements Host {
  readonly attempt: Attempt;
  readonly #claim: bigint;
  #answers: Map<number, (fencingToken: bigint, error: string) => void> | undefined;
  #lastRequest = 0;
  #touched = -Infinity;

  constructor(
    start: Start,
    private readonly slot: Slot,
    private readonly shared: Shared,
  ) {
    this.#claim = start.claim;
    this.attempt = new Attempt(start, this);
  }

  get workerName(): string {
    return this.shared.settings.name;
  }

  get limits(): Limits {
    return this.shared.limits;
  }

  secret(name: string): string {
    return readSecret(this.shared.settings.secrets, name);
  }

  begin(): boolean {
    return this.slot.begin(monotonic());
  }

  stopped(): Ending | undefined {
    return this.slot.hear();
  }

  finish(outcome: Partial<Outcome>): void {
    this.shared.hosts.delete(this.#claim);
    this.shared.sender.send({ kind: "finish", claim: this.#claim, outcome });
  }

  log(text: string): void {
    this.shared.sender.sendNow({ kind: "log", claim: this.#claim, text });
  }

  progress(fraction: number, message: string): void {
    this.shared.sender.sendNow({ kind: "progress", claim: this.#claim, fraction, message });
  }

  checkpoint(text: string): void {
    this.shared.sender.sendNow({ kind: "checkpoint", claim: this.#claim, text });
  }

  touch(): void {
    const now = monotonic();
    if (now - this.#touched < TOUCH_GAP) return;
    this.#touched = now;
    this.shared.sender.sendNow({ kind: "touch", claim: this.#claim });
  }

  lock(name: string) {
    const { request, answer } = this.#ask();
    const { sender } = this.shared;
    sender.send({ kind: "lock", claim: this.#claim, request, name });
    const release = () => {
      this.#answers?.delete(request);
      sender.sendNow({ kind: "unlock", claim: this.#claim, request });
    };
    return { fencingToken: answer, release };
  }

  async sendItems(items: string[]): Promise<void> {
    const { request, answer } = this.#ask();
    this.shared.sender.send({ kind: "items", claim: this.#claim, request, items });
    await answer;
  }

  answer(request: number, fencingToken: bigint, error: string): void {
    this.#answers?.get(request)?.(fencingToken, error);
    this.#answers?.delete(request);
  }

  readItems() {
    return this.shared.calls.items(this.attempt);
  }

  readOutcomes() {
    return this.shared.calls.outcomes(this.attempt);
  }

  readSteps() {
    return this.shared.calls.steps(this.attempt);
  }

  readValue(reference: string) {
    return this.shared.calls.readValue(this.attempt, reference);
  }

  writeValue(text: string) {
    return this.shared.calls.writeValue(this.attempt, text);
  }

  usesSteps(): void {
    this.slot.useSteps();
  }

  reportStep(step: StepReport): void {
    // Encoded here, so that a value of a wrong type fails its own handler, and not the stream.
    const report = written((writer) => StepReport.encode(step, writer));
    this.shared.sender.send({ kind: "step", claim: this.#claim, report });
  }

  setIdle(isIdle: boolean): void {
    this.shared.sender.sendNow({ kind: "idle", claim: this.#claim, isIdle });
  }

  #ask(): { request: number; answer: Promise<bigint> } {
    const request = ++this.#lastRequest;
    const answer = new Promise<bigint>((resolve, reject) => {
      this.#answers ??= new Map();
      this.#answers.set(request, (token, error) => {
        if (error) reject(new LockError(error));
        else resolve(token);
      });
    });
    return { request, answer };
  }
}
