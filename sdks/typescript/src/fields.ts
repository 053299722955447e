/** The fields of a job file, as code writes them. */

import { checkDate, type Duration, millis } from "./duration.js";
import type { Job, Params } from "./refs.js";

type Texts = Readonly<Record<string, string>>;

export interface Schedule {
  cron?: string;
  quartz?: string;
  spring?: string;
  every?: Duration;
  afterLast?: Duration;
  at?: Date | string;
  timezone?: string;
  start?: Date | string;
  end?: Date | string;
  jitter?: Duration;
  calendar?: string;
  /** Of its runs. */
  params?: Params;
}

/** It has one of its first four fields. The event's data is the run's input. */
export interface Trigger {
  /** The name of the events, as in `client.emit`. */
  event?: string;
  /** The job whose successes are the events. */
  job?: Job | string;
  /** `secret` is the name of a secret that the masters have. */
  webhook?: { scheme: "github" | "standard"; secret: string };
  kafka?: { topic: string };
  /** CEL over `event`. Nothing starts if it is false. */
  if?: string;
  /** The run's parameters, each CEL over `event`. */
  params?: Texts;
  debounce?: { key?: string; quiet: Duration; max?: Duration };
  batch?: { key?: string; size: number; wait: Duration };
}

export interface Need {
  job: Job | string;
  /** What the two runs share. Default: `day`. */
  same?: "instant" | "hour" | "day" | `{${string}}`;
}

export interface Retry {
  /** In all. Default: 1. */
  attempts?: number;
  backoff?: Duration;
  maxBackoff?: Duration;
  /** Reruns after a lost worker. */
  lost?: number;
}

export interface ApprovalRule {
  /** How many different people must approve. Default: 1. */
  count?: number;
  /** The least role that each needs. Default: `operator`. */
  role?: "operator" | "admin";
  /** Whoever submitted the run cannot be one of them. */
  notSubmitter?: boolean;
  /** What approvers are shown. */
  description?: string;
}

export interface FollowUp {
  job?: Job | string;
  http?: { url: string; method?: string; headers?: Texts; body?: unknown; async?: boolean };
  retry?: Retry;
  queue?: string;
}

type FollowUps = FollowUp | readonly FollowUp[];

/** With a `key`, such as `"{customer}"`, the limit holds for each key by itself. */
type ByKey<Limit> = Limit | { limit: Limit; key?: string };

export type Mode = "single" | "sharded" | "broadcast" | "map" | "map_reduce";

interface TaskFields {
  queue?: string;
  mode?: Mode;
  shards?: number | "auto";
  map?: { batch?: number; maxFailed?: number };
  placement?: "any" | { hash?: string; spread?: boolean; worker?: string; labels?: Texts };
  timeout?: Duration;
  stallTimeout?: Duration;
  retry?: Retry;
  lock?: string;
  limit?: string;
}

export interface PipelineStep extends TaskFields {
  name: string;
  run?: { handler: Job | string };
  after?: string | readonly string[];
  /** What must have become of the steps in `after`. Default: `succeeded`. */
  when?: "succeeded" | "failed" | "always";
  /** CEL over `steps`, `input` and `params`. The step is skipped if it is false. */
  if?: string;
  sleep?: Duration;
  waitFor?: string;
  approval?: ApprovalRule;
}

export interface JobFields extends TaskFields {
  description?: string;
  labels?: Texts;
  paused?: boolean;
  pauseAfterFailures?: number;
  renamedFrom?: string;
  schedule?: Schedule;
  schedules?: readonly Schedule[];
  trigger?: Trigger;
  needs?: readonly (Job | string | Need)[];
  needsTimeout?: Duration;
  run?: { handler: Job | string };
  steps?: readonly PipelineStep[];
  params?: Params;
  requiredParams?: readonly string[];
  secrets?: readonly string[];
  lane?: "batch" | "fast";
  expires?: Duration;
  deadline?: Duration;
  overlap?: "skip" | "queue" | "allow" | "replace";
  misfire?: "once" | "skip" | "all";
  misfireAfter?: Duration;
  lockTimeout?: Duration;
  concurrency?: ByKey<number>;
  perWorker?: number;
  rate?: ByKey<`${number}/${string}`>;
  fair?: string;
  priority?: number;
  stateful?: boolean;
  onSuccess?: FollowUps;
  onFailure?: FollowUps;
  onFinish?: FollowUps;
  onLate?: FollowUps;
  lostAfter?: Duration;
  memory?: string | number;
}

// The keys within these are the user's own.
const VERBATIM = new Set(["params", "labels", "headers", "body"]);
const DURATIONS = new Set([
  ...["every", "after_last", "jitter", "misfire_after", "quiet", "max", "wait", "sleep"],
  ...["timeout", "stall_timeout", "lock_timeout", "needs_timeout", "expires", "deadline"],
  ...["backoff", "max_backoff", "lost_after"],
]);

/** As a job file has them: keys in snake case, durations with a unit, and jobs by name. */
export function toFileFields(value: unknown, key = "", path = ""): unknown {
  if (typeof value === "number" && DURATIONS.has(key)) {
    return `${Number(millis(path, value).toFixed(3))}ms`;
  }
  if (!value || typeof value !== "object" || VERBATIM.has(key)) return value;
  if (value instanceof Date) return checkDate(path, value);
  if ((key === "job" || key === "handler") && "name" in value) return value.name;
  if (Array.isArray(value)) {
    const itemKey = key === "needs" ? "job" : "";
    return value.map((item, index) => toFileFields(item, itemKey, `${path}[${index}]`));
  }
  const fields = Object.entries(value).map(([name, field]) => {
    const written = name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    return [written, toFileFields(field, written, path ? `${path}.${name}` : name)] as const;
  });
  return Object.fromEntries(fields);
}
