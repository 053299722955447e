/** An application: jobs and handlers, and the worker that runs them. */

import { inspect } from "node:util";

import type { StandardSchemaV1 } from "@standard-schema/spec";

import type { Context } from "./attempt/context.js";
import type { ItemOutcome } from "./attempt/fanout.js";
import type { Definition } from "./attempt/invoke.js";
import { DeclarationError } from "./errors.js";
import type { JobFields } from "./fields.js";
import type { Jsonified } from "./json.js";
import type { Job } from "./refs.js";
import { Registry } from "./registry.js";
import { runUntilSignalled } from "./worker/program.js";
import type { WorkerOptions } from "./worker/settings.js";
import { Worker } from "./worker/worker.js";

type Awaitable<T> = T | PromiseLike<T>;
type PlainMode = "single" | "sharded" | "broadcast";

export type Handler<Input, Result> = (ctx: Context, input: Input) => Awaitable<Result>;

export interface AppOptions {
  /** Replace jobs of the same names that belong to a file or to another application. */
  takeOver?: boolean;
}

export interface Schemas<Given, Input, Result, Output> {
  /** Checks the input before the handler gets it. */
  input?: StandardSchemaV1<Given, Input>;
  /** Checks the result when a client or a parent reads it. */
  output?: StandardSchemaV1<Result, Output>;
}

export interface JobOptions<Mode> extends Omit<JobFields, "run" | "steps" | "mode" | "map"> {
  mode?: Mode;
}

export type MapOptions = Omit<JobFields, "run" | "steps" | "mode" | "shards">;

export type MapHandlers<Input, Item, ItemResult, Result> = {
  /** Gives the items: usually a generator. */
  split: Handler<Input, Iterable<Item> | AsyncIterable<Item>>;
  /** Combines every item's outcome, in the items' order, into the run's result. */
  reduce?: Handler<AsyncIterable<ItemOutcome<Jsonified<Item>, Jsonified<ItemResult>>>, Result>;
  /** Handles one item. Give this or `mapBatch`. */
  map?: Handler<Jsonified<Item>, ItemResult>;
  /** Handles a task's items together, and gives one result for each, or none at all. */
  mapBatch?: Handler<Jsonified<Item>[], readonly ItemResult[] | void>;
};

/** The result of a map job that has no `reduce`. */
type MapCounts = { items: number; failed: number };

/** Collects jobs and handlers. Its `name` owns the jobs that it declares. */
export class App {
  readonly #registry: Registry;

  constructor(
    readonly name: string,
    options: AppOptions = {},
  ) {
    if (typeof name !== "string" || !name) {
      throw new DeclarationError(`App: name: expected a text, not ${inspect(name)}`);
    }
    this.#registry = new Registry(name, options.takeOver ?? false);
  }

  /** Declares a job that runs the function. */
  job<Input = unknown, Result = unknown>(
    name: string,
    handler: Handler<Input, Result>,
  ): Job<Input, Jsonified<Result>>;
  /** Declares a job that runs the function, with schemas and any fields of a job file. */
  job<
    Input = unknown,
    Result = unknown,
    Given = Input,
    Output = Jsonified<Result>,
    Mode extends PlainMode = "single",
  >(
    name: string,
    options: JobOptions<Mode> & Schemas<Given, Input, Result, Output>,
    handler: Handler<Input, Result>,
  ): Job<Given, Mode extends "single" ? Output : Output[]>;
  job(name: string, ...rest: unknown[]): Job {
    return this.#add(name, rest, { isMap: false, declares: true });
  }

  /** Offers the function to jobs that are declared elsewhere, as `run: {handler: NAME}`. */
  handler<Input = unknown, Result = unknown>(
    name: string,
    handler: Handler<Input, Result>,
  ): Job<Input, Jsonified<Result>>;
  handler<Input = unknown, Result = unknown, Given = Input, Output = Jsonified<Result>>(
    name: string,
    schemas: Schemas<Given, Input, Result, Output>,
    handler: Handler<Input, Result>,
  ): Job<Given, Output>;
  handler(name: string, ...rest: unknown[]): Job {
    return this.#add(name, rest, { isMap: false, declares: false });
  }

