/** Submitting runs and emitting events, and following and steering runs. */

import { randomUUID } from "node:crypto";

import { millis, monotonic, protoDuration } from "../duration.js";
import { CONNECTION_OPTIONS, readEndpoint, refuseUnknown } from "../endpoint.js";
import { RefusedError, TimeoutError } from "../errors.js";
import { CancelOutcome, SchedulerDefinition } from "../generated/duely/v1/api.js";
import type { Duration as ProtoDuration } from "../generated/google/protobuf/duration.js";
import { encode } from "../json.js";
import type { Arguments, InputOf, Job, OutputOf, SentWith, SignalRef } from "../refs.js";
import { toJob, toSignal } from "../refs.js";
import { type Emitted, toEmitted } from "./events.js";
import { Masters } from "./masters.js";
import type { ClientOptions, DecideOptions, EmitOptions, FindOptions } from "./options.js";
import type { RequestOptions, SignalOptions, WaitOptions } from "./options.js";
import { again, endOf, once, waitUntil } from "./options.js";
import type { NewRun, Run, RunOptions, RunStep, Submitted } from "./runs.js";
import { resultOf, toFilter, toRun, toStep, toSubmission } from "./runs.js";

const API = SchedulerDefinition.methods;
const LONGEST_POLL = 20_000;
// A submission without a key cannot be repeated, so a failover during its wait loses the run's id.
const UNKEYED_WAIT = 100;
// How long past a caller's timeout an answer may take to arrive.
const TRANSIT = 1000;
const LARGEST_PAGE = 1000;
// The first format with a run's tags and priority, and with finding runs by tag, key or parameter.
const TAGS_FORMAT = 2;

/** A run's id, or anything that has one. */
type RunRef = string | { readonly id: string };

/** It connects when it is first used, and does not keep the process alive while it is idle. */
export class Client implements Disposable {
  readonly namespace: string;
  readonly #masters: Masters;
  // Once a cluster has stored something of `TAGS_FORMAT`, no older master can join it.
  #isFormatStored = false;

  constructor(options: ClientOptions = {}) {
    refuseUnknown(options, [...CONNECTION_OPTIONS, "patience"]);
    const endpoint = readEndpoint(options);
    this.namespace = endpoint.namespace;
    this.#masters = new Masters(endpoint, millis("patience", options.patience ?? "30s"));
  }

  /** Stores one run, durably. */
  async submit<J extends Job | string>(
    job: J,
    ...[input, options]: Arguments<InputOf<J>, RunOptions & RequestOptions>
  ): Promise<Submitted<OutputOf<J>>> {
    const [submitted] = await this.submitAll<Job | string>([{ ...options, job, input }], options);
    return submitted as Submitted<OutputOf<J>>;
  }

  /** Stores up to 10,000 runs, all or none. The answers are in the same order. */
  async submitAll<J extends Job | string>(
    runs: Iterable<NewRun<J>>,
    options?: RequestOptions,
  ): Promise<Submitted<OutputOf<J>>[]> {
    const all: NewRun[] = [...runs];
    const stored = await this.#submit(all, options);
    return stored.map(({ id, duplicate }, index) => {
      return { id, duplicate, job: toJob(all[index]!.job) } as Submitted<OutputOf<J>>;
    });
  }

  /** `submit`, and then `result`. For a run that ends soon, that takes one request. */
  async call<J extends Job | string>(
    job: J,
    ...[input, options]: Arguments<InputOf<J>, RunOptions & WaitOptions>
  ): Promise<OutputOf<J>> {
    const end = endOf(options);
    const wait = waitUntil(end, options?.key ? LONGEST_POLL : UNKEYED_WAIT);
    const [submitted] = await this.#submit([{ ...options, job, input }], options, wait);
    const { id, run } = submitted!;
    const ended = run ? toRun(run) : await this.#wait(id, end, options);
    return resultOf(ended, job) as Promise<OutputOf<J>>;
  }

