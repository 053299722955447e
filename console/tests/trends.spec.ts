import { expect } from "@playwright/test";
import { card, row, runState, test } from "./fixtures";

test("trends are drawn for the namespace, a job and a worker", async ({ page, tenant }) => {
  await tenant.open("trends");
  await expect(page.getByText("Nothing ran in the last 24 h")).toBeVisible();
  tenant.startWorker();
  await tenant.apply(`jobs:
  - {name: nap, run: {shell: sleep 0.2}}
  - {name: broken, run: {shell: exit 3}}`);
  for (const [job, state] of Object.entries({ nap: "succeeded", broken: "failed" })) {
    await tenant.open(`runs/${await tenant.submit(job)}`);
    await expect(runState(page)).toHaveText(state);
  }
  await expect(card(page, "Timeline")).toContainText("(cpu)");

  await tenant.open("trends?window=30d");
  await page.reload();
  await expect(page.getByText("The window is cut to the history's retention.")).toBeVisible();
  await expect(card(page, "Outcomes")).toContainText(/succeeded 1.*failed 1/);
  await expect(card(page, "Load").locator("canvas")).toBeVisible();
  await row(page, "nap").getByRole("link").click();
  await expect(card(page, "Outcomes")).toContainText(/succeeded 1.*failed 0/);

  await tenant.open("jobs/broken?tab=trends");
  await expect(card(page, "Outcomes")).toContainText(/succeeded 0.*failed 1/);
  await expect(card(page, "Busy slots").locator("canvas")).toBeVisible();

  await tenant.open("workers");
  await page.getByRole("link", { name: "worker-1" }).click();
  await expect(page.getByRole("heading", { name: "worker-1" })).toBeVisible();
  await expect(card(page, "Load")).toContainText(/in use <?[\d.]*[1-9][\d.]*%/);
});
