// What the pages show is whole and true.
import { expect, type Locator } from "@playwright/test";
import { until } from "./cluster";
import { agree, button, card, dialog, notice, row, runState, test } from "./fixtures";

/** Whether an element, or one around it, cuts its text off or reaches past the window. */
const isCut = (element: Locator) =>
  element.evaluate((element) => {
    const own = element.getBoundingClientRect();
    const cell = element.closest("td, dialog, li") ?? element;
    return (
      own.right > Math.min(innerWidth, cell.getBoundingClientRect().right) ||
      [element, cell].some((box) => box.scrollWidth > box.clientWidth + 1) ||
      element.scrollHeight > element.clientHeight + 1
    );
  });

test("digits stay as written in an input, a result, a state and an item", async ({
  page,
  tenant,
}) => {
  const input = `{"amt":12345678901234567.89,"v":1.10}`;
  const shown = /"amt": 12345678901234567\.89,\s+"v": 1\.10/;
  tenant.startWorker();
  await tenant.apply(`
- name: sum
  stateful: true
  run: {shell: 'tee "$DUELY_RESULT_FILE" "$DUELY_STATE_FILE" < "$DUELY_INPUT_FILE"'}
- name: each
  mode: map
  run:
    shell: if [ $DUELY_PHASE = split ]; then cp "$DUELY_INPUT_FILE" "$DUELY_ITEMS_FILE"; fi
`);
  await tenant.open(`runs/${await tenant.submit("sum", { input })}`);
  await expect(card(page, "Result")).toContainText(shown);
  await expect(card(page, "Parameters and input")).toContainText(shown);
  await tenant.open("jobs/sum?tab=definition");
  await expect(card(page, "State")).toContainText(shown);
  await tenant.open(`runs/${await tenant.submit("each", { input })}?task=map-0`);
  await expect(card(page, "Items")).toContainText(shown);
});

test("a map task shows all of its items", async ({ page, tenant }) => {
  tenant.startWorker();
  await tenant.apply(`
name: batches
mode: map
map: {batch: 40}
run:
  shell: if [ $DUELY_PHASE = split ]; then seq 80 > "$DUELY_ITEMS_FILE"; fi
`);
  await tenant.open(`runs/${await tenant.submit("batches")}`);
  await expect(runState(page)).toHaveText("succeeded");
  const cell = page.getByRole("button", { name: "map-1: succeeded" });
  await expect(cell).toHaveAttribute("title", /41[^]*of 40 items/);
  await cell.click();
  const items = Array.from({ length: 40 }, (_, i) => 41 + i);
  await expect(card(page, "Items").locator("pre")).toHaveText(items.join("\n"));
});

test("the Overview names every cause that holds work, and links to each", async ({
  page,
  tenant,
}) => {
  tenant.startWorker();
  await tenant.apply(`
- {name: queued, queue: held, run: {handler: noop}}
- {name: resting, run: {handler: noop}}
- {name: limited, limit: encoder, run: {handler: noop}}
- {name: locked, lock: ledger, run: {shell: '${until("never")}'}}`);
  await tenant.call("PauseQueue", { name: "held" });
  await tenant.call("PauseJob", { name: "resting" });
  await tenant.call("SetLimit", { name: "encoder", value: 0 });
  for (const job of ["queued", "resting", "limited", "locked", "locked"]) await tenant.submit(job);

  // These two appear after a second, and move the other links from under a click.
  await tenant.open("");
  await expect(card(page, "Health")).toContainText("See limit encoder");
  await expect(card(page, "Health")).toContainText("See lock ledger");

  for (const [link, heading] of [
    ["See queue held", "Queues"],
    ["Open resting", "resting"],
    ["See limit encoder", "Limits"],
    ["See lock ledger", "Locks"],
  ]) {
    await tenant.open("");
    await card(page, "Health").getByRole("link", { name: link }).first().click();
    await expect(page.getByRole("heading", { level: 1 })).toHaveText(heading!);
  }
  await expect(page.getByRole("searchbox")).toHaveValue("ledger");
});

test("a paused queue is shown on the Overview, and is no error", async ({ page, tenant }) => {
  tenant.startWorker();
  await tenant.apply("{name: held, run: {handler: noop}}");
  await tenant.call("PauseQueue", { name: "default" });
  await tenant.submit("held");
  await tenant.open("");
  await expect(card(page, "Health")).toContainText(/Healthy.*1 worker.*paused/);
});

