import { expect } from "@playwright/test";
import { until } from "./cluster";
import { agree, button, card, notice, row, runState, test } from "./fixtures";

test("a failed shard is found in the graph, and marking it lets the next step run", async ({
  page,
  tenant,
}) => {
  tenant.startWorker();
  await tenant.apply(`
name: nightly
steps:
  - {name: fetch, run: {handler: noop}}
  - name: crunch
    after: [fetch]
    mode: sharded
    shards: 4
    run: {shell: 'echo "part $DUELY_SHARD"; [ $DUELY_SHARD != 2 ]'}
  - {name: publish, after: [crunch], run: {shell: echo published}}
`);
  await tenant.open(`runs/${await tenant.submit("nightly")}`);
  await expect(runState(page)).toHaveText("failed");
  await page.locator(".graph").getByRole("button", { name: "crunch" }).click();
  const cells = page.getByRole("group", { name: "Task grid" }).getByRole("button");
  await expect(cells).toHaveCount(4);
  await cells.first().focus();
  for (const key of ["ArrowRight", "ArrowRight", "Enter"]) await page.keyboard.press(key);
  await expect(card(page, "Chosen task")).toContainText(/crunch\/shard-2.*failed/);
  await expect(page.getByRole("log").locator("pre")).toHaveText(["part 2"]);

  await card(page, "Chosen task").getByRole("button", { name: "Mark" }).click();
  await agree(page, "Mark");
  await expect(runState(page)).toHaveText("succeeded");
  await page.locator(".graph").getByRole("button", { name: "publish" }).click();
  await expect(page.getByRole("log").locator("pre")).toHaveText(["published"]);
});

test("a large map is shown a window at a time, and its limit is changed live", async ({
  page,
  tenant,
  cluster,
}) => {
  tenant.startWorker();
  await cluster.call("SetLimit", { namespace: tenant.namespace, name: "encoder", value: 1 });
  await tenant.apply(`
name: photos
mode: map
limit: encoder
run:
  shell: if [ $DUELY_PHASE = split ]; then seq 20000 > "$DUELY_ITEMS_FILE"; else ${until("never")}; fi
`);
  const run = await tenant.submit("photos");
  await tenant.open(`runs/${run}`);
  await expect(card(page, "Tasks")).toContainText("20,000 items");
  const cells = page.getByRole("group", { name: "Task grid" }).getByRole("button");
  await expect(cells).toHaveCount(500);
  await page.getByLabel("First task shown").fill("19990");
  await expect(cells).toHaveCount(10);
  await cells.last().click();
  await expect(card(page, "Chosen task")).toContainText(/map-19999.*queued/);

  await tenant.open("limits");
  await button(page, "Change").click();
  await page.getByLabel("Tasks at once").fill("3");
  await agree(page, "Set");
  await expect(row(page, "encoder")).toContainText("3 of 3");

  await tenant.open(`runs/${run}?state=running`);
  await expect(cells).toHaveCount(3);
  await button(page, "Cancel").click();
  await agree(page, "Cancel the run");
  await expect(runState(page)).toHaveText("cancelled");
});

test("a waiting run says why: no worker, a paused queue, a lock", async ({ page, tenant }) => {
  await tenant.apply(`{name: settle, lock: ledger, run: {shell: '${until("never")}'}}`);
  const holder = await tenant.submit("settle");
  await tenant.open(`runs/${holder}`);
  await expect(notice(page)).toContainText(/no (live )?worker/i);
  await page.getByRole("link", { name: "See queues" }).click();
  await button(page, "Pause").click();
  await agree(page, "Pause");
  tenant.startWorker();
  await tenant.open(`runs/${holder}`);
  await expect(notice(page)).toContainText("paused");
  await page.getByRole("link", { name: "See queues" }).click();
  await button(page, "Resume").click();
  await agree(page, "Resume");
  await expect(row(page, "default")).toContainText("1 of 4");

  await tenant.open(`runs/${await tenant.submit("settle")}`);
  await expect(notice(page)).toContainText("ledger");
  await page.getByRole("link", { name: "See locks" }).click();
  await expect(row(page, "ledger")).toContainText(holder);

  await tenant.open("workers");
  await button(page, "Drain").click();
  await agree(page, "Drain");
  await expect(row(page, "worker-1")).toContainText("draining");
});

test("markup in descriptions, parameters, logs, results and notes stays text", async ({
  page,
  tenant,
  cluster,
}) => {
  const markup = `<img src=x onerror=alert(1) class=planted><b class=planted>bold</b>`;
  const { namespace } = tenant;
  tenant.startWorker();
  const shell = `cat "$DUELY_INPUT_FILE"; cp "$DUELY_INPUT_FILE" "$DUELY_RESULT_FILE" # ${markup}`;
  await tenant.apply(
    JSON.stringify({ name: "echo", description: markup, params: { a: markup }, run: { shell } }),
  );
  const run = await tenant.submit("echo", {
    params: { b: markup },
    key: markup,
    input: JSON.stringify(markup),
  });
  await cluster.call("PauseQueue", { namespace, name: "other", note: markup });

  const places: [route: string, selector: string][] = [
    [`runs/${run}`, ".log"],
    [`runs/${run}`, "[aria-label=Result]"],
    [`runs/${run}`, ".facts"],
    ["jobs/echo", ".about"],
    ["jobs/echo?tab=definition", ".code"],
    ["jobs/echo/edit", ".source pre"],
    [`jobs?q=${encodeURIComponent(markup)}`, ".empty"],
    [`jobs/${encodeURIComponent(markup)}`, ".empty"],
    ["queues", "tbody"],
    ["audit", "tbody"],
  ];
  for (const [route, selector] of places) {
    await tenant.open(route);
    await expect(page.locator(selector), route).toContainText(markup);
    await expect(page.locator(".planted"), route).toHaveCount(0);
  }
});
