import { readFileSync } from "node:fs";
import { expect, type Page } from "@playwright/test";
import { agree, button, card, dialog, expectToast, notice, runState, test } from "./fixtures";

const stepRow = (page: Page, name: string) =>
  card(page, "Steps")
    .getByRole("row")
    .filter({ has: page.getByRole("button", { name, exact: true }) });
const press = (page: Page, step: string, name: string) =>
  stepRow(page, step).getByRole("button", { name, exact: true }).click();

test("a pipeline is signalled, approved, and retried from a step", async ({ page, tenant }) => {
  const markup = "<b class=planted>bold</b>";
  await tenant.apply(`
name: order
steps:
  - {name: pack, wait_for: packed, timeout: 2h}
  - {name: check, after: pack, approval: {description: "${markup}"}}
`);
  const run = await tenant.submit("order");
  await tenant.open("");
  await expect(card(page, "Health")).toContainText("Healthy");
  await page.getByRole("link", { name: /^Waiting 1/ }).click();
  await page.getByRole("link", { name: run, exact: true }).click();
  await expect(runState(page)).toHaveText("waiting");
  await expect(notice(page)).toHaveAttribute("data-tone", "busy");
  await expect(stepRow(page, "pack")).toContainText(/signal packed.*times out in [12] h/);

  await button(page, "Signal").click();
  await page.getByLabel("Name", { exact: true }).fill(markup);
  await agree(page, "Send");
  await expect(page.getByLabel("Unread signals")).toContainText(markup);
  await press(page, "pack", "Send the signal");
  await page.getByLabel("Data").fill("{box: 1}");
  await dialog(page).getByRole("button", { name: "Send" }).click();
  await expect(dialog(page).getByRole("alert")).toContainText("JSON");
  await page.getByLabel("Data").fill('{"box":9007199254740993}');
  await agree(page, "Send");
  await expect(stepRow(page, "pack")).toContainText('{"box":9007199254740993}');

  await press(page, "check", "Reject");
  await expect(dialog(page)).toContainText(markup);
  await page.getByLabel("Note").fill(markup);
  await agree(page, "Reject");
  await expect(runState(page)).toHaveText("failed");
  await expect(stepRow(page, "check")).toContainText(/rejected.*Rejected by admin.*planted/);
  await expect(page.locator(".planted")).toHaveCount(0);

  await press(page, "check", "Retry from here");
  await agree(page, "Retry");
  await press(page, "check", "Approve");
  await agree(page, "Approve");
  await expect(runState(page)).toHaveText("succeeded");
  await expect(stepRow(page, "pack")).toContainText("9007199254740993");
});

test("the list of approvals follows each person's role", async ({ page, tenant, cluster }) => {
  await tenant.apply(`
name: pay
steps:
  - {name: books, approval: {count: 2, not_submitter: true, description: Pay 900?}}
  - {name: board, approval: {role: admin}}
`);
  await tenant.submit("pay");
  const choice = (step: string, name: string) =>
    page.getByRole("row").filter({ hasText: step }).getByRole("button", { name });
  async function become(name: string, role: "ROLE_VIEWER" | "ROLE_OPERATOR") {
    const token = { name: `${name}-${tenant.namespace}`, role, namespaces: [tenant.namespace] };
    const { secret } = await cluster.call("CreateToken", token);
    await page.request.post(`${cluster.url}/v1/session`, { data: { token: secret } });
    await page.reload();
  }
  await tenant.open("");
  await page.getByRole("link", { name: "Approvals 1" }).click();
  await expect(choice("books", "Approve")).toHaveAttribute("title", "You submitted this run");
  await choice("board", "Approve").click({ trial: true });

  await become("vic", "ROLE_VIEWER");
  for (const name of ["Approve", "Reject"]) await expect(choice("books", name)).toBeDisabled();

  await become("ann", "ROLE_OPERATOR");
  await expect(choice("board", "Reject")).toHaveAttribute("title", "This step needs an admin");
  await choice("books", "Approve").click();
  await page.getByLabel("Note").fill("checked");
  await agree(page, "Approve");
  await expectToast(page, "books has 1 of 2 approvals");
  await expect(page.getByRole("main")).toContainText(/Approved by ann.*: checked/);
  await expect(choice("books", "Approve")).toBeDisabled();

  await become("bob", "ROLE_OPERATOR");
  await choice("books", "Approve").click();
  await agree(page, "Approve");
  await expect(page.getByRole("main").locator("tbody tr")).toHaveText([/board/]);
});

test("a handler's steps are paged, with errors, children and large results", async ({
  page,
  tenant,
}) => {
  tenant.startSample();
  await tenant.apply(`
- {name: flow, run: {handler: script}}
- {name: echo, run: {handler: echo}}
`);
  const ops = [
    { op: "step", name: "report", bytes: 1 << 20, length: true },
    { op: "try", ops: [{ op: "step", name: "charge", fail: 9 }] },
    { op: "call", name: "invoice", job: "echo", input: 7 },
    ...Array.from({ length: 100 }, (_, value) => ({ op: "step", name: "line", value })),
    { op: "wait", name: "paid" },
  ];
  const input = JSON.stringify({ file: tenant.namespace, ops });
  const run = await tenant.submit("flow", { input });
  await tenant.open(`runs/${run}`);
  await expect(card(page, "Steps")).toContainText("1 to 50 of 104");
  await expect(stepRow(page, "charge")).toContainText(/failed.*charge broke/);
  await expect(stepRow(page, "report")).toContainText("1 MiB");

  await press(page, "report", "report");
  await expect(dialog(page)).toContainText("The first 100,000 of 1,048,578 characters");
  const download = page.waitForEvent("download");
  await dialog(page).getByRole("button", { name: "Download" }).click();
  expect(readFileSync(await (await download).path()).length).toBe(1_048_578);
  await agree(page, "Close");

  await stepRow(page, "invoice").getByRole("link").click();
  await expect(card(page, "Result")).toContainText("7");
  await expect(card(page, "Steps")).toHaveCount(0);
  await page.getByRole("link", { name: run, exact: true }).click();
  await button(page, "Last").click();
  await expect(stepRow(page, "paid")).toContainText("waiting");
  await expect(card(page, "Timeline")).toContainText("suspended");
  await button(page, "Previous").click();
  await expect(card(page, "Steps")).toContainText("51 to 100 of 104");
});
