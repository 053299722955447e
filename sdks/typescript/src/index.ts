/// <reference lib="esnext.disposable" preserve="true" />

export { LosslessNumber } from "lossless-json";

export { App } from "./app.js";
export type { AppOptions, Handler, JobOptions, MapHandlers, MapOptions, Schemas } from "./app.js";
export { currentContext } from "./attempt/context.js";
export type { Context } from "./attempt/context.js";
export type { ItemOutcome } from "./attempt/fanout.js";
export type { Lock, LockOptions } from "./attempt/lock.js";
export { Client } from "./client/client.js";
export type { ClientOptions, DecideOptions, RequestOptions } from "./client/options.js";
export type { EmitOptions, FindOptions, SignalOptions, WaitOptions } from "./client/options.js";
export type { Emitted, EventOutcome } from "./client/events.js";
export { RunFailedError } from "./client/runs.js";
export type { NewRun, Run, RunFilter, RunOptions } from "./client/runs.js";
export type { RunState, RunStep, Submitted } from "./client/runs.js";
export type { Duration } from "./duration.js";
export type { ConnectionOptions } from "./endpoint.js";
export * from "./errors.js";
export type { ApprovalRule, FollowUp, JobFields, Need, PipelineStep } from "./fields.js";
export type { Retry, Schedule, Trigger } from "./fields.js";
export type { Jsonified } from "./json.js";
export { jobRef, signalRef } from "./refs.js";
export type { InputOf, Job, OutputOf, Params, SignalRef } from "./refs.js";
export type { Child, ChildOptions } from "./steps/children.js";
export type { StepInfo, StepOptions } from "./steps/code.js";
export type { Approvals, FirstOptions, Winner } from "./steps/waits.js";
export type { Logger, WorkerOptions } from "./worker/settings.js";
export type { Worker } from "./worker/worker.js";
