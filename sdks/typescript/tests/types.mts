/** The compiler checks this file, and nothing runs it. */

import { App, Client, type Job, jobRef, LosslessNumber, signalRef } from "duely";
import { testRun } from "duely/testing";
import * as v from "valibot";
import { z } from "zod";

type Same<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<Actual>(value: Actual): {
  is<Expected>(...proof: Same<Actual, Expected> extends true ? [] : [never]): void;
};

const app = new App("types");
const client = new Client();
const Order = z.object({ id: z.number(), note: z.string().default("") });

const charge = app.job("charge", { input: Order, retry: { attempts: 3 } }, async (ctx, order) => {
  typeOf(order).is<{ id: number; note: string }>();
  return { receipt: await ctx.step("pay", () => "r"), at: new Date() };
});
const settle = app.job("settle", () => 1);
const annotated = app.job("annotated", (ctx, text: string) => text.length);
const sharded = app.job("sharded", { mode: "sharded", shards: 2 }, (ctx) => ctx.shard);
const dated = app.job(
  "dated",
  { input: v.pipe(v.string(), v.transform(Number)), output: z.coerce.date() },
  (ctx, time) => new Date(time),
);
const packed = signalRef("packed", z.object({ parcel: z.string() }));

// From a handler to a client, as the result is after JSON.
type Receipt = { receipt: string; at: string };
typeOf(await client.call(charge, { id: 1 })).is<Receipt>();
typeOf(await client.result(await client.submit(charge, { id: 1 }))).is<Receipt>();
typeOf(await client.call(settle)).is<number>();
typeOf(await client.call(annotated, "text")).is<number>();
typeOf(await client.call(sharded)).is<number[]>();
typeOf(await client.call(dated, "1")).is<Date>();
typeOf(await client.call("by-name", { any: "thing" })).is<unknown>();
typeOf(await client.result("r-1")).is<unknown>();
typeOf(await client.call(jobRef<typeof charge>("charge"), { id: 1 })).is<Receipt>();
typeOf(await client.call(jobRef<Job<string, boolean>>("other"), "")).is<boolean>();
typeOf(
  await client.call(jobRef("java", { input: Order, output: z.string() }), { id: 1 }),
).is<string>();
typeOf(await testRun(charge, { id: 1 }).result()).is<Receipt>();
const [first] = await client.submitAll([{ job: charge, input: { id: 1 } }]);
typeOf(await client.result(first!)).is<Receipt>();

// @ts-expect-error The input is of another type.
await client.call(charge, { id: "1" });
// @ts-expect-error The job needs an input.
await client.submit(charge);
// @ts-expect-error A client gives the schema's input, and not its output.
await client.call(dated, 1);
// @ts-expect-error The input is of another type.
await client.submitAll([{ job: annotated, input: 1 }]);
// @ts-expect-error The signal's data is of another type.
await client.signal("r-1", packed, { parcel: 7 });
// @ts-expect-error There is no such field.
app.job("typo", { timout: "1s" }, () => {});
// @ts-expect-error A duration needs a unit.
app.job("unit", { timeout: "10" }, () => {});
// @ts-expect-error The handler takes another type than the schema gives.
app.job("mismatch", { input: z.string() }, (ctx, input: number) => input);
// @ts-expect-error The handler gives another type than the schema takes.
app.job("wrong-output", { output: z.string() }, () => 1);

app.job("parent", { timeout: "1h30m" }, async (ctx) => {
  typeOf(await ctx.call("one", charge, { id: 1 })).is<Receipt>();
  typeOf(await ctx.callMany("many", annotated, ["a"])).is<number[]>();
  const child = await ctx.start("started", settle);
  typeOf(await child.result()).is<number>();
  // @ts-expect-error The input is of another type.
  await ctx.call("wrong", charge, "order");

  const exact = await ctx.step("exact", () => ({ id: 1n, sum: new LosslessNumber("1") }));
  typeOf(exact).is<{ id: bigint | number; sum: LosslessNumber | bigint | number }>();
  typeOf(await ctx.step("dates", () => Promise.resolve([new Date()]))).is<string[]>();
  typeOf(await ctx.step("id", () => 1n, { output: z.coerce.bigint() })).is<bigint>();
  typeOf(await ctx.waitFor(packed)).is<{ parcel: string }>();
  typeOf(await ctx.waitFor("untyped")).is<unknown>();
  typeOf(await ctx.all([() => ctx.step("a", () => 1), () => child.runId])).is<[number, string]>();

  const won = await ctx.first("race", { signals: [packed, "lost"], children: [child] });
  typeOf(won.kind).is<"signal" | "child">();
  if (won.kind === "child") typeOf(won.value).is<number>();
  else if (won.name === "packed") typeOf(won.value).is<{ parcel: string }>();
});

const lengths = app.mapJob(
  "lengths",
  { input: z.array(z.string()) },
  {
    *split(ctx, words) {
      for (const word of words) yield { word };
    },
    map: (ctx, { word }) => word.length,
    async reduce(ctx, outcomes) {
      const found = [];
      for await (const outcome of outcomes) if (outcome.succeeded) found.push(outcome.result);
      return found;
    },
  },
);
const counted = app.mapJob("counted", {}, { split: () => [1], mapBatch: (ctx, items) => items });
typeOf(await client.call(lengths, ["a"])).is<number[]>();
typeOf(await client.call(counted)).is<{ items: number; failed: number }>();
