/** What a handler throws, and what the SDK throws. */

import { type Duration, millis } from "./duration.js";

/** The base of every error of the SDK. */
export class DuelyError extends Error {
  override get name(): string {
    return this.constructor.name;
  }
}

export interface FailureOptions extends ErrorOptions {
  /** The least wait before the next try. */
  retryAfter?: Duration;
}

/** Fails the attempt or the step with this message. It is retried if it has tries left. */
export class Failure extends DuelyError {
  /** In milliseconds. */
  readonly retryAfter: number;

  constructor(message: string, options: FailureOptions = {}) {
    super(message, options);
    this.retryAfter = millis("retryAfter", options.retryAfter ?? 0);
  }
}

/** Fails the attempt or the step, which is not retried. */
export class PermanentFailure extends Failure {}

/** The reason of `ctx.signal`. Steps and waits reject with it once the attempt must stop. */
export class AttemptStoppedError extends DuelyError {}

/** The run was cancelled. A handler that catches this may run steps that undo its work. */
export class CancelledError extends DuelyError {}

/** A step has ended without success. Every replay gives the same error. */
export class StepError extends DuelyError {
  /** From `callMany`: the errors of the later children. */
  others: readonly StepError[] = [];

  constructor(
    message: string,
    /** The step's name. */
    readonly step: string,
    /** Whether the job's `retry` leaves the run failed, should this error end the handler. */
    readonly permanent: boolean,
  ) {
    super(message);
  }
}

/** A step's function failed on its last try, or the step is past a limit. */
export class StepFailedError extends StepError {}

/** A child run did not succeed, or could not start. */
export class ChildFailedError extends StepError {
  /** The child's id, if it started. */
  runId: string | undefined;
}

/** A wait for a signal, an approval or a child has reached its `timeout`. */
export class StepTimeoutError extends StepError {}

/** Somebody rejected an approval. */
export class RejectedError extends StepError {}

/** The wait for a lock or for a run has reached its `timeout`. */
export class TimeoutError extends DuelyError {}

/** The server refused a named lock, as it does to prevent a deadlock. */
export class LockError extends DuelyError {}

/** A value is not JSON, or does not fit its schema. */
export class ValidationError extends DuelyError {}

/** An option or a `DUELY_` variable cannot be used. */
export class SettingsError extends DuelyError {}

/** A job is declared wrongly. Each line names the job, its place in the code and the field. */
export class DeclarationError extends DuelyError {}

/** No master answered. A request that is not safe to repeat was not sent. */
export class UnreachableError extends DuelyError {}

/** The answer was lost, so the request may or may not have taken effect. */
export class UncertainError extends DuelyError {}

/** A master refused. */
export class RefusedError extends DuelyError {
  constructor(
    message: string,
    /** The API's error code, such as `not_found`. */
    readonly code: string,
  ) {
    super(message);
  }
}
