/** The handlers and the jobs of an application. */

import { inspect } from "node:util";

import type { StandardSchemaV1 } from "@standard-schema/spec";

import type { Definition } from "./attempt/invoke.js";
import { DeclarationError } from "./errors.js";
import { type JobFields, toFileFields } from "./fields.js";
import type {
  Declaration,
  DeclarationError as Mistake,
} from "./generated/duely/worker/v1/worker.js";
import { encode, messageOf } from "./json.js";
import type { Job } from "./refs.js";

const NAME = /^[\w.-]{1,128}$/;
const NOOP: Definition = { main: () => undefined };

/** Lets the test kit find the code of a job. */
export const registries = new WeakMap<Job, Registry>();

export interface Entry {
  /** Names the job and its place in the code. */
  where: string;
  name: string;
  /** Unset for a job that has no code of its own. */
  definition?: Definition;
  /** Unset for a handler that declares no job. */
  fields?: JobFields;
  output?: StandardSchemaV1 | undefined;
}

export class Registry {
  readonly #handlers = new Map<string, Entry>();
  readonly #jobs = new Map<string, Entry & { json: string }>();

  constructor(
    readonly owner: string,
    readonly takeOver: boolean,
  ) {}

  add(entry: Entry): Job {
    const { where, name, definition, fields, output } = entry;
    const mistake = (text: string) => new DeclarationError(`${where}: ${text}`);
    if (typeof name !== "string" || !NAME.test(name)) {
      const rule = "must be 1 to 128 ASCII letters, digits, `-`, `_` and `.`";
      throw mistake(`name: ${rule}, not ${inspect(name)}`);
    }
    const other = (definition && this.#handlers.get(name)) ?? (fields && this.#jobs.get(name));
    if (other) throw mistake(`name: ${other.where} has that name too`);
    for (const [field, schema] of Object.entries({ input: definition?.input, output })) {
      if (schema !== undefined && typeof schema?.["~standard"]?.validate !== "function") {
        throw mistake(`${field}: expected a Standard Schema, such as one of Zod or Valibot`);
      }
    }
    if (fields) {
      try {
        const json = encode("the job", toFileFields({ ...fields, name }));
        this.#jobs.set(name, { ...entry, json });
      } catch (error) {
        throw mistake(messageOf(error));
      }
    }
    if (definition) this.#handlers.set(name, entry);
    const isFannedOut = fields?.mode === "sharded" || fields?.mode === "broadcast";
    const job = { name, output: output && isFannedOut ? arrayOf(output) : output };
    registries.set(job, this);
    return job;
  }

  definition(handler: string): Definition | undefined {
    return this.#handlers.get(handler)?.definition ?? (handler === "noop" ? NOOP : undefined);
  }

  fields(job: string): JobFields | undefined {
    return this.#jobs.get(job)?.fields;
  }

  handlerNames(): string[] {
    return [...new Set(["noop", ...this.#handlers.keys()])].sort();
  }

  declaration(): Declaration | undefined {
    const jobs = [...this.#jobs.values()].map((job) => job.json);
    return jobs.length ? { owner: this.owner, jobs, takeOver: this.takeOver } : undefined;
  }

  /** Whether it has jobs, and all of them name other queues. */
  avoids(queue: string): boolean {
    const jobs = [...this.#jobs.values()];
    return jobs.length > 0 && jobs.every((job) => (job.fields?.queue ?? queue) !== queue);
  }

  /** The server's complaint, with the place in the code that it concerns. */
  explain({ job, message }: Mistake): string {
    return `${this.#jobs.get(job)?.where ?? (job || `the app ${this.owner}`)}: ${message}`;
  }
}

/** For the results of shards and copies. */
function arrayOf(schema: StandardSchemaV1): StandardSchemaV1 {
  const validate = async (values: unknown) => {
    if (!Array.isArray(values)) return { issues: [{ message: "expected an array" }] };
    const value: unknown[] = [];
    for (const [index, element] of values.entries()) {
      const result = await schema["~standard"].validate(element);
      if (!result.issues) value.push(result.value);
      else return { issues: result.issues.map((it) => at(index, it)) };
    }
    return { value };
  };
  return { "~standard": { version: 1, vendor: "duely", validate } };
}

function at(index: number, issue: StandardSchemaV1.Issue): StandardSchemaV1.Issue {
  return { message: issue.message, path: [index, ...(issue.path ?? [])] };
}
