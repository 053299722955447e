import { expect } from "@playwright/test";
import { agree, button, card, dialog, expectToast, notice, row, runState, test } from "./fixtures";

test("runs are tagged, found by tag, parameter and key, and cancelled by tag", async ({
  page,
  tenant,
}) => {
  await tenant.apply("{name: mail, run: {handler: noop}}");
  const other = await tenant.submit("mail", { tags: { wave: "2" }, params: { to: "ann" } });
  const keyed = await tenant.submit("mail", { tags: { wave: "1" }, key: "welcome" });
  await tenant.open("jobs/mail");
  await button(page, "Run now").click();
  await page.getByText("Tags and priority").click();
  await dialog(page).getByLabel(/^Tags/).fill("wave");
  await dialog(page).getByRole("button", { name: "Run", exact: true }).click();
  await expect(dialog(page).getByRole("alert")).toContainText("Tags: write one name=value");
  await dialog(page).getByLabel(/^Tags/).fill("wave=1\nteam=shop");
  await dialog(page).getByLabel("Priority").fill("-3");
  await agree(page, "Run");
  await expect(card(page, "Parameters and input")).toContainText("Priority-3");

  await page.getByRole("link", { name: "wave=1" }).click();
  const ids = page.getByRole("main").locator("tbody td:first-child");
  const tag = page.getByLabel("Tag: name=value");
  await expect(tag).toHaveValue("wave=1");
  await expect(ids).toHaveCount(2);
  await page.getByLabel("An idempotency key").fill("welcome");
  await expect(ids).toHaveText([keyed]);
  await page.getByLabel("Parameter: name=value").fill("to=ann");
  await button(page, "Clear the filters").click();
  await page.getByLabel("Parameter: name=value").fill("to=ann");
  await expect(ids).toHaveText([other]);
  await page.getByLabel("Parameter: name=value").fill("");

  await tag.fill("wave");
  await expect(page.getByRole("alert")).toContainText("not applied: tag=wave");
  await expect(button(page, "Cancel matching")).toBeDisabled();
  await tag.fill("wave=1");
  await button(page, "Cancel matching").click();
  await expect(dialog(page)).toContainText("2 unfinished runs of any job, tagged wave=1");
  await agree(page, "Cancel them");
  await expectToast(page, "Cancelled 2 runs");
  await tenant.open(`runs/${other}`);
  await expect(runState(page)).toHaveText("queued");
});

test("one key is paused and let go again, while the others run", async ({ page, tenant }) => {
  tenant.startWorker();
  await tenant.apply(`
name: export
run: {handler: noop}
required_params: [customer]
concurrency: {limit: 2, key: "{customer}"}
`);
  const stateOf = async (id: string) => (await tenant.call("GetRun", { id })).state;
  await tenant.open("jobs/export?tab=keys");
  await expect(card(page, "Details")).toContainText("2 for each {customer}");
  await button(page, "Limit a key").click();
  await dialog(page).getByLabel(/^Key/).fill("acme");
  await page.getByLabel("Tasks at once").fill("0");
  await agree(page, "Set");

  const held = await tenant.submit("export", { params: { customer: "acme" } });
  const free = await tenant.submit("export", { params: { customer: "zenith" } });
  await expect.poll(() => stateOf(free)).toBe("RUN_STATE_SUCCEEDED");
  await expect(row(page, "acme").getByRole("cell")).toHaveText([
    "acme",
    "paused",
    "0",
    "1",
    "Change",
  ]);

  await expect(notice(page)).toContainText("Key acme's concurrency limit is 0, which pauses it");
  await button(page, "Change").click();
  await page.getByLabel("Tasks at once").fill("");
  await agree(page, "Set");
  await expect.poll(() => stateOf(held)).toBe("RUN_STATE_SUCCEEDED");
  await expect(card(page, "Keys")).toContainText("No key has a task");
  await tenant.become("ROLE_VIEWER");
  await expect(button(page, "Limit a key")).toBeDisabled();
});
