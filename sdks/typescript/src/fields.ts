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

export type Mode = "single" | "sharded" | "broadcast" | "map" | "map_reduce";

interface TaskFields {
  queue?: string;
  mode?: Mode;
  shards?: number | "auto";
  map?: { batch?: number; maxFailed?: number };
  placement?: "any" | { hash?: string; worker?: string; labels?: Texts };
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
  sleep?: Duration;
  waitFor?: string;
  approval?: ApprovalRule;
}

export interface JobFields extends TaskFields {
  description?: string;
  paused?: boolean;
  schedule?: Schedule;
  run?: { handler: Job | string };
  steps?: readonly PipelineStep[];
  params?: Params;
  requiredParams?: readonly string[];
  secrets?: readonly string[];
  lane?: "batch" | "fast";
  expires?: Duration;
  overlap?: "skip" | "queue" | "allow" | "replace";
  misfire?: "once" | "skip" | "all";
  misfireAfter?: Duration;
  lockTimeout?: Duration;
  concurrency?: number;
  perWorker?: number;
  rate?: `${number}/${string}`;
  priority?: number;
  stateful?: boolean;
  onSuccess?: FollowUp;
  onFailure?: FollowUp;
  onFinish?: FollowUp;
  lostAfter?: Duration;
  memory?: string | number;
}

// The keys within these are the user's own.
const VERBATIM = new Set(["params", "labels", "headers", "body"]);
const DURATIONS =
  /^(every|after_last|jitter|sleep|expires|(\w+_)?(timeout|backoff)|(misfire|lost)_after)$/;

/** As a job file has them: keys in snake case, durations with a unit, and jobs by name. */
export function toFileFields(value: unknown, key = "", path = ""): unknown {
  if (typeof value === "number" && DURATIONS.test(key)) {
    return `${Number(millis(path, value).toFixed(3))}ms`;
  }
  if (!value || typeof value !== "object" || VERBATIM.has(key)) return value;
  if (value instanceof Date) return checkDate(path, value);
  if ((key === "job" || key === "handler") && "name" in value) return value.name;
  if (Array.isArray(value)) {
    return value.map((item, index) => toFileFields(item, "", `${path}[${index}]`));
  }
  const fields = Object.entries(value).map(([name, field]) => {
    const written = name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    return [written, toFileFields(field, written, path ? `${path}.${name}` : name)] as const;
  });
  return Object.fromEntries(fields);
}