  /** Declares a map job. Its mode is `map_reduce` if it has a `reduce`, and else `map`. */
  mapJob<Input, Item, ItemResult, Result = MapCounts, Given = Input, Output = Jsonified<Result>>(
    name: string,
    options: MapOptions & Schemas<Given, Input, Result, Output>,
    handlers: MapHandlers<Input, Item, ItemResult, Result>,
  ): Job<Given, Output>;
  mapJob(name: string, ...rest: unknown[]): Job {
    return this.#add(name, rest, { isMap: true, declares: true });
  }

  /** Offers the functions to a map job that is declared elsewhere. */
  mapHandler<
    Input,
    Item,
    ItemResult,
    Result = MapCounts,
    Given = Input,
    Output = Jsonified<Result>,
  >(
    name: string,
    schemas: Schemas<Given, Input, Result, Output>,
    handlers: MapHandlers<Input, Item, ItemResult, Result>,
  ): Job<Given, Output>;
  mapHandler(name: string, ...rest: unknown[]): Job {
    return this.#add(name, rest, { isMap: true, declares: false });
  }

  /** Declares a job that has no function of its own, such as a pipeline. */
  declare<Input = unknown, Output = unknown>(name: string, fields: JobFields): Job<Input, Output> {
    const job = this.#registry.add({ where: describe(name, undefined, 1), name, fields });
    return job as Job<Input, Output>;
  }

  /** Starts a worker within a larger program, and leaves signals to that program. */
  start(options: WorkerOptions = {}): Worker {
    return new Worker(this.#registry, options);
  }

  /**
   * Applies the jobs, and works until SIGTERM, SIGINT or `duely worker drain`. It resolves after
   * the drain. If the worker cannot start, this prints the reason and ends the program.
   */
  run(options: WorkerOptions = {}): Promise<void> {
    return runUntilSignalled(() => this.start(options));
  }

  #add(name: string, rest: unknown[], { isMap, declares }: Kind): Job {
    const code = rest.at(-1);
    const options = (rest.length > 1 ? rest[0] : {}) as Options;
    const { input, output, ...fields } = options;
    const where = describe(name, code, 2);
    const definition = (
      isMap ? { ...(code as object), input } : { main: code, input }
    ) as Definition;
    const mistake = isMap ? mapMistake(definition, fields) : plainMistake(definition, fields);
    if (mistake) throw new DeclarationError(`${where}: ${mistake}`);
    const entry = { where, name, definition, output };
    if (!declares) {
      const [field] = Object.keys(fields);
      if (field) throw new DeclarationError(`${where}: ${field}: only a job has fields`);
      return this.#registry.add(entry);
    }
    if (isMap) fields.mode = definition.reduce ? "map_reduce" : "map";
    return this.#registry.add({ ...entry, fields: { ...fields, run: { handler: name } } });
  }
}

type Kind = { isMap: boolean; declares: boolean };
type Options = JobFields & Schemas<unknown, unknown, unknown, unknown>;

function plainMistake({ main }: Definition, fields: JobFields): string | undefined {
  if (typeof main !== "function") return "the last argument must be the handler";
  if (fields.mode?.startsWith("map")) return "mode: declare a map job with app.mapJob";
  return ownField(fields, ["name", "run", "steps"]);
}

function mapMistake(definition: Definition, fields: JobFields): string | undefined {
  if (typeof definition.split !== "function") return "split: a map job needs this function";
  if (!definition.map === !definition.mapBatch) return "map: give either this or mapBatch";
  return ownField(fields, ["name", "run", "steps", "mode"]);
}

function ownField(fields: JobFields, own: string[]): string | undefined {
  const field = own.find((name) => name in fields);
  return field && `${field}: this follows from the job's code; leave it out`;
}

/** Names a job, its function, and the line that is `depth` calls above the caller. */
function describe(name: string, code: unknown, depth: number): string {
  const frame = new Error().stack?.split("\n")[depth + 2] ?? "";
  const place = /(?:\(|at )(?:file:\/\/)?([^(]+:\d+):\d+\)?$/.exec(frame)?.[1];
  const named = typeof code === "function" && code.name && `function ${code.name}`;
  return `${name} (${[named, place].filter(Boolean).join(", ")})`;
}
