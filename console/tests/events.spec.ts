import { expect } from "@playwright/test";
import { agree, button, card, dialog, notice, row, runState, test } from "./fixtures";

const JOBS = `
- name: ship
  run: {handler: noop}
  trigger: {event: paid, if: event.total > 0}
- name: inspect
  run: {handler: noop}
  trigger: {event: paid, if: event.total > 1000}
`;

test("an event is emitted, and says what it started or why nothing", async ({ page, tenant }) => {
  const markup = "<b class=planted>bold</b>";
  await tenant.apply(JOBS);
  await tenant.open("events");
  await expect(page.getByText("No events yet")).toBeVisible();
  await button(page, "Emit an event").click();
  await page.getByLabel("Name", { exact: true }).fill("paid");
  await page.getByLabel("Data").fill("{total: 5}");
  await dialog(page).getByRole("button", { name: "Emit", exact: true }).click();
  await expect(dialog(page).getByRole("alert")).toContainText("JSON");
  await page.getByLabel("Data").fill(JSON.stringify({ total: 5, note: markup }));
  await agree(page, "Emit");

  await expect(row(page, "inspect")).toContainText(/filtered.*is false/);
  await expect(card(page, "Data")).toContainText(markup);
  await expect(page.locator(".planted")).toHaveCount(0);
  const id = await page.getByRole("heading", { level: 1 }).innerText();
  await row(page, "started").getByRole("link", { name: /^r-/ }).click();
  await expect(runState(page)).toHaveText("queued");
  await page.getByRole("link", { name: id, exact: true }).click();
  await expect(card(page, "Outcomes")).toContainText("ship");

  await tenant.call("Emit", { event: { name: "paid", data: "{}" } });
  await tenant.call("Emit", { event: { name: "unheard" } });
  await tenant.open("events");
  const rows = page.getByRole("main").locator("tbody tr");
  await expect(rows).toHaveText([/unheard.*no job has it/, /error.*total/, /started/]);
  await page.getByLabel("Outcome").selectOption("Errors and refusals");
  await expect(rows).toHaveText([/error.*total/]);
  await page.getByLabel("Outcome").selectOption("Any outcome");
  await page.getByLabel("A job that it triggers").fill("inspect");
  await expect(rows).toHaveText([/error/, /filtered/]);
  await expect(rows.filter({ hasText: "ship" })).toHaveCount(0);
  await page.getByLabel("An event or a topic").fill("unheard");
  await expect(page.getByText("No event matches these filters")).toBeVisible();
});

test("only an admin changes the topics, and the quotas stay", async ({ page, tenant, cluster }) => {
  await cluster.call("PutNamespace", { name: tenant.namespace, max_jobs: "7" });
  await tenant.open("events");
  await expect(card(page, "Kafka topics")).toContainText("No topic is allowed");
  await button(page, "Change").click();
  await page.getByLabel("Allowed topics").fill("orders\nrefunds\n");
  await agree(page, "Set");
  await expect(card(page, "Kafka topics").locator(".tag")).toHaveText(["orders", "refunds"]);
  const { namespaces } = await cluster.call("ListNamespaces", {});
  expect(namespaces.find(({ name }) => name === tenant.namespace)?.max_jobs).toBe("7");

  await tenant.become("ROLE_OPERATOR");
  await expect(button(page, "Change")).toHaveAttribute("title", "Only an admin allows topics");
  await expect(button(page, "Emit an event")).toBeEnabled();
  await tenant.become("ROLE_VIEWER");
  await expect(card(page, "Kafka topics")).toContainText("orders");
  await expect(button(page, "Emit an event")).toBeDisabled();
});

test("a job shows its trigger, its schedules and its follow-ups", async ({
  page,
  tenant,
  cluster,
}) => {
  await tenant.apply(`
- {name: mail, run: {handler: noop}}
- {name: chat, run: {handler: noop}}
- name: build
  run: {handler: noop}
  trigger:
    webhook: {scheme: github, secret: repository}
    params: {branch: event.ref}
    debounce: {key: "{branch}", quiet: 30s}
- name: digest
  run: {handler: noop}
  schedules:
    - {cron: "0 2 29 2 *", params: {region: north}}
    - {cron: "0 3 29 2 *", params: {region: south}}
  on_failure: [{job: mail}, {job: chat}]
  deadline: 2h
  on_late: {job: chat}
`);
  await tenant.open("jobs/build");
  await expect(notice(page)).toContainText("a call of its webhook");
  const trigger = card(page, "Trigger");
  await expect(trigger).toContainText(`${cluster.url}/v1/hooks/${tenant.namespace}/build`);
  await expect(trigger).toContainText("once quiet for 30 s, or after 5 min, for each {branch}");

  await tenant.open("jobs/digest");
  await expect(card(page, "Schedule")).toContainText(/0 2 29 2 \* with region=north.*region=south/);
  await expect(card(page, "Details")).toContainText(/2 h after.*On failuremail; chatOn latechat/);
  await expect(button(page, "Backfill")).toBeEnabled();
});
