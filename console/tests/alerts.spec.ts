import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { agree, button, card, dialog, expectToast, runState, test, warnings } from "./fixtures";

test("an admin adds a route, sees why it fails, mends it and deletes it", async ({
  page,
  tenant,
  cluster,
}) => {
  await tenant.apply("{name: settle, labels: {team: pay}, run: {handler: noop}}");
  await tenant.open("alerts");
  await expect(card(page, "Firing")).toContainText("until there is a route");
  await button(page, "Add a route").click();
  await dialog(page).getByLabel(/^Name/).fill("pay");
  await dialog(page)
    .getByLabel(/^Job labels/)
    .fill("team=pay");
  await dialog(page).getByLabel("no_worker").check();
  await dialog(page).getByRole("button", { name: "Save" }).click();
  await expect(dialog(page).getByRole("alert")).toContainText("would never get it");
  await dialog(page).getByLabel("no_worker").uncheck();
  await dialog(page).getByLabel("run_failed").check();
  await agree(page, "Save");
  await expect(warnings(page)).toContainText("cannot deliver yet");
  await expect(card(page, "Routes")).toContainText("run_failed of jobs with team=pay");

  const id = await tenant.submit("settle");
  await tenant.call("Mark", { id, state: "RUN_STATE_FAILED" });
  await expect(card(page, "Firing")).toContainText("of job settle failed");
  await expect(card(page, "Undelivered")).toContainText("settle");
  await expect(card(page, "Routes")).toContainText("cannot be read");

  const slack = createServer((_, response) => response.end("ok"));
  await once(slack.listen(0, "127.0.0.1").unref(), "listening");
  const folder = join(cluster.dir, "secrets", tenant.namespace);
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "pay"), `http://127.0.0.1:${(slack.address() as AddressInfo).port}/`);
  await button(page, "Test").click();
  await agree(page, "Send");
  await expectToast(page, "pay took the test");
  await expect(card(page, "Undelivered")).toBeHidden();

  await button(page, "Delete").click();
  await agree(page, "Delete");
  await expect(warnings(page)).toContainText("no recovery for 1 firing alert");
  await tenant.become("ROLE_OPERATOR");
  await expect(button(page, "Add a route")).toBeDisabled();
  await card(page, "Firing").getByRole("link", { name: id }).click();
  await expect(runState(page)).toHaveText("failed");
  slack.close();
});
