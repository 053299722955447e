import { expect } from "@playwright/test";
import { agree, button, dialog, expectToast, row, test, warnings } from "./fixtures";

test("a job that has paused itself says why, and keeps its runs through a rename", async ({
  page,
  tenant,
}) => {
  tenant.startWorker();
  await tenant.apply(`jobs:
  - {name: export, run: {shell: exit 3}, pause_after_failures: 1}
  - {name: gather, run: {shell: date}, on_success: {job: export}}`);
  const run = await tenant.submit("export");
  await tenant.open("jobs/export");
  await expect(page.locator(".page-title")).toContainText("self-paused");
  await expect(page.getByRole("main")).toContainText(`has paused itself (run ${run} failed`);

  await button(page, "Rename").click();
  await expect(dialog(page)).toContainText("will follow: gather");
  await page.getByLabel("New name").fill("gather");
  await dialog(page).getByRole("button", { name: "Rename" }).click();
  await expect(dialog(page).getByRole("alert")).toContainText("exists already");
  await page.getByLabel("New name").fill("deliver");
  await agree(page, "Rename");
  await expectToast(page, "Renamed export to deliver.");
  await expect(page.locator(".page-title")).toContainText("deliver");
  await expect(row(page, run)).toContainText("failed");
  await expect(warnings(page)).toContainText("do not follow");
});
