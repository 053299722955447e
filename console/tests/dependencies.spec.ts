import { expect, type Page } from "@playwright/test";
import { agree, button, card, dialog, expectToast, notice, runState, test } from "./fixtures";

// The schedules have ended, so that only the test's own runs exist.
const JOBS = `
defaults: {run: {handler: noop}}
jobs:
  - name: extract
    schedule: {cron: "0 1 * * *", end: "2025-12-31T00:00:00Z"}
  - name: report
    schedule: {cron: "0 2 * * *", end: "2025-12-31T00:00:00Z"}
    needs: [{job: extract, same: day}]
    needs_timeout: 6h
  - name: publish
    trigger: {job: report}
`;

const box = (page: Page, job: string) =>
  page.locator(".graph").getByRole("button", { name: new RegExp(`^${job}`) });

test("the graph shows a day, and reruns it after showing the plan", async ({ page, tenant }) => {
  tenant.startWorker();
  await tenant.apply(JOBS);
  const backfill = { name: "report", first_day: "2025-12-01" };
  const [waiting] = (await tenant.call("Backfill", backfill)).runs;
  await tenant.open("dependencies");
  await expect(page.locator(".graph path")).toHaveCount(2);
  await page.getByLabel("Day", { exact: true }).fill("2025-12-01");
  await box(page, "extract").click();
  await expect(card(page, "extract")).toContainText(/2025-12-01 in UTC.*report \(same day\)/);

  await button(page, "Rerun this day").click();
  await expect(dialog(page)).toContainText("This creates 2 runs of 2 jobs");
  await expect(card(page, "Plan").locator("tbody tr")).toHaveText([
    /^extract/,
    new RegExp(`^report.*2025.*it replaces ${String(waiting)}.*extract$`),
    /^publish.*each success of report starts it/,
  ]);
  expect((await tenant.call("ListRuns", {})).runs.map(({ id }) => id)).toEqual([waiting]);
  await agree(page, "Rerun");
  await expectToast(page, "Created 2 runs of 2 jobs");
  const states = ["succeeded", "succeeded", "succeeded, 2 runs"];
  await expect(page.locator(".graph small")).toHaveText(states);

  await button(page, "Later").click();
  await expect(page.locator(".graph small")).toHaveText(["no run", "no run", "no run"]);
  await button(page, "Earlier").click();
  const upstream = await card(page, "extract").getByRole("link", { name: /^r-/ }).innerText();
  await box(page, "report").click();
  const rerun = card(page, "report").getByRole("row").filter({ hasText: "succeeded" });
  await rerun.getByRole("link", { name: /^r-/ }).click();
  await expect(card(page, "Upstream runs").getByRole("link", { name: /^r-/ })).toHaveText(upstream);

  await tenant.open("dependencies?day=2025-12-01&chosen=report");
  await tenant.become("ROLE_VIEWER");
  await expect(button(page, "Rerun this day")).toBeDisabled();
});

test("a run says which job it needs, and that it is late", async ({ page, tenant }) => {
  await tenant.apply(`
- {name: extract, run: {handler: noop}}
- {name: report, run: {handler: noop}, needs: [{job: extract}], deadline: 1s}
`);
  await tenant.open(`runs/${await tenant.submit("report")}`);
  await expect(runState(page)).toHaveText("queued");
  await expect(notice(page)).toContainText("a run of job extract");
  await expect(page.locator(".page-title").getByText("late", { exact: true })).toBeVisible();

  await tenant.open("jobs/report");
  await expect(card(page, "Needs").locator("tbody tr")).toHaveText(["extractday"]);
  await tenant.open("jobs/extract");
  await button(page, "Delete").click();
  await expect(dialog(page)).toContainText("will not run without it: report");
  await expect(dialog(page)).not.toContainText("follow-up");
});

test("a step that its condition skips is shown as skipped, and not as an error", async ({
  page,
  tenant,
}) => {
  await tenant.apply(`
name: order
params: {gift: "no"}
steps:
  - {name: wrap, if: 'params.gift == "yes"', sleep: 0s}
  - {name: send, after: wrap, when: always, sleep: 0s}
`);
  await tenant.open(`runs/${await tenant.submit("order")}`);
  await expect(runState(page)).toHaveText("succeeded");
  await expect(page.locator(".graph .faded")).toHaveText("wrapskipped");
  const skipped = card(page, "Steps").getByRole("row").filter({ hasText: "wrap" });
  await expect(skipped).toContainText(/skipped.*is false/);
  await expect(skipped.locator("[data-tone=bad]")).toHaveCount(0);
});