test("a revoked worker token is named as the cause", async ({ page, tenant, cluster }) => {
  const name = `worker-${tenant.namespace}`;
  const { secret } = await cluster.call("CreateToken", { name, role: "ROLE_WORKER" });
  tenant.startWorker(secret);
  await tenant.apply("{name: waits, run: {handler: noop}}");
  await tenant.open("");
  await expect(card(page, "Health")).toContainText("1 worker");
  await cluster.call("RevokeToken", { name });
  await expect(card(page, "Health")).toContainText(/worker-1 is shut out.*token/);
  await tenant.open(`runs/${await tenant.submit("waits")}`);
  await expect(notice(page)).toContainText(/shut out.*token/);
  await expect(notice(page).getByRole("link")).toHaveText("See workers");
});

test("a list that is cut says so", async ({ page, tenant }) => {
  const names = Array.from({ length: 12 }, (_, i) => `sync-${i}`);
  const job = { lock: "account/{id}", params: { id: "0" }, run: { shell: "sleep 120" } };
  tenant.startWorker();
  await tenant.apply(JSON.stringify(names.map((name) => ({ name, ...job }))));
  const runs = Array.from({ length: 1001 }, (_, i) => ({ job: "sync-0", params: { id: `${i}` } }));
  await tenant.call("Submit", { runs });
  await tenant.open("locks");
  await expect(page.getByText("Only the 1,000 locks with the most waiters")).toBeVisible();

  await page.keyboard.press("Control+k");
  await page.getByRole("combobox", { name: "A job, a run or a page" }).fill("sync");
  await page.getByRole("option", { name: "All 12 jobs that match" }).click();
  await expect(row(page, "sync-")).toHaveCount(12);
});

test("a live log past its limit says why it has stopped", async ({ page, tenant, cluster }) => {
  tenant.startWorker();
  const shell = `seq -f "line %090g" 12000; ${until("log-go")}; echo the end`;
  await tenant.apply(JSON.stringify({ name: "chatty", run: { shell } }));
  await tenant.open(`runs/${await tenant.submit("chatty")}`);
  await expect(card(page, "Log").getByRole("status")).toContainText("--max-log");
  await expect(card(page, "Log").getByText("live", { exact: true })).toBeHidden();
  cluster.touch("log-go");
  await expect(page.getByRole("log").locator("pre").last()).toContainText("the end");
  await expect(card(page, "Log").getByRole("status")).toBeHidden();
  await page.getByLabel("Filter lines").fill("absent");
  await expect(card(page, "Log")).toContainText("too long to keep, and so is not searched");
});

test("the filter searches all of a long log", async ({ page, tenant }) => {
  tenant.startWorker();
  const shell = `echo needle first; seq -f "line %090g" 6000; printf "Needle last"`;
  await tenant.apply(JSON.stringify({ name: "chatty", run: { shell } }));
  await tenant.open(`runs/${await tenant.submit("chatty")}`);
  const log = page.getByRole("log");
  await expect(log).toContainText("Earlier output is left out");
  await page.getByLabel("Filter lines").fill("needle");
  await expect(log).toHaveText("needle first Needle last");
  await page.getByLabel("Filter lines").fill("absent");
  await expect(log).toHaveText("No line contains “absent”.");
  await page.getByLabel("Filter lines").fill("");
  await expect(log).toContainText("Earlier output is left out");
});

test("cancelled shards are counted as cancelled", async ({ page, tenant }) => {
  tenant.startWorker();
  await tenant.apply(`{name: parts, mode: sharded, shards: 3, run: {shell: '${until("never")}'}}`);
  await tenant.open(`runs/${await tenant.submit("parts")}`);
  const legend = card(page, "Tasks").locator(".legend");
  await expect(legend).toContainText("running 3");
  await button(page, "Cancel").click();
  await agree(page, "Cancel the run");
  await expect(legend).toContainText(/cancelled 3.*not run 0/);
});

