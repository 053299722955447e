import { expect, type Page } from "@playwright/test";
import {
  agree,
  button,
  card,
  dialog,
  editor,
  expectToast,
  notice,
  test,
  warnings,
} from "./fixtures";

const greet = (word: string) => `name: greet\nrun:\n  shell: echo ${word}\n`;

/** Holds the next save on its way to the master. `held` settles when it has been sent. */
async function holdNextSave(page: Page) {
  let release = () => {};
  let sent = () => {};
  const released = new Promise<void>((resolve) => (release = resolve));
  const held = new Promise<void>((resolve) => (sent = resolve));
  await page.route("**/v1/rpc/Apply", async (route) => {
    if (!(route.request().postDataJSON() as { dry_run?: boolean }).dry_run) {
      sent();
      await released;
    }
    await route.fallback();
  });
  return { held, release };
}

test("every mistake in a file is shown with its line", async ({ page, tenant }) => {
  await tenant.open("new-job");
  await editor(page).fill(`name: faulty
schedule: {cron: "61 * * * *"}
run: {shell: date}
timeuot: 1m
overlap: never
retry: {attempts: many}
`);
  await expect(card(page, "Problems").getByRole("listitem")).toHaveText([
    /^Line 2/,
    /^Line 4/,
    /^Line 5/,
    /^Line 6/,
  ]);
});

test("a warning is shown while typing and after saving, and does not refuse", async ({
  page,
  tenant,
}) => {
  await tenant.open("new-job");
  await editor(page).fill(`name: noon\nschedule: {cron: "0 12 * * ? *"}\nrun: {shell: date}\n`);
  await expect(card(page, "Warnings")).toContainText(/Line 2.*EventBridge/);
  await expect(card(page, "noon")).toContainText("valid");
  await expect(page.getByText(/EventBridge/)).toHaveCount(1);
  await button(page, "Create").click();
  await expect(card(page, "Details")).toBeVisible();
  await expect(warnings(page)).toContainText("EventBridge");
  await warnings(page).getByRole("button", { name: "Dismiss" }).click();
  await expect(warnings(page)).toBeHidden();
});

test("a schedule that will never fire gets a warning", async ({ page, tenant }) => {
  await tenant.open("new-job");
  await editor(page).fill(
    `name: past\nschedule: {every: 1d, end: "2020-01-01"}\nrun: {shell: date}\n`,
  );
  await expect(card(page, "Warnings")).toContainText(/Line 2.*never fire/);
  await expect(card(page, "past").getByRole("listitem")).toHaveCount(0);
});

test("saving a job changes nothing that was not edited", async ({ page, tenant }) => {
  await tenant.apply(`
name: exact
params: {version: 1.10, id: 9007199254740993, sql: "a \\r\\n\\tb \\n", __proto__: "null"}
timeout: 1h1ms
run:
  http: {method: POST, url: "http://127.0.0.1:1/", body: {amt: 12345678901234567.89}}`);
  await tenant.call("PauseJob", { name: "exact", note: "their reason" });
  const { job, yaml } = await tenant.call("GetJob", { name: "exact" });
  expect(yaml).toMatch(/12345678901234567\.89[^]*1\.10/);
  await tenant.open("jobs/exact/edit");
  await editor(page).fill(`${await editor(page).inputValue()}description: edited\n`);
  await button(page, "Save").click();
  await expect(page.locator(".about")).toHaveText("edited");
  const saved = (await tenant.call("GetJob", { name: "exact" })).job;
  expect(saved?.spec).toEqual({ ...job?.spec, description: "edited" });
  expect(saved?.pause_note).toBe("their reason");
});

test("the preview can show the job's own zone", async ({ page, tenant }) => {
  await tenant.open("new-job");
  await editor(page).fill(
    `{name: leap, schedule: {cron: "0 20 29 2 *", timezone: America/New_York}, run: {shell: date}}`,
  );
  const first = card(page, "leap").getByRole("listitem").first();
  await expect(first).toContainText("-03-01 10:00:00");
  await button(page, "The job's zone").click();
  await expect(first).toContainText("-02-29 20:00:00");
});

test("the preview of a stored interval job keeps its times", async ({ page, tenant }) => {
  await tenant.apply("{name: daily, schedule: {every: 1d}, run: {shell: date}}");
  const { job } = await tenant.call("GetJob", { name: "daily" });
  // A preview that began the interval anew would differ from here on.
  await expect.poll(() => Date.now() - Date.parse(job!.updated!)).toBeGreaterThan(1500);
  await tenant.open("jobs/daily/edit");
  await expect(card(page, "daily").locator("time").first()).toHaveAttribute(
    "datetime",
    job!.next[0]!,
  );
});

