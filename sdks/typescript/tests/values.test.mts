import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { inspect } from "node:util";

import { type JobFields, LosslessNumber, type PipelineStep, type Schedule } from "duely";
import type { Need, Trigger } from "duely";

import { Mask } from "../dist/attempt/mask.js";
import { toFileFields } from "../dist/fields.js";
import { decode, encode } from "../dist/json.js";
import { shorten } from "../dist/text.js";
import { ROOT } from "./support.mjs";

test("a number keeps its digits, and is a plain number whenever that holds it", () => {
  const exact = ["0.1234567890123456789", "1234567890.1000000000", "1e400", "1e-400"];
  for (const text of exact) assert.deepEqual(decode(text), new LosslessNumber(text));
  for (const id of [2n ** 53n + 1n, -(2n ** 63n)]) assert.equal(decode(String(id)), id);
  for (const number of [2 ** 53 - 1, 0.1 + 0.2, 1e300, 5e-324, -1e-5 / 3]) {
    assert.equal(decode(encode("it", number)), number);
    assert.equal(decode(number.toExponential()), number);
  }
  const text = '{"id":9223372036854775807,"sum":[12345678901234567890.10],"n":1.5}';
  assert.equal(encode("it", decode(text)), text);
});

test("what JSON would lose is refused", () => {
  const circle: unknown[] = [];
  circle.push(circle);
  const cases = [
    [{ rate: NaN }, "rate is NaN"],
    [{ seen: new Set([1]) }, "seen is a Set"],
    [{ later: Promise.resolve() }, "later is a Promise"],
    [new Date(NaN), "it is an invalid Date"],
    [() => {}, "it is a function"],
    [circle, "it contains itself, or is nested too deeply"],
  ] as const;
  for (const [value, cause] of cases) {
    const message = `the result cannot be written as JSON: ${cause}`;
    assert.throws(() => encode("the result", value), { name: "ValidationError", message });
  }
});

test("a secret is masked in each of its forms, and JSON stays valid", () => {
  const secret = 'it\'s "a" secret/1\nsecond line';
  const mask = new Mask([secret, ""]);
  const forms = [secret, JSON.stringify(secret), encodeURIComponent(secret), inspect({ secret })];
  for (const form of forms) assert.doesNotMatch(mask.text(form), /secret\W+1|second/);
  assert.equal(mask.text("the second line alone"), "the *** alone");
  const masked = mask.json(JSON.stringify({ a: `<${secret}>`, b: ["\\", 1] }));
  assert.deepEqual(JSON.parse(masked), { a: "<***>", b: ["\\", 1] });
});

test("a text is cut between characters", () => {
  assert.equal(shorten("日本語日本語", 11), "日本…");
  assert.equal(shorten("x".repeat(12), 11), "xxxxxxxx…");
  assert.equal(shorten("x".repeat(11), 11), "x".repeat(11));
});

test("fields are written as in a job file, but for the user's own keys", () => {
  const fields: JobFields = {
    stallTimeout: 1500,
    retry: { maxBackoff: "1h", attempts: 2 },
    params: { dayOfWeek: 1, timeout: 5 },
    onFailure: { job: { name: "alert" } },
    steps: [{ name: "a", sleep: 0.5, approval: { notSubmitter: true } }],
  };
  assert.deepEqual(toFileFields(fields), {
    stall_timeout: "1500ms",
    retry: { max_backoff: "1h", attempts: 2 },
    params: { dayOfWeek: 1, timeout: 5 },
    on_failure: { job: "alert" },
    steps: [{ name: "a", sleep: "0.5ms", approval: { not_submitter: true } }],
  });
});

test("a trigger's durations and a need's jobs are written as in a job file", () => {
  const fields: JobFields = {
    trigger: { job: { name: "load" }, params: { maxAge: "1" }, debounce: { quiet: 5, max: 50 } },
    needs: ["a", { name: "b" }, { job: { name: "c" }, same: "hour" }],
    deadline: 1000,
    onLate: [{ job: { name: "page" } }],
  };
  assert.deepEqual(toFileFields(fields), {
    trigger: { job: "load", params: { maxAge: "1" }, debounce: { quiet: "5ms", max: "50ms" } },
    needs: ["a", "b", { job: "c", same: "hour" }],
    deadline: "1000ms",
    on_late: [{ job: "page" }],
  });
});

test("the types have every field of a job file", () => {
  type Definitions = Record<string, { properties: object }>;
  const schema = readFileSync(`${ROOT}/docs/job.schema.json`, "utf8");
  const { definitions } = JSON.parse(schema) as { definitions: Definitions };
  function check<T>(definition: string) {
    // The compiler checks that the list has every key of the type.
    return <const Keys extends keyof T>(...keys: keyof T extends Keys ? Keys[] : never) => {
      const written = toFileFields(Object.fromEntries(keys.map((key) => [key, ""]))) as object;
      const known = Object.keys(definitions[definition]!.properties);
      assert.deepEqual(Object.keys(written).sort(), known.sort());
    };
  }
  const task = ["name", "run", "queue", "mode", "shards", "map", "placement", "timeout"] as const;
  const limits = ["stallTimeout", "retry", "lock", "limit"] as const;
  check<PipelineStep>("step")(
    ...task,
    ...limits,
    "after",
    "sleep",
    "waitFor",
    "approval",
    "if",
    "when",
  );
  check<Need>("need")("job", "same");
  check<Trigger>("trigger")(
    "event",
    "job",
    "webhook",
    "kafka",
    "if",
    "params",
    "debounce",
    "batch",
  );
  check<Schedule>("schedule")(
    ...(["cron", "quartz", "spring", "every", "afterLast", "at", "timezone"] as const),
    ...(["start", "end", "jitter", "calendar", "params"] as const),
  );
  check<JobFields & { name: string }>("job")(
    ...task,
    ...limits,
    ...(["description", "paused", "schedule", "steps", "params", "requiredParams"] as const),
    ...(["secrets", "lane", "expires", "overlap", "misfire", "misfireAfter"] as const),
    ...(["lockTimeout", "concurrency", "perWorker", "rate", "priority", "stateful"] as const),
    ...(["onSuccess", "onFailure", "onFinish", "lostAfter", "memory"] as const),
    ...(["schedules", "trigger", "needs", "needsTimeout", "deadline", "onLate", "fair"] as const),
    ...(["labels", "pauseAfterFailures", "renamedFrom"] as const),
  );
});
