// Each action does what its dialog said, and no more.
import { expect } from "@playwright/test";
import type { RunState } from "../src/api/types";
import { until } from "./cluster";
import { agree, button, card, dialog, notice, row, runState, test, warnings } from "./fixtures";

test("Run now sends only what was changed, line breaks and all", async ({ page, tenant }) => {
  const params = { sql: "SELECT 1 -- first\nFROM t\n", dos: "a\r\nb", lead: "\n x ", note: "one" };
  tenant.startWorker();
  const shell = `printf %s "$DUELY_PARAMS" > "$DUELY_RESULT_FILE"`;
  await tenant.apply(JSON.stringify({ name: "query", params, run: { shell } }));
  await tenant.open("jobs/query");
  await button(page, "Run now").click();
  await expect(page.getByLabel("sql")).toHaveValue(params.sql);
  await page.getByLabel("note").fill("one\ntwo");
  await agree(page, "Run");
  await expect(runState(page)).toHaveText("succeeded");
  const run = await tenant.call("GetRun", { id: await page.locator("h1").innerText() });
  expect(run.params).toEqual({ note: "one\ntwo" });
  expect(JSON.parse(run.result)).toEqual({ ...params, note: "one\ntwo" });
});

test("Run now points at a half-typed time that was folded away", async ({ page, tenant }) => {
  await tenant.apply("{name: later, run: {handler: noop}}");
  await tenant.open("jobs/later");
  await button(page, "Run now").click();
  const fold = page.getByText("Input, key and start time");
  await fold.click();
  await page.getByLabel("Start at").focus();
  await page.keyboard.type("12");
  await fold.click();
  await dialog(page).getByRole("button", { name: "Run", exact: true }).click();
  await expect(dialog(page).getByRole("alert")).toContainText("Start at");
  await expect(page.getByLabel("Start at")).toBeVisible();
  expect((await tenant.call("ListRuns", {})).runs).toEqual([]);
});

test.describe("where clocks change", () => {
  test.use({ timezoneId: "Europe/Berlin" });

  test("Run now refuses a time that clocks skip", async ({ page, tenant }) => {
    await tenant.apply("{name: later, run: {handler: noop}}");
    await tenant.open("jobs/later");
    await button(page, "Run now").click();
    await page.getByText("Input, key and start time").click();
    await page.getByLabel("Start at").fill("2031-03-30T02:30");
    await dialog(page).getByRole("button", { name: "Run", exact: true }).click();
    await expect(dialog(page).getByRole("alert")).toContainText("no 2031-03-30 02:30");
  });
});

test("a bulk action takes the runs that it counted, and tells of the others", async ({
  page,
  tenant,
}) => {
  const submit = async (job: string, number: number) => {
    const { runs } = await tenant.call("Submit", {
      runs: Array.from({ length: number }, () => ({ job })),
    });
    return runs.map(({ id }) => id);
  };
  const fail = async (ids: string[]) => {
    for (const id of ids) await tenant.call("Mark", { id, state: "RUN_STATE_FAILED" });
    return ids;
  };
  const idsIn = async (state: RunState) =>
    (await tenant.call("ListRuns", { filter: { states: [state] } })).runs
      .map(({ id }) => id)
      .sort();
  await tenant.apply("[{name: kept, run: {handler: noop}}, {name: gone, run: {handler: noop}}]");
  const counted = await fail(await submit("kept", 5));
  await fail(await submit("gone", 2));
  await tenant.call("DeleteJob", { name: "gone" });

  await tenant.open("runs");
  await button(page, "Retry matching").click();
  await expect(dialog(page)).toContainText(/Found 5 failed runs.*2 runs left out: \w/);
  await fail(await submit("kept", 3));
  await agree(page, "Retry them");
  await expect(page.getByText("Retried 5 runs.")).toBeVisible();
  expect(await idsIn("RUN_STATE_QUEUED")).toEqual(counted.toSorted());

  await button(page, "Cancel matching").click();
  await expect(dialog(page)).toContainText("Found 5 unfinished runs");
  const later = await submit("kept", 4);
  await fail(counted.slice(0, 1));
  await agree(page, "Cancel them");
  await expect(page.getByText("Cancelled 4 of 5 runs.")).toBeVisible();
  await expect(warnings(page)).toContainText("1 run left out");
  expect(await idsIn("RUN_STATE_QUEUED")).toEqual(later.toSorted());
});

test("a bulk action covers more runs than one call takes", async ({ page, tenant }) => {
  await tenant.apply("{name: many, run: {handler: noop}}");
  const runs = Array.from({ length: 5010 }, () => ({ job: "many", delay: "86400s" }));
  for (let i = 0; i < 2; i++) await tenant.call("Submit", { runs });
  await tenant.open("runs");
  await button(page, "Cancel matching").click();
  await expect(dialog(page)).toContainText("Found 10,020 unfinished runs");
  await agree(page, "Cancel them");
  await expect(page.getByText("Cancelled 10,020 runs.")).toBeVisible();
  expect((await tenant.call("GetJob", { name: "many" })).job?.pending).toBe("0");
});