test("a run that is overdue and waits says how late it is", async ({ page, tenant }) => {
  await tenant.apply("{name: waits, run: {handler: noop}}");
  const future = await tenant.submit("waits", { delay: "3600s" });
  const overdue = await tenant.submit("waits");
  await tenant.open("runs");
  const late = (id: string) =>
    page
      .getByRole("row", { name: new RegExp(`^${id} `) })
      .getByRole("cell")
      .nth(4);
  await expect(late(overdue)).toHaveText(/\d m?s$/);
  await expect(late(future)).toHaveText("–");
  await tenant.open(`runs/${overdue}`);
  await expect(page.locator(".stat", { hasText: "Late by" })).toContainText(/\d m?s/);
});

test("a job shows its Spring schedule and its follow-up's queue", async ({ page, tenant }) => {
  await tenant.apply(`
name: monthly
schedule: {spring: "0 0 0 1-7 * MON"}
run: {handler: noop}
on_failure: {http: {url: "http://127.0.0.1:1/alert"}, queue: alerts}`);
  await tenant.open("jobs/monthly");
  await expect(card(page, "Schedule")).toContainText("spring: 0 0 0 1-7 * MON");
  await expect(card(page, "Schedule").getByRole("listitem").first()).toContainText(
    /^Mon\d+-\d+-0[1-7] /,
  );
  await expect(card(page, "Details")).toContainText(/On failure.*the queue alerts/);
});

test("the audit is filtered by text, author, action and day", async ({ page, tenant }) => {
  await tenant.apply("[{name: alpha, run: {handler: noop}}, {name: beta, run: {handler: noop}}]");
  await tenant.call("PauseJob", { name: "alpha", note: "Stocktaking" });
  await tenant.call("SetLimit", { name: "encoder", value: 1 });
  const actions = page.locator("tbody .tag");
  const none = page.getByText("No entry matches these filters");
  await tenant.open("audit");
  await page.getByLabel("Subject or detail").fill("stocktak");
  await expect(actions).toHaveText(["job.pause"]);
  await page.getByLabel("Subject or detail").fill("");
  await page.getByRole("combobox", { name: "Action" }).selectOption("limit");
  await expect(actions).toHaveText(["limit.set"]);
  for (const [label, without, within] of [
    [
      "Who, by whole name",
      "nobody",
      await row(page, "encoder").getByRole("cell").nth(1).innerText(),
    ],
    ["From", "2999-01-01", "2001-01-01"],
    ["To", "2002-01-01", "2999-01-01"],
  ] as const) {
    await page.getByLabel(label, { exact: true }).fill(without);
    await expect(none).toBeVisible();
    await page.getByLabel(label, { exact: true }).fill(within);
    await expect(actions).toHaveText(["limit.set"]);
  }
});

test("reasons and schedules fit a laptop, and dialogs and findings fit a phone", async ({
  page,
  tenant,
}) => {
  const schedule = `{cron: "15 2,14 29 2 *", timezone: America/Argentina/Buenos_Aires}`;
  const name = "monthly-invoice-reconciliation-for-europe";
  await tenant.apply(`{name: ${name}, schedule: ${schedule}, run: {handler: noop}}`);
  await tenant.submit(name);
  await page.setViewportSize({ width: 1280, height: 720 });
  for (const [route, text] of [
    ["jobs", /Buenos_Aires/],
    ["jobs", name],
    ["runs", /worker/],
    ["audit", /^version 1/],
  ] as const) {
    await tenant.open(route);
    expect(await isCut(page.locator("tbody").getByText(text)), route).toBe(false);
    for (const time of await page.locator("tbody time").all())
      expect(await isCut(time)).toBe(false);
  }

  await page.setViewportSize({ width: 360, height: 720 });
  await tenant.open("");
  const sentence = card(page, "Health").locator("li p").first();
  expect(await isCut(sentence)).toBe(false);
  expect((await sentence.boundingBox())?.width).toBeGreaterThan(280);
  await tenant.open(`jobs/${name}`);
  await button(page, "Backfill").click();
  await page.getByLabel(/^From/).fill("1980-01-01T00:00");
  await expect(dialog(page).getByRole("listitem").first()).toContainText("1980");
  await expect(dialog(page).getByRole("button", { name: "Backfill" })).toBeInViewport({ ratio: 1 });
  for (const label of [/^From/, /^To/]) {
    const field = dialog(page).getByLabel(label);
    expect(await isCut(field)).toBe(false);
    expect((await field.boundingBox())?.width).toBeGreaterThan(220);
  }
});
