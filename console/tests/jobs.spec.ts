import { expect } from "@playwright/test";
import { until } from "./cluster";
import { agree, button, card, notice, row, runState, test } from "./fixtures";

test("create a job, watch it run, read its log and retry its failure", async ({
  page,
  tenant,
  cluster,
}) => {
  tenant.startWorker();
  await tenant.open("jobs");
  await expect(page.getByText("No jobs yet")).toBeVisible();
  await button(page, "New job").click();

  const editor = page.getByRole("textbox", { name: "Job file" });
  await editor.fill("name: export\nrun: {shell: date}\ntimeuot: 1m\n");
  await expect(card(page, "Problems")).toContainText(/Line 3.*timeout/);

  await editor.fill(`name: export
schedule: {cron: "0 2 29 2 *", timezone: UTC}
params: {region: south}
run:
  shell: |
    echo "began $DUELY_PARAMS"
    ${until("export-go")}
    [ -e export-mended ] || { echo "disk full"; exit 3; }
    echo "all written"
    echo '{"rows": 9007199254740993}' > "$DUELY_RESULT_FILE"
`);
  // The browser is in Tokyo.
  const first = page.getByRole("list", { name: "Fire times" }).getByRole("listitem").first();
  await expect(first).toContainText("-02-29 11:00:00");
  await page.getByRole("button", { name: "UTC", exact: true }).click();
  await expect(first).toContainText("-02-29 02:00:00");
  await button(page, "Create").click();

  await button(page, "Run now").click();
  await page.getByLabel("region").fill("north");
  await agree(page, "Run");
  await expect(runState(page)).toHaveText("running");
  await expect(page.getByRole("log")).toContainText('began {"region":"north"}');

  cluster.touch("export-go");
  await expect(runState(page)).toHaveText("failed");
  await expect(page.getByRole("log")).toContainText("disk full");

  cluster.touch("export-mended");
  await button(page, "Retry").click();
  await agree(page, "Retry");
  await expect(runState(page)).toHaveText("succeeded");
  await expect(page.getByRole("log")).toContainText(/disk full[^]*Attempt 2[^]*all written/);
  await expect(card(page, "Timeline").getByRole("img")).toHaveCount(2);
  await expect(card(page, "Result")).toContainText('"rows": 9007199254740993');

  const download = page.waitForEvent("download");
  await button(page, "Download").click();
  const chunks = await (await (await download).createReadStream()).toArray();
  expect(chunks.join("").match(/began/g)).toHaveLength(2);

  await tenant.open("");
  await expect(card(page, "Throughput")).toContainText(/succeeded 1.*failed 1/);
  await expect(card(page, "Lateness").locator("canvas")).toBeVisible();
  await tenant.open("latency?by=job");
  await expect(card(page, "By job")).toContainText("export");
});

test("concurrent edits conflict, and a version can be rolled back", async ({ page, tenant }) => {
  const job = (word: string) => `name: greet\nrun:\n  shell: echo ${word}\n`;
  await tenant.apply(job("first"));
  await tenant.open("jobs/greet/edit");
  const editor = page.getByRole("textbox", { name: "Job file" });
  await editor.fill(job("mine"));
  await tenant.apply(job("theirs"));

  await button(page, "Save").click();
  await expect(page.getByRole("alert")).toContainText("greet");
  await page.reload();
  await expect(editor).toHaveValue(job("mine"));
  await expect(card(page, "Changes")).toContainText(/-.*theirs.*\+.*mine/);
  await button(page, "Keep my text").click();
  await editor.press("Control+Enter");

  await page.getByRole("link", { name: "Versions" }).click();
  await expect(card(page, "Version 3")).toContainText("mine");
  await card(page, "Version 1").getByRole("button").click();
  await agree(page, "Roll back");
  await expect(card(page, "Version 4")).toContainText(/\+.*first/);

  await tenant.open("new-job");
  await editor.fill(job("again"));
  await expect(page.getByText("A job named greet exists already.")).toBeVisible();
  await button(page, "Create").click();
  await expect(page.getByRole("alert")).toContainText("greet");
});

test("pause, backfill, bulk cancel and delete", async ({ page, tenant }) => {
  await tenant.apply(`{name: yearly, schedule: {cron: "0 0 29 2 *"}, run: {handler: noop}}`);
  await tenant.open("jobs/yearly");
  await button(page, "Pause").click();
  await page.getByLabel("Note").fill("until the audit is over");
  await agree(page, "Pause");
  await expect(notice(page)).toContainText("until the audit is over");
  await button(page, "Resume").click();
  await agree(page, "Resume");

  await button(page, "Backfill").click();
  await page.getByLabel(/^From/).fill("2015-01-01T00:00");
  await page.getByLabel(/^To/).fill("2025-01-01T00:00");
  await expect(page.getByRole("dialog")).toContainText("This creates 3 runs.");
  await agree(page, "Backfill");
  await expect(row(page, "backfill")).toHaveCount(3);

  await button(page, "Cancel matching").click();
  await expect(page.getByRole("dialog")).toContainText("3 unfinished runs of yearly");
  await agree(page, "Cancel them");
  await expect(row(page, "backfill").locator(".state")).toHaveText([
    "cancelled",
    "cancelled",
    "cancelled",
  ]);

  await button(page, "Delete").click();
  await agree(page, "Delete");
  await expect(page.getByText("No jobs yet")).toBeVisible();
});

test("lists are paged, keep their filters in the URL, and work by keyboard", async ({
  page,
  tenant,
}) => {
  const names = Array.from({ length: 120 }, (_, i) => `job-${String(i).padStart(3, "0")}`);
  await tenant.apply(JSON.stringify(names.map((name) => ({ name, run: { handler: "noop" } }))));
  await tenant.open("");
  await expect(card(page, "Health")).toBeVisible();
  await page.keyboard.type("gj");
  const rows = page.locator("tbody tr");
  await expect(rows).toHaveCount(50);
  await button(page, "Next").click();
  await expect(rows.first()).toContainText("job-050");
  await button(page, "Previous").click();
  await expect(rows.first()).toContainText("job-000");

  await page.keyboard.press("/");
  await page.keyboard.type("JOB-11");
  await expect(rows).toHaveCount(10);
  await page.reload();
  await expect(rows).toHaveCount(10);
  await page.keyboard.type("jjjk\n");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("job-111");

  await page.keyboard.press("Control+k");
  await page.getByRole("combobox", { name: "A job, a run or a page" }).fill("job-042");
  await expect(page.getByRole("dialog").getByRole("option")).toHaveText([/job-042/]);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("job-042");

  await tenant.open("jobs/absent");
  await expect(page.getByRole("alert")).toContainText(/Not found.*absent/);
});
