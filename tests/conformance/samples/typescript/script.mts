/** The handler `script`, which does the steps that its input lists. */

import { readFileSync } from "node:fs";

import {
  type ApprovalRule,
  CancelledError,
  type Child,
  ChildFailedError,
  type Context,
  Failure,
  PermanentFailure,
  RejectedError,
  StepFailedError,
  StepTimeoutError,
} from "duely";

import { Trace } from "./trace.mjs";

export interface Script {
  file: string;
  ops?: Operation[];
}

/** Each kind has only some of the fields. */
interface Operation {
  op: string;
  name: string;
  length?: boolean;
  value?: unknown;
  bytes?: number;
  gate?: string;
  fail?: number;
  permanent?: boolean;
  retry?: { attempts: number; backoff_ms: number };
  inner?: Operation;
  ms?: number;
  until_ms: number;
  timeout_ms?: number;
  approval?: Omit<ApprovalRule, "notSubmitter"> & { not_submitter?: boolean };
  job: string;
  input?: unknown;
  inputs: unknown[];
  params?: Record<string, string>;
  key?: string;
  detached?: boolean;
  signals?: string[];
  children?: string[];
  branches: Operation[][];
  ops: Operation[];
  catch?: Operation[];
  message: string;
}

const CAUGHT = [
  [StepFailedError, "step"],
  [ChildFailedError, "child"],
  [StepTimeoutError, "timeout"],
  [RejectedError, "rejected"],
  [CancelledError, "cancelled"],
] as const;

export function runScript(ctx: Context, { file, ops }: Script): Promise<unknown[]> {
  const trace = new Trace(file);
  const children = new Map<string, Child<unknown>>();

  async function performAll(operations: Operation[]): Promise<unknown[]> {
    const values = [];
    for (const operation of operations) {
      const value = await perform(operation);
      values.push(operation.length ? (value as string).length : value);
    }
    return values;
  }

  async function perform(it: Operation): Promise<unknown> {
    const { name, job, timeout_ms: timeout } = it;
    const approval = it.approval && { ...it.approval, notSubmitter: it.approval.not_submitter };
    switch (it.op) {
      case "step": {
        const retry = it.retry && { attempts: it.retry.attempts, backoff: it.retry.backoff_ms };
        return ctx.step(name, ({ key }) => work(it, key), { retry });
      }
      case "sleep":
        if (it.ms === undefined) return ctx.sleepUntil(name, new Date(it.until_ms));
        return ctx.sleep(name, it.ms);
      case "wait":
        return ctx.waitFor(name, { timeout });
      case "approval":
        return (await ctx.approval(name, { ...approval, timeout })).approvals;
      case "call":
        return ctx.call(name, job, filler(it) ?? it.input, {
          params: it.params,
          key: it.key,
          timeout,
        });
      case "start": {
        const child = await ctx.start(name, job, it.input, { detached: it.detached });
        children.set(name, child);
        return child.runId;
      }
      case "result":
        return children.get(name)!.result();
      case "many":
        return ctx.callMany(name, job, it.inputs);
      case "first": {
        const started = it.children?.map((child) => children.get(child)!);
        const of = { signals: it.signals, children: started, approval, timeout };
        const won = await ctx.first(name, of);
        const value = won.kind === "approval" ? null : (won.value ?? null);
        return { kind: won.kind, name: won.name ?? null, value };
      }
      case "all":
        return ctx.all(it.branches.map((branch) => () => performAll(branch)));
      case "try":
        return attempt(it);
      case "swallow":
        await performAll(it.ops).catch(() => {});
        return null;
      case "gate":
        return trace.waitUntilTold(it.gate!, ctx.signal);
      case "fail":
        throw new Failure(it.message);
      default:
        throw new PermanentFailure(`there is no operation ${it.op}`);
    }
  }

  async function attempt(it: Operation): Promise<unknown> {
    try {
      return await performAll(it.ops);
    } catch (error) {
      const kind = CAUGHT.find(([type]) => error instanceof type)?.[1];
      if (!kind) throw error;
      await performAll(it.catch ?? []);
      if (kind === "cancelled") throw error;
      return { error: kind, message: (error as Error).message };
    }
  }

  async function work(it: Operation, key: string): Promise<unknown> {
    trace.append(`run ${it.name} ${key}`);
    if (it.gate) await trace.waitUntilTold(it.gate, ctx.signal);
    if (it.inner) await perform(it.inner);
    const tries = () => trace.lines().filter((line) => line.startsWith(`run ${it.name} `)).length;
    if (it.fail && tries() <= it.fail) {
      throw new (it.permanent ? PermanentFailure : Failure)(`${it.name} broke`);
    }
    return filler(it) ?? it.value ?? null;
  }

  trace.append(`attempt ${ctx.attemptNumber} ${ctx.fencingToken ?? 0}`);
  return performAll(ops ?? (JSON.parse(readFileSync(`${file}.ops`, "utf8")) as Operation[]));
}

function filler({ bytes }: Operation): string | undefined {
  return bytes === undefined ? undefined : "x".repeat(bytes);
}