test("a filter that is not understood is named, and turns bulk actions off", async ({
  page,
  tenant,
}) => {
  for (const filter of ["state=qeued", "since=2h", "attempts=two"]) {
    await tenant.open(`runs?${filter}`);
    await expect(page.getByRole("alert")).toContainText(filter);
    await expect(button(page, "Cancel matching")).toBeDisabled();
    await expect(button(page, "Retry matching")).toBeDisabled();
  }
});

test("deleting a follow-up names the jobs that lose it", async ({ page, tenant }) => {
  await tenant.apply(`
- {name: alert, run: {handler: noop}}
- {name: invoice, run: {handler: noop}, on_failure: {job: alert}}`);
  await tenant.open("jobs/alert");
  await button(page, "Delete").click();
  await expect(dialog(page)).toContainText("no longer run after invoice");
  await agree(page, "Delete");
  await expect(warnings(page)).toContainText("invoice");
});

test("marking a running run says that it stops, and that follow-ups run", async ({
  page,
  tenant,
}) => {
  tenant.startWorker();
  await tenant.apply(`
- {name: next, run: {handler: noop}}
- {name: long, run: {shell: '${until("never")}'}, on_success: {job: next}}`);
  await tenant.open(`runs/${await tenant.submit("long")}`);
  await expect(runState(page)).toHaveText("running");
  await button(page, "Mark").click();
  await expect(dialog(page)).toContainText(/processes are killed.*follow-ups/);
  await agree(page, "Mark");
  await tenant.open("runs?job=next");
  await expect(row(page, "next")).toContainText("succeeded");
});

test("a rollback says when it drops the oldest version", async ({ page, tenant }) => {
  const apply = (n: number) => tenant.apply(`{name: busy, run: {shell: echo ${n}}}`);
  await apply(1);
  await apply(2);
  await tenant.open("jobs/busy?tab=versions");
  await card(page, "Version 1").getByRole("button").click();
  await expect(dialog(page)).toContainText("No version is lost.");

  const { max_versions } = await tenant.call("JobHistory", { name: "busy" });
  for (let n = 3; n <= max_versions; n++) await apply(n);
  await expect(dialog(page)).toContainText("Version 1, the oldest, is dropped.");
  await expect(dialog(page)).not.toContainText("No version is lost.");
  await agree(page, "Roll back");
  await expect(card(page, `Version ${max_versions + 1}`)).toBeVisible();
  await expect(card(page, "Version 1")).toBeHidden();
});

test("pausing what someone else has just paused keeps their note", async ({ page, tenant }) => {
  await tenant.apply("{name: shared, run: {handler: noop}}");
  await tenant.submit("shared");
  for (const [route, method, name] of [
    ["queues", "PauseQueue", "default"],
    ["jobs/shared", "PauseJob", "shared"],
  ] as const) {
    await tenant.open(route);
    await button(page, "Pause").click();
    await tenant.call(method, { name, note: "their reason" });
    await expect(dialog(page)).toContainText(/paused already.*their reason/);
    await agree(page, "Pause");
  }
  expect((await tenant.call("GetJob", { name: "shared" })).job?.pause_note).toBe("their reason");
  expect((await tenant.call("ListQueues", {})).queues[0]?.pause_note).toBe("their reason");
});

test("a limit that nothing uses gets a warning", async ({ page, tenant }) => {
  await tenant.open("limits");
  await button(page, "Set a limit").click();
  await page.getByLabel(/^Name\b/).fill("cust/*");
  await page.getByLabel("Tasks at once").fill("2");
  await agree(page, "Set");
  await expect(warnings(page)).toContainText("cust/*");
});

test("draining one of two workers of the same name leaves the other", async ({ page, tenant }) => {
  tenant.startWorker();
  tenant.startWorker();
  await tenant.open("workers");
  await expect(row(page, "worker-1")).toHaveCount(2);
  const [, other] = (await tenant.call("ListWorkers", {})).workers;
  await button(page, "Drain").first().click();
  await agree(page, "Drain");
  await expect(row(page, "worker-1")).toHaveCount(1);
  expect((await tenant.call("ListWorkers", {})).workers).toMatchObject([
    { id: other?.id, state: "WORKER_STATE_READY" },
  ]);
});

test("a backfill takes whole days in the job's zone, and lists what ran before", async ({
  page,
  tenant,
}) => {
  const schedule = `{cron: "0 2 1-3 12 *", timezone: Asia/Shanghai}`;
  await tenant.apply(`{name: close, schedule: ${schedule}, run: {handler: noop}}`);
  const { runs } = await tenant.call("Backfill", { name: "close", first_day: "2025-12-02" });
  await tenant.open("jobs/close");
  await expect(notice(page)).toBeVisible();
  await button(page, "Backfill").click();
  await dialog(page).getByRole("button", { name: "Whole days" }).click();
  await page.getByLabel("First day").fill("2025-12-01");
  await page.getByLabel("Last day").fill("2025-12-03");
  await expect(dialog(page).getByRole("listitem")).toHaveText([
    "Mon2025-12-01 02:00:00",
    new RegExp(`^Tue2025-12-02 02:00:00${runs[0]}`),
    "Wed2025-12-03 02:00:00",
  ]);
  await expect(dialog(page)).toContainText(/3 runs.*2025-12-01 00:00:00.*Asia\/Shanghai/);
  await agree(page, "Backfill");
  await expect(page.getByText("Created 3 runs.")).toBeVisible();
});
