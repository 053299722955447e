// Each action does what its dialog said, and no more.
import { expect } from "@playwright/test";
import type { RunState } from "../src/api/types";
import { until } from "./cluster";
import {
  agree,
  button,
  card,
  dialog,
  expectToast,
  notice,
  row,
  runState,
  signIn,
  test,
  warnings,
} from "./fixtures";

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

test("Run now says when the job changes under it, and keeps what was typed", async ({
  page,
  tenant,
}) => {
  const job = (region: string) =>
    `{name: ship, params: {region: ${region}, note: none}, run: {handler: noop}}`;
  await tenant.apply(job("south"));
  await tenant.open("jobs/ship");
  await button(page, "Run now").click();
  await page.getByLabel("note").fill("mine");
  await tenant.apply(job("north"));
  await expect(dialog(page)).toContainText(/changed this job.*version 2/);
  await expect(page.getByLabel("note")).toHaveValue("mine");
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

  test("Run now says which of two equal times it takes", async ({ page, tenant }) => {
    await tenant.apply("{name: later, run: {handler: noop}}");
    await tenant.open("jobs/later");
    await button(page, "Run now").click();
    await page.getByText("Input, key and start time").click();
    for (const [time, isTwice] of [
      ["02:00", true],
      ["01:59", false],
      ["02:59", true],
      ["03:00", false],
      ["02:30", true],
    ] as const) {
      await page.getByLabel("Start at").fill(`2031-10-26T${time}`);
      await expect(page.getByText("pass this time twice")).toBeVisible({ visible: isTwice });
    }
    await expect(dialog(page)).toContainText("2031-10-26 00:30:00 UTC");
    await agree(page, "Run");
    const [run] = (await tenant.call("ListRuns", {})).runs;
    expect(Date.parse(run!.due!)).toBe(Date.parse("2031-10-26T00:30:00Z"));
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
  await expectToast(page, "Retried 5 runs.");
  expect(await idsIn("RUN_STATE_QUEUED")).toEqual(counted.toSorted());

  await button(page, "Cancel matching").click();
  await expect(dialog(page)).toContainText("Found 5 unfinished runs");
  const later = await submit("kept", 4);
  await fail(counted.slice(0, 1));
  await agree(page, "Cancel them");
  await expectToast(page, "Cancelled 4 of 5 runs.");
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
  await expectToast(page, "Cancelled 10,020 runs.");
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

test("cancelling says that a follow-up runs, and retrying which version does", async ({
  page,
  tenant,
}) => {
  const jobs = (text: string) => `
- {name: tidy, run: {handler: noop}}
- {name: work, description: ${text}, run: {handler: noop}, on_finish: {job: tidy}}`;
  await tenant.apply(jobs("first"));
  const id = await tenant.submit("work");
  await tenant.open(`runs/${id}`);
  await button(page, "Cancel").click();
  await expect(dialog(page)).toContainText("on_finish");
  await agree(page, "Cancel the run");
  expect((await tenant.call("GetJob", { name: "tidy" })).job?.pending).toBe("1");

  await tenant.apply(jobs("second"));
  await button(page, "Retry").click();
  await expect(dialog(page)).toContainText("current version");
  await agree(page, "Retry");
  expect((await tenant.call("GetRun", { id })).version).toBe(2);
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
  await expect(page.getByRole("main")).toContainText(`A job keeps ${max_versions} versions`);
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

test("a limit that nothing uses gets a warning, which ends with the session", async ({
  page,
  tenant,
  cluster,
}) => {
  await tenant.open("limits");
  await button(page, "Set a limit").click();
  await page.getByLabel(/^Name\b/).fill("cust/*");
  await page.getByLabel("Tasks at once").fill("2");
  await agree(page, "Set");
  await expect(warnings(page)).toContainText("cust/*");

  await page.context().clearCookies();
  await signIn(page, cluster.adminToken);
  await expect(row(page, "cust/*")).toBeVisible();
  await expect(warnings(page)).toBeHidden();
});

test("a drain leaves a worker of the same name that joined meanwhile", async ({ page, tenant }) => {
  const workers = async () => (await tenant.call("ListWorkers", {})).workers;
  tenant.startWorker();
  await tenant.open("workers");
  await button(page, "Drain").click();
  const [first] = await workers();
  tenant.startWorker();
  await expect.poll(workers).toHaveLength(2);
  const second = (await workers()).find(({ id }) => id !== first?.id);
  await agree(page, "Drain");
  await expect.poll(workers).toMatchObject([{ id: second?.id, state: "WORKER_STATE_READY" }]);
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
  await expectToast(page, "Created 3 runs.");
});

test("a backfill creates only the times that it listed", async ({ page, tenant }) => {
  const job = (hours: string) =>
    `{name: close, schedule: {cron: "0 ${hours} 29 2 *"}, run: {handler: noop}}`;
  await tenant.apply(job("2"));
  await tenant.open("jobs/close");
  await button(page, "Backfill").click();
  await page.getByLabel(/^From/).fill("2024-01-01T00:00");
  await page.getByLabel(/^To/).fill("2025-01-01T00:00");
  await expect(dialog(page)).toContainText("This creates 1 run.");
  await tenant.apply(job("2,3,4"));
  await dialog(page).getByRole("button", { name: "Backfill" }).click();
  await expect(dialog(page).getByRole("alert")).toContainText("the schedule has changed");
  await expect(dialog(page)).toContainText("This creates 3 runs.");
  expect((await tenant.call("ListRuns", {})).runs).toEqual([]);
  await agree(page, "Backfill");
  await expect(row(page, "backfill")).toHaveCount(3);
});

test("a backfill of today ends where its list did", async ({ page, tenant }) => {
  const now = new Date();
  // In this zone the day began less than an hour ago, so it has few times and does not end soon.
  const offset = ((now.getUTCHours() + 12) % 24) - 12;
  const timezone = `Etc/GMT${offset < 0 ? "" : "+"}${offset}`;
  const schedule = { cron: "*/4 * * * * *", timezone };
  await tenant.apply(
    JSON.stringify({ name: "tick", paused: true, schedule, run: { handler: "noop" } }),
  );
  const today = now.toLocaleDateString("sv-SE", { timeZone: timezone });
  const times = async () =>
    (await tenant.call("Backfill", { name: "tick", first_day: today, dry_run: true })).count;
  await tenant.open("jobs/tick");
  await button(page, "Backfill").click();
  await dialog(page).getByRole("button", { name: "Whole days" }).click();
  await page.getByLabel("Last day").fill(today);
  await page.getByLabel("First day").fill(today);
  await expect(dialog(page)).toContainText(`From ${today} 00:00:00`);
  const listed = Number(
    /creates ([\d,]+) run/.exec(await dialog(page).innerText())?.[1]?.replace(",", ""),
  );
  await expect.poll(times).toBeGreaterThan(listed);
  await agree(page, "Backfill");
  expect((await tenant.call("GetJob", { name: "tick" })).job?.pending).toBe(String(listed));
});
