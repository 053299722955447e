/** The rules for an event loop that is blocked, on a clock of the test's own. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { Ending, ServerMessage } from "../dist/generated/duely/worker/v1/worker.js";
import type { DeepPartial, Start } from "../dist/generated/duely/worker/v1/worker.js";
import { Ledger } from "../dist/stream/ledger.js";
import { SlotTable } from "../dist/stream/slots.js";

function worker() {
  const slots = new SlotTable(SlotTable.allocate(1));
  const now = { monotonic: 1000, epoch: 0 };
  const seen = { claims: [] as bigint[], endings: [] as Ending[], starved: "", kills: 0 };
  const effects = { tell() {}, unstoppable: () => seen.kills++ };
  const ledger = new Ledger({ slots: 1, fastSlots: 0, killGrace: 3000 }, slots, effects);
  const receive = (kind: DeepPartial<ServerMessage>["kind"]) =>
    ledger.receive(ServerMessage.create({ kind }), now);

  function pass(milliseconds: number, { acks = true } = {}) {
    for (const end = now.monotonic + milliseconds; now.monotonic < end; now.monotonic += 20) {
      ledger.tick(now);
      for (const { kind } of ledger.take(now)) {
        if (kind?.$case === "claim") seen.claims.push(kind.value.id);
        if (kind?.$case === "report" && kind.value.kind?.$case === "outcome") {
          seen.endings.push(kind.value.kind.value.ending);
        }
        if (kind?.$case !== "heartbeat") continue;
        seen.starved = kind.value.starved;
        if (acks) receive({ $case: "ack", value: { heartbeat: kind.value.id, locks: true } });
      }
    }
  }

  function offer(fields: DeepPartial<Start> = {}) {
    const claim = seen.claims.at(-1)!;
    const limits = { maxSilenceUs: 5_000_000, maxLockSilenceUs: 2_000_000 };
    receive({ $case: "start", value: { claim, ...limits, ...fields } });
    return slots.slot(0, claim);
  }

  function begin(fields: DeepPartial<Start> = {}) {
    const slot = offer(fields);
    assert.ok(slot.take() && slot.begin(now.monotonic));
    return slot;
  }

  ledger.welcome(now);
  pass(20);
  return { ledger, now, seen, pass, offer, begin };
}

test("a task that the event loop does not take up is handed back, and no more are claimed", () => {
  const { ledger, seen, pass, offer } = worker();
  const slot = offer();
  pass(1900);
  assert.deepEqual(seen.endings, []);
  pass(5000);
  assert.deepEqual(seen.endings, [Ending.HANDED_BACK]);
  assert.deepEqual([seen.claims.length, seen.starved], [1, "its event loop is blocked"]);
  assert.equal(slot.take(), false);
  ledger.setBlocked(false);
  pass(20);
  assert.deepEqual([seen.claims.length, seen.starved], [2, ""]);
});

test("a handler does not begin past its deadline, even before the other thread has looked", () => {
  const { now, offer } = worker();
  const slot = offer({ lock: "k" });
  assert.ok(slot.take());
  assert.equal(slot.begin(now.monotonic + 2000), false);
});

test("a blocked handler that has timed out keeps its lock until it has been told", () => {
  const { seen, pass, begin } = worker();
  const slot = begin({ lock: "k", timeoutUs: 1_000_000 });
  pass(60_000);
  assert.deepEqual([seen.endings, seen.kills], [[], 0]);
  assert.equal(slot.hear(), Ending.TIMED_OUT);
  pass(40);
  assert.deepEqual(seen.endings, [Ending.TIMED_OUT]);
});

test("a lock in doubt needs a kill within half a second, only if its handler cannot be told", () => {
  for (const [lock, hears, kills] of [
    ["k", false, 1],
    ["k", true, 0],
    ["", false, 0],
  ] as const) {
    const { seen, pass, begin } = worker();
    const slot = begin({ lock, maxSilenceUs: 2_000_000 });
    pass(2100, { acks: false });
    assert.equal(seen.kills, 0);
    if (hears) assert.equal(slot.hear(), Ending.LOST);
    pass(300, { acks: false });
    assert.equal(seen.kills, kills);
    pass(3000, { acks: false });
    assert.deepEqual([seen.endings, seen.kills], [[Ending.LOST], kills]);
  }
});

test("a handler that was left running does not disturb the next attempt in its slot", () => {
  const { seen, pass, begin } = worker();
  const old = begin({ timeoutUs: 1_000_000 });
  pass(7000);
  assert.deepEqual(seen.endings, [Ending.TIMED_OUT]);
  const next = begin();
  assert.notEqual(old.hear(), undefined);
  assert.equal(next.hear(), undefined);
});