  /** Stores an event, and a run of each job that it triggers. */
  async emit(name: string, data?: unknown, options?: EmitOptions): Promise<Emitted> {
    const event = { name, data: encode("the data", data), id: options?.id };
    const how = event.id ? again(options) : once(options);
    return toEmitted(await this.#masters.send(API.emit, { namespace: this.namespace, event }, how));
  }

  /** Finds runs, unfinished ones first. `run` gives the whole of one. */
  async runs({ limit = 100, signal, ...wanted }: FindOptions = {}): Promise<Run[]> {
    if (!(limit >= 1) || Math.floor(limit) !== limit) {
      throw new RangeError(`limit: expected a whole number from 1, not ${limit}`);
    }
    const filter = toFilter(wanted);
    if (filter.key || hasAny(filter.tags) || hasAny(filter.params)) {
      await this.#requireFormat("key, tags and params", { signal });
    }
    // A run that ends meanwhile comes again on a later page.
    const found = new Map<string, Run>();
    let page = "";
    do {
      const size = Math.min(limit - found.size, LARGEST_PAGE);
      const request = { namespace: this.namespace, filter, limit: size, page };
      const answer = await this.#masters.send(API.listRuns, request, again({ signal }));
      for (const run of answer.runs) found.set(run.id, toRun(run));
      page = answer.nextPage;
    } while (page && found.size < limit);
    return [...found.values()];
  }

  /** The run as it stands now. */
  async run(run: RunRef, options?: RequestOptions): Promise<Run> {
    return toRun(await this.#masters.send(API.getRun, this.#about(run), again(options)));
  }

  /** Waits until the run has ended, in whatever state. */
  async wait(run: RunRef, options?: WaitOptions): Promise<Run> {
    return await this.#wait(run, endOf(options), options);
  }

  /** Waits for the run's result. It rejects with a `RunFailedError` if the run has no success. */
  async result<Output = unknown>(
    run: string | { readonly id: string; readonly job?: Job<unknown, Output> | string },
    options?: WaitOptions,
  ): Promise<Output> {
    const job = typeof run === "string" ? undefined : run.job;
    return (await resultOf(await this.wait(run, options), job)) as Output;
  }

  /** What the run's attempts have logged so far. */
  async logs(run: RunRef, options?: RequestOptions): Promise<string> {
    const { hasEnded } = await this.run(run, options);
    // The end of a log can arrive after the end of its run.
    const wait = protoDuration("wait", hasEnded ? "1s" : 0);
    for (let text = "", cursor = ""; ;) {
      const request = { ...this.#about(run), cursor, wait };
      const page = await this.#masters.send(API.getLogs, request, again(options));
      text += page.logs.map((log) => log.text).join("");
      cursor = page.cursor;
      if (!page.more && (page.finished || !hasEnded || !page.logs.length)) return text;
    }
  }

  /** Stops a run, whether or not it has started. */
  async cancel(run: RunRef, options?: RequestOptions): Promise<void> {
    const { namespace, id } = this.#about(run);
    const target = { $case: "id", value: id } as const;
    await this.#masters.send(API.cancel, { namespace, target }, again(options));
  }

  /** Cancels a run by its key, but only if it has not started. */
  async cancelKey(
    job: Job | string,
    key: string,
    options?: RequestOptions,
  ): Promise<"cancelled" | "already_started" | "unknown"> {
    const target = { $case: "key", value: { job: toJob(job).name, key } } as const;
    const request = { namespace: this.namespace, target };
    const { outcome } = await this.#masters.send(API.cancel, request, again(options));
    if (outcome === CancelOutcome.CANCELLED) return "cancelled";
    return outcome === CancelOutcome.ALREADY_STARTED ? "already_started" : "unknown";
  }

  /** Reopens a run that has ended. With `from`, that step and all after it run again. */
  async retry(run: RunRef, options: RequestOptions & { from?: string } = {}): Promise<Run> {
    const { from: step } = options;
    const about = this.#about(run);
    const reopened = await (step === undefined
      ? this.#masters.send(API.retryRun, about, once(options))
      : this.#masters.send(API.retryFrom, { ...about, step }, once(options)));
    return toRun(reopened);
  }

  /** Sends a signal to a run, which keeps it until a step waits for it. */
  async signal<S extends SignalRef | string>(
    to: RunRef | { readonly job: Job | string; readonly key: string },
    signal: S,
    ...[data, options]: Arguments<SentWith<S>, SignalOptions>
  ): Promise<{ runId: string; duplicate: boolean }> {
    const target =
      typeof to === "string" || "id" in to
        ? { run: this.#about(to).id }
        : { job: toJob(to.job).name, key: to.key };
    // With an id, the signal can be sent again across a failover.
    const id = options?.id || randomUUID();
    const sent = { ...target, name: toSignal(signal).name, data: encode("the data", data), id };
    const request = { namespace: this.namespace, signal: sent };
    const answer = await this.#masters.send(API.sendSignal, request, again(options));
    return { runId: answer.run, duplicate: answer.duplicate && id === options?.id };
  }

  async approve(run: RunRef, options: DecideOptions = {}): Promise<RunStep> {
    const request = { ...this.#about(run), step: options.step, note: options.note };
    return toStep(await this.#masters.send(API.approveStep, request, once(options)));
  }

  async reject(run: RunRef, options: DecideOptions = {}): Promise<RunStep> {
    const request = { ...this.#about(run), step: options.step, note: options.note };
    return toStep(await this.#masters.send(API.rejectStep, request, once(options)));
  }

  /** All of the run's steps, in order. */
  async steps(run: RunRef, options?: RequestOptions): Promise<RunStep[]> {
    const steps: RunStep[] = [];
    let page = "";
    do {
      const request = { ...this.#about(run), limit: 1000, page };
      const answer = await this.#masters.send(API.listSteps, request, again(options));
      steps.push(...answer.steps.map(toStep));
      page = answer.nextPage;
    } while (page);
    return steps;
  }

  /** One step, with the whole of its result. */
  async step(run: RunRef, name: string, options?: RequestOptions): Promise<RunStep> {
    const request = { ...this.#about(run), name };
    const { steps } = await this.#masters.send(API.listSteps, request, again(options));
    const step = steps.find((it) => it.name === name);
    if (!step) throw new RefusedError(`run ${request.id} has no step ${name}`, "not_found");
    return toStep(step);
  }

  /** Closes its connections. A later request would open them again. */
  close(): void {
    this.#masters.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  async #wait(run: RunRef, end: number, options: RequestOptions | undefined): Promise<Run> {
    for (;;) {
      const request = { ...this.#about(run), wait: waitUntil(end, LONGEST_POLL) };
      const how = { ...again(options), deadline: end + TRANSIT };
      const found = toRun(await this.#masters.send(API.getRun, request, how));
      if (found.hasEnded) return found;
      if (monotonic() >= end) {
        const why = found.reason && `: ${found.reason}`;
        throw new TimeoutError(`run ${found.id} of ${found.job} is still ${found.state}${why}`);
      }
    }
  }

  async #submit(runs: NewRun[], options: RequestOptions | undefined, wait?: ProtoDuration) {
    if (!runs.length) return [];
    const request = { namespace: this.namespace, runs: runs.map(toSubmission), wait };
    const how = runs.every((run) => run.key) ? again(options) : once(options);
    const isNewer = request.runs.some((run) => hasAny(run.tags) || run.priority !== undefined);
    if (isNewer) await this.#requireFormat("tags and priority", options);
    const answer = await this.#masters.send(API.submit, request, how);
    if (isNewer && !answer.runs.some((run) => run.duplicate)) this.#isFormatStored = true;
    return answer.runs;
  }

  /** Keeps a request away from older masters, which would ignore these fields. */
  async #requireFormat(fields: string, options: RequestOptions | undefined): Promise<void> {
    if (this.#isFormatStored) return;
    const { format } = await this.#masters.send(API.whoAmI, {}, again(options));
    if (format >= TAGS_FORMAT) return;
    const cause = "this cluster has a master of an older release, which would ignore them";
    throw new RefusedError(`${fields}: ${cause}; upgrade the masters`, "failed_precondition");
  }

  #about(run: RunRef): { namespace: string; id: string } {
    return { namespace: this.namespace, id: typeof run === "string" ? run : run.id };
  }
}

function hasAny(pairs: object): boolean {
  return Object.keys(pairs).length > 0;
}