test("replacing a calendar shows its diff and its jobs, asks, and can conflict", async ({
  page,
  tenant,
}) => {
  const file = (day: string, job: string) => `
calendars: [{name: workdays, exclude_weekdays: [${day}]}]
jobs: [{name: ${job}, schedule: {cron: "0 6 29 2 *", calendar: workdays}, run: {shell: date}}]
`;
  const excluded = async () =>
    (await tenant.call("ListCalendars", {})).calendars[0]?.exclude_weekdays;
  await tenant.apply(file("sun", "invoice"));
  await tenant.open("new-job");
  await editor(page).fill(file("mon", "fresh"));
  await expect(card(page, "Changes")).toContainText(/1 stored job.*invoice.*-.*sun.*\+.*mon/);

  await button(page, "Create").click();
  await expect(dialog(page)).toContainText(/invoice.*-.*sun.*\+.*mon/);
  await tenant.apply(file("tue", "invoice"));
  await dialog(page).getByRole("button", { name: "Replace and save" }).click();
  await expect(dialog(page).getByRole("alert")).toContainText("workdays");
  expect(await excluded()).toEqual(["tue"]);

  await page.keyboard.press("Escape");
  await button(page, "Create").click();
  await expect(dialog(page)).toContainText(/-.*tue.*\+.*mon/);
  await agree(page, "Replace and save");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("fresh");
  expect(await excluded()).toEqual(["mon"]);
});

test("a draft outlives its job's deletion, and can create it again", async ({ page, tenant }) => {
  await tenant.apply(greet("first"));
  await tenant.open("jobs/greet/edit");
  await editor(page).fill(greet("mine"));
  await tenant.call("DeleteJob", { name: "greet" });
  await expect(notice(page)).toContainText("greet was deleted");
  await expect(editor(page)).toBeFocused();
  await page.reload();
  await expect(editor(page)).toHaveValue(greet("mine"));

  await button(page, "Save").click();
  await expect(page.getByRole("alert")).toContainText("greet");
  await button(page, "Keep my text").click();
  await button(page, "Save").click();
  await expect(card(page, "Details")).toBeVisible();
  expect((await tenant.call("GetJob", { name: "greet" })).yaml).toContain("mine");
});

test("a draft does not overwrite a job that was deleted and made again", async ({
  page,
  tenant,
}) => {
  await tenant.apply(greet("first"));
  await tenant.open("jobs/greet/edit");
  await editor(page).fill(greet("mine"));
  await tenant.call("DeleteJob", { name: "greet" });
  await tenant.apply(greet("theirs"));
  await button(page, "Save").click();
  await expect(page.getByRole("alert")).toContainText("greet");
  await expect(notice(page).last()).toContainText("deleted and made again");
  await expect(card(page, "Changes")).toContainText(/-.*theirs.*\+.*mine/);
  await expect(editor(page)).toHaveValue(greet("mine"));
  expect((await tenant.call("GetJob", { name: "greet" })).yaml).toContain("theirs");
});

for (const route of ["new-job", "jobs/greet/edit"]) {
  test(`text typed during a slow save stays, and can be saved: ${route}`, async ({
    page,
    tenant,
  }) => {
    if (route !== "new-job") await tenant.apply(greet("first"));
    await tenant.open(route);
    await editor(page).fill(greet("saved"));
    const save = await holdNextSave(page);
    await editor(page).press("Control+Enter");
    await save.held;
    await page.keyboard.type("description: later");
    save.release();
    await expectToast(page, "What you typed meanwhile is not saved yet.");
    await expect(editor(page)).toHaveValue(`${greet("saved")}description: later`);
    await expect(notice(page)).toHaveCount(0);

    await button(page, "Save").click();
    await expect(page.locator(".about")).toHaveText("later");
  });
}

test("discarding changes asks first", async ({ page, tenant }) => {
  await tenant.apply(greet("first"));
  await tenant.open("jobs/greet/edit");
  await editor(page).fill(greet("mine"));
  await button(page, "Discard changes").click();
  await agree(page, "Close");
  await expect(editor(page)).toHaveValue(greet("mine"));
  await button(page, "Discard changes").click();
  await agree(page, "Discard");
  await expect(editor(page)).toHaveValue(/first/);
});
