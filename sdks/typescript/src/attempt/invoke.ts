/** Calling a user's function for one attempt, from its input to its outcome. */

import type { StandardSchemaV1 } from "@standard-schema/spec";

import { CancelledError, Failure, PermanentFailure } from "../errors.js";
import { Ending, Phase } from "../generated/duely/worker/v1/worker.js";
import { decode, decodeInput, validate } from "../json.js";
import { type Attempt, scopes } from "./attempt.js";
import { Context } from "./context.js";
import { readOutcomes, sendItems } from "./fanout.js";

type Code = (ctx: Context, input: unknown) => unknown;

/** The functions that go by one handler's name. */
export interface Definition {
  input?: StandardSchemaV1 | undefined;
  main?: Code;
  split?: Code;
  map?: Code;
  mapBatch?: Code;
  reduce?: Code;
}

/** Never rejects: the attempt's host gets the outcome. */
export async function invoke(attempt: Attempt, definition: Definition | undefined): Promise<void> {
  const { start, host } = attempt;
  try {
    if (!definition) throw new Failure(`this worker has no handler for the job ${start.job}`);
    attempt.loadSecrets();
    const items = start.phase === Phase.MAP ? await host.readItems() : [];
    const input = start.inputReference ? await host.readValue(start.inputReference) : start.input;
    if (!host.begin()) return attempt.end({ ending: Ending.HANDED_BACK });

    const context = new Context(attempt);
    const value = await scopes.run({ context, attempt }, () =>
      runPhase(attempt, context, definition, input, items),
    );
    attempt.isOver = true;
    const result = attempt.encode("the result", value, host.limits.body, { masked: true });
    const { state } = attempt;
    if (attempt.isLarge(result) && !attempt.isStopped) {
      const resultReference = await host.writeValue(result);
      attempt.end({ ending: Ending.SUCCEEDED, resultReference, state });
    } else attempt.end({ ending: Ending.SUCCEEDED, result, state });
  } catch (error) {
    if (error instanceof CancelledError && start.cancelled) {
      attempt.end({ ending: Ending.CANCELLED }, error);
    } else attempt.end({ ending: Ending.FAILED, ...attempt.failure(error) }, error);
  }
}

function runPhase(
  attempt: Attempt,
  context: Context,
  definition: Definition,
  input: string,
  items: string[],
): unknown {
  const code = (name: "main" | "split" | "map" | "reduce") => {
    const found = definition[name];
    if (found) return found;
    const lacks = name === "main" ? "is a map's" : `has no ${name}`;
    throw new PermanentFailure(`the job's mode does not suit its handler, which ${lacks}`);
  };
  const withInput = (run: Code) => {
    const value = decodeInput(input);
    if (!definition.input) return run(context, value);
    const checked = validate("the input", definition.input, value, PermanentFailure);
    return checked.then((value) => run(context, value));
  };
  switch (attempt.start.phase) {
    case Phase.SPLIT:
      return sendItems(attempt, withInput(code("split")));
    case Phase.MAP:
      return runMap(attempt, context, definition.mapBatch ?? eachItem(attempt, code("map")), items);
    case Phase.REDUCE:
      return code("reduce")(context, readOutcomes(attempt));
    default:
      return withInput(code("main"));
  }
}

function eachItem(attempt: Attempt, map: Code): Code {
  return async (context, items) => {
    const results = [];
    for (const item of items as unknown[]) {
      attempt.throwIfStopped();
      results.push(await map(context, item));
    }
    return results;
  };
}

async function runMap(attempt: Attempt, context: Context, map: Code, items: string[]) {
  const results = await map(context, items.map(decode));
  if (results === undefined) return undefined;
  if (!Array.isArray(results) || results.length !== items.length) {
    throw new Failure(`mapBatch must give an array of ${items.length} results, one for each item`);
  }
  return (attempt.start.items?.batched ? results : results[0]) as unknown;
}
