import { expect } from "@playwright/test";
import { agree, button, card, dialog, expectToast, notice, row, test } from "./fixtures";

const JOBS = `
- {name: settle, labels: {team: pay}, schedule: {every: 25m}, run: {handler: noop}}
- {name: refund, labels: {team: pay}, run: {handler: noop}}
- {name: crawl, labels: {team: web}, schedule: {every: 2h}, run: {handler: noop}}
`;

test("what will fire is drawn and listed, and maintenance shows on every page", async ({
  page,
  tenant,
}) => {
  await tenant.apply(JOBS);
  const later = await tenant.submit("refund", { delay: "1800s" });
  await tenant.open("upcoming");
  const jobs = card(page, "Soonest first").locator("tbody td:first-child");
  await expect(jobs).toHaveText(["settle", "refund", "settle"]);
  await expect(row(page, "refund")).toContainText(later);
  await expect(page.getByRole("img", { name: "When settle fires" }).locator("i")).toHaveCount(2);
  await button(page, "6 h").click();
  await page.getByLabel("Label: key=value").fill("team=web");
  await expect(jobs).toHaveText(["crawl", "crawl", "crawl"]);

  await tenant.open("");
  await button(page, "Start maintenance").click();
  await dialog(page).getByLabel("Note").fill("new <disks>");
  await agree(page, "Start maintenance");
  await tenant.open(`runs/${await tenant.submit("refund")}`);
  await expect(card(page, "Maintenance")).toContainText("In maintenance: new <disks>");
  await expect(notice(page)).toContainText("so nothing starts");
  await button(page, "End maintenance").click();
  await agree(page, "End maintenance");
  await expect(card(page, "Maintenance")).toBeHidden();
});

test("labels group the counts, and choose the jobs and runs to change", async ({
  page,
  tenant,
}) => {
  await tenant.apply(JOBS);
  for (const job of ["refund", "settle", "crawl"]) await tenant.submit(job);
  await tenant.open("");
  const pay = card(page, "By label").getByRole("row").filter({ hasText: "pay" });
  await expect(pay.getByRole("cell")).toHaveText(["pay", "2", "0", "0", "0", "2", "0"]);
  await pay.getByRole("link").click();
  await expect(page.locator("tbody .named")).toHaveText(["refund", "settle"]);
  await button(page, "Pause matching").click();
  await expect(dialog(page)).toContainText("Found 2 jobs labelled team=pay.");
  await dialog(page).getByLabel("Note").fill("audit");
  await agree(page, "Pause them");
  await expect(row(page, "settle").getByTitle("audit")).toHaveText("paused");

  await tenant.open("runs?label=team%3Dpay");
  await button(page, "Mark matching").click();
  await expect(dialog(page)).toContainText("Found 0 failed runs");
  await dialog(page).getByRole("button", { name: "Failed" }).click();
  await expect(dialog(page)).toContainText("Found 2 unfinished runs of any job labelled team=pay.");
  await agree(page, "Mark them");
  await expectToast(page, "Marked 2 runs.");
  await expect(page.locator("tbody .state")).toHaveText(["failed", "failed"]);
});
