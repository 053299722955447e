// The words and colours of the API's enums.
import type { AttemptState, Level, RunState, StepState, WorkerState } from "../api/types";

export type Tone = "good" | "bad" | "warn" | "busy" | "idle";
export type State = RunState | AttemptState | StepState | WorkerState | Level;

const TONES: Record<State, Tone> = {
  RUN_STATE_UNSPECIFIED: "idle",
  RUN_STATE_SCHEDULED: "idle",
  RUN_STATE_QUEUED: "warn",
  RUN_STATE_RUNNING: "busy",
  RUN_STATE_WAITING: "busy",
  RUN_STATE_SUCCEEDED: "good",
  RUN_STATE_FAILED: "bad",
  RUN_STATE_CANCELLED: "idle",
  RUN_STATE_SKIPPED: "idle",
  RUN_STATE_MISSED: "warn",
  ATTEMPT_STATE_UNSPECIFIED: "idle",
  ATTEMPT_STATE_RUNNING: "busy",
  ATTEMPT_STATE_SUCCEEDED: "good",
  ATTEMPT_STATE_FAILED: "bad",
  ATTEMPT_STATE_CANCELLED: "idle",
  ATTEMPT_STATE_TIMED_OUT: "bad",
  ATTEMPT_STATE_LOST: "bad",
  ATTEMPT_STATE_INTERRUPTED: "warn",
  ATTEMPT_STATE_STALLED: "bad",
  ATTEMPT_STATE_SUSPENDED: "idle",
  STEP_STATE_UNSPECIFIED: "idle",
  STEP_STATE_SCHEDULED: "idle",
  STEP_STATE_QUEUED: "warn",
  STEP_STATE_RUNNING: "busy",
  STEP_STATE_WAITING: "busy",
  STEP_STATE_SUCCEEDED: "good",
  STEP_STATE_FAILED: "bad",
  STEP_STATE_TIMED_OUT: "bad",
  STEP_STATE_REJECTED: "bad",
  STEP_STATE_CANCELLED: "idle",
  STEP_STATE_SKIPPED: "idle",
  WORKER_STATE_UNSPECIFIED: "idle",
  WORKER_STATE_READY: "good",
  WORKER_STATE_DRAINING: "warn",
  WORKER_STATE_SILENT: "bad",
  WORKER_STATE_STARVED: "warn",
  LEVEL_UNSPECIFIED: "idle",
  LEVEL_OK: "good",
  LEVEL_WARNING: "warn",
  LEVEL_ERROR: "bad",
};

export const toneOf = (state: State) => TONES[state];

/** "ATTEMPT_STATE_TIMED_OUT" is "timed out", "TRIGGER_FOLLOW_UP" is "follow up". */
export const word = (name: string) =>
  name
    .replace(/^[A-Z]+_(STATE_|KIND_|SOURCE_|EFFECT_)?/, "")
    .replaceAll("_", " ")
    .toLowerCase();

const statesOf = <T extends State>(prefix: string) =>
  Object.keys(TONES).filter((s): s is T => s.startsWith(prefix) && !s.endsWith("UNSPECIFIED"));

export const RUN_STATES = statesOf<RunState>("RUN_");
export const ATTEMPT_STATES = statesOf<AttemptState>("ATTEMPT_");

export const isLive = (state: RunState) => /SCHEDULED|QUEUED|RUNNING|WAITING/.test(state);

/** A state's name in a URL. */
export const slug = (state: State) => word(state).replace(" ", "_");

/** The states that a URL's "failed,missed" names. */
export const chosen = <T extends State>(states: T[], slugs = "") =>
  states.filter((state) => slugs.toLowerCase().split(",").includes(slug(state)));

/** The words in a URL's "failed,missed" that name none of these states. */
export const unknownStates = (states: State[], slugs = "") =>
  slugs.split(",").filter((name) => name && !chosen(states, name).length);
