// The main pages and actions in a stock Firefox. Puppeteer drives it, since Playwright needs
// WebDriver commands that the extended support release lacks.
import { expect } from "@playwright/test";
import puppeteer, { type Page } from "puppeteer-core";
import { findBrowser } from "./browsers";
import { until } from "./cluster";
import { test as base } from "./fixtures";

const test = base.extend<{ firefox: Page }>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from it
  firefox: async ({}, use) => {
    const browser = await puppeteer.launch({
      browser: "firefox",
      executablePath: findBrowser("FIREFOX", "firefox-esr"),
      defaultViewport: { width: 1280, height: 900 },
      timeout: 120_000,
    });
    const page = await browser.newPage();
    const faults: unknown[] = [];
    page.on("pageerror", (error) => faults.push(error));
    page.setDefaultTimeout(60_000);
    await use(page);
    await browser.close();
    expect(faults).toEqual([]);
  },
});

test("Firefox: sign in, write a job, run it, read its log, and see every page", async ({
  firefox: page,
  cluster,
}) => {
  const click = (selector: string, text: string) =>
    page.locator(`::-p-xpath(//${selector}[normalize-space()="${text}"])`).click();
  const shows = (selector: string, text: RegExp) =>
    expect
      .poll(() => page.$$eval(selector, (all) => all.map((one) => one.textContent).join("\n")))
      .toMatch(text);
  const namespace = "firefox";
  await cluster.call("PutNamespace", { name: namespace });
  cluster.worker(namespace);

  await page.goto(`${cluster.url}/#/new-job?ns=${namespace}`);
  await page.locator("input[type=password]").fill(cluster.adminToken);
  await click("button", "Sign in");

  const params = { sql: "SELECT 1 -- first\r\nFROM t\n", region: "south" };
  const shell = `echo began; echo other; ${until("firefox-go")}; echo '{"n":1.10}' > "$DUELY_RESULT_FILE"`;
  const schedule = { cron: "0 2 29 2 *", timezone: "Europe/Berlin" };
  await page
    .locator("textarea")
    .fill(JSON.stringify({ name: "export", schedule, params, run: { shell } }));
  await shows("[aria-label=export]", /valid/);
  await click("button", "Europe/Berlin");
  await shows(".fire-times", /^\w{3}\d{4}-02-29 02:00:00/);
  await click("button", "Create");

  await click("button", "Run now");
  await page.locator("textarea[aria-label=region]").fill("north");
  await click("summary", "Input, key and start time");
  await page.focus("input[name=at]");
  await page.keyboard.type("12");
  await click("summary", "Input, key and start time");
  await click("dialog//button", "Run");
  await shows("dialog [role=alert]", /Start at/);
  await page.focus("input[name=at]");
  await page.keyboard.press("Backspace");
  await click("dialog//button", "Run");

  await shows(".log", /began\nother/);
  await page.locator("input[type=search]").fill("BEGAN");
  await shows(".log", /^began\n$/);
  cluster.touch("firefox-go");
  await shows("[aria-label=Result]", /"n": 1\.10/);
  const { runs } = await cluster.call("ListRuns", { namespace });
  expect(runs.map((run) => run.params)).toEqual([{ region: "north" }]);

  await click("a", "export");
  await click("button", "Pause");
  await click("dialog//button", "Pause");
  await shows(".page-title", /paused/);

  for (const [section, text] of [
    ["Overview", /master-1 leads.*succeeded 1/],
    ["Jobs", /export.*paused/],
    ["Runs", /export.*succeeded/],
    ["Events", /No events yet/],
    ["Dependencies", /No job depends on another/],
    ["Latency", /By queue/],
    ["Workers", /worker-1/],
    ["Queues", /default.*open/],
    ["Locks", /No lock is held/],
    ["Limits", /No limit is set/],
    ["Audit", /job\.pause/],
  ] as const) {
    await click("nav//a", section);
    await shows("main", text);
  }

  await page.locator("[aria-label='Sign out']").click();
  await page.waitForSelector("input[type=password]");
  expect(page.url()).toBe(`${cluster.url}/`);
});
