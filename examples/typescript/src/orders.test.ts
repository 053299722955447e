import assert from "node:assert/strict";
import { test } from "node:test";

import { testRun } from "duely/testing";

import { fulfil, packed } from "./orders.js";
import { payments } from "./payments.js";

const order = { id: 42, cents: 500 };

test("a packed order is charged once and gets an invoice", async (t) => {
  const charge = t.mock.method(payments, "charge");
  const run = testRun(fulfil, order, { replay: true });
  await run.advance("1d");
  await run.signal(packed, { parcel: "P-7" });
  assert.equal(await run.result(), "invoice for charge of 500, P-7");
  assert.equal(charge.mock.callCount(), 1);
});

test("an order that is never packed is refunded", async () => {
  assert.equal(await testRun(fulfil, order).result(), "refund of the charge of 500");
});

test("a cancelled order is refunded", async () => {
  const run = testRun(fulfil, order);
  await run.settle();
  await run.cancel();
  assert.equal(run.state, "cancelled");
  assert.equal(run.steps.at(-1)?.result, "refund of the charge of 500");
});
