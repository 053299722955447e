// The console's plain functions. These need no browser and no cluster.
import { expect, test } from "@playwright/test";
import type { Attempt } from "../src/api/types";
import { indented, relative, span } from "../src/lib/format";
import { readLines, readPairs } from "../src/lib/pairs";
import { segmentsOf } from "../src/lib/segments";
import { LineFilter, append, readable, type LogBuffer } from "../src/pages/run/log-buffer";

test("spans round into the next unit", () => {
  const spans = [0, 0.123, 9.96, 999.6, 1540, 59_600, 3_599_800, 90_000_000, -170_000].map(span);
  expect(spans).toEqual([
    "0 ms",
    "0.12 ms",
    "10 ms",
    "1 s",
    "1.5 s",
    "1 min",
    "1 h",
    "1 d 1 h",
    "−2 min 50 s",
  ]);
  expect([400, -61_000, 5_400_000].map((at) => relative(at, 0))).toEqual([
    "now",
    "1 min ago",
    "in 1 h 30 min",
  ]);
});

test("JSON is indented with its strings and digits intact", () => {
  const text = '{"a": [1e400, {}], "b\\"{": "x, y: z"}';
  expect(indented(text)).toBe('{\n  "a": [\n    1e400,\n    {}\n  ],\n  "b\\"{": "x, y: z"\n}');
  expect(indented("{not, json}")).toBe("{not, json}");
});

test("segments start at the due time, and add up to the attempt", () => {
  const at = (seconds: string) => `2026-01-01T00:00:${seconds}+00:00`;
  const times = {
    due: at("01"),
    offered: at("00.5"),
    received: at("04"),
    started: at("04.000250"),
  };
  const attempt = {
    ...times,
    held: "2s",
    cpu_wait: "0.00025s",
    state: "ATTEMPT_STATE_RUNNING",
  } as Attempt;
  const { lengths, lateness } = segmentsOf(attempt, Date.parse(at("06")));
  expect(lengths).toEqual({
    held: 2000,
    trigger: 0,
    dispatch: 1000.25,
    queue: 0,
    cpu: 0,
    execution: 1999.75,
  });
  expect(lateness).toBe(3000.25);
});

test("a log keeps its end, within bounds, whatever its shape", () => {
  const empty: LogBuffer = { blocks: [], cut: false };
  const log = (text: string, task = "main") => ({ task, attempt: 1, text });
  expect(append(empty, [log("one "), log("line\n")])).toMatchObject({
    blocks: [{ text: "one line\n" }],
    cut: false,
  });

  const endless = append(empty, [log("x".repeat(1_000_000)), log("end")]);
  expect([endless.cut, endless.blocks[0]?.text.length, endless.blocks[0]?.text.slice(-4)]).toEqual([
    true,
    400_000,
    "xend",
  ]);

  const many = append(
    empty,
    Array.from({ length: 2000 }, (_, i) => log("hi\n", `map-${i}`)),
  );
  expect([many.cut, many.blocks.length, many.blocks.at(-1)?.task]).toEqual([true, 500, "map-1999"]);

  expect(readable("\x1b[31mERROR\x1b[0m a\r\nfine\r\nerror b", "Error")).toBe("ERROR a\nerror b");
});

test("a filter finds lines that arrive in pieces, or never end", () => {
  const log = (text: string, task = "a") => ({ task, attempt: 1, text });
  const filter = new LineFilter("needle");
  expect(filter.take([log("hay\none nee"), log("dle\nNeedle", "b")])).toEqual([]);
  expect(filter.take([log("dle here\nhay\n")])).toEqual([log("one needle here\n")]);
  expect(filter.rest()).toEqual([log("Needle\n", "b")]);

  expect(filter.take([log(`${"x".repeat(100_000)}needl`)])).toEqual([]);
  expect(filter.take([log("e\n")])).toEqual([log("needle\n")]);

  const tasks = Array.from({ length: 2000 }, (_, i) => log("needle", `map-${i}`));
  expect([filter.take(tasks).length, filter.rest().length]).toEqual([1501, 500]);
});

test("typed pairs keep their commas and equals signs, and a doubtful one is refused", () => {
  expect(readPairs(" team=a,b, query=x=1")).toEqual({ team: "a,b", query: "x=1" });
  expect(readPairs(" ")).toEqual({});
  expect(readLines("a=1, b=2\r\n\nc=")).toEqual({ a: "1, b=2", c: "" });
  for (const text of ["team", "=a", "a=1,a=2"]) expect(readPairs(text), text).toBeUndefined();
});
