import { expect } from "@playwright/test";
import { Cluster, kill } from "./cluster";
import { button, card, editor, signIn, test } from "./fixtures";

test("sign-in keeps the token from scripts, follows its role, and ends with it", async ({
  page,
  tenant,
  cluster,
}) => {
  await tenant.apply("{name: payroll, run: {handler: noop}}");
  await tenant.open("jobs");
  await expect(page.getByRole("link", { name: "payroll" })).toBeVisible();
  await page.getByLabel("Namespace").selectOption("default");
  await expect(page.getByText("No jobs yet")).toBeVisible();
  await page.getByRole("button", { name: "Sign out" }).click();

  await signIn(page, "not-a-token");
  await expect(page.getByRole("alert")).toContainText("unknown");

  const viewer = {
    name: `viewer-${tenant.namespace}`,
    role: "ROLE_VIEWER" as const,
    namespaces: [tenant.namespace],
  };
  const { secret } = await cluster.call("CreateToken", viewer);
  await page.goto(`${cluster.url}/#/jobs`);
  await signIn(page, ` ${secret} `);
  await expect(page.getByRole("link", { name: "payroll" })).toBeVisible();
  await expect(page.getByLabel("Namespace").getByRole("option")).toHaveText([tenant.namespace]);
  await expect(button(page, "Run")).toBeDisabled();
  const readable = () => [
    document.cookie,
    ...Object.keys(localStorage),
    ...Object.keys(sessionStorage),
  ];
  expect(await page.evaluate(readable)).toEqual([""]);

  await cluster.call("RevokeToken", { name: viewer.name });
  await expect(page.getByRole("heading", { name: "Sign in" })).toBeVisible();
});

test("signing out leaves no draft and no namespace, in any tab", async ({
  page,
  tenant,
  cluster,
}) => {
  await tenant.open("new-job");
  const other = await page.context().newPage();
  await other.goto(page.url());
  for (const tab of [other, page]) await editor(tab).fill("name: private-plan");
  await page.getByRole("button", { name: "Sign out" }).click();
  for (const tab of [other, page]) {
    await expect(tab).toHaveURL(`${cluster.url}/`);
    await expect(tab.getByRole("heading", { name: "Sign in" })).toBeVisible();
    expect(await tab.evaluate(() => sessionStorage.length)).toBe(0);
  }

  await signIn(page, cluster.adminToken);
  await expect(page.getByLabel("Namespace")).toHaveValue("default");
  await tenant.open("new-job");
  await expect(editor(page)).toHaveValue(/nightly-report/);
});

test("after a session ends, a draft comes back for its author only", async ({
  page,
  tenant,
  cluster,
}) => {
  const name = `other-${tenant.namespace}`;
  const { secret } = await cluster.call("CreateToken", { name, role: "ROLE_OPERATOR" });
  await tenant.open("new-job");
  await editor(page).fill("name: private-plan");
  for (const [token, text] of [
    [secret, /nightly-report/],
    [cluster.adminToken, /private-plan/],
  ] as const) {
    await page.context().clearCookies();
    await signIn(page, token);
    await expect(editor(page)).toHaveValue(text);
  }
});

test("the theme follows the system until one is chosen, under a strict policy", async ({
  page,
  tenant,
  cluster,
}) => {
  const policy = (await page.request.get(cluster.url)).headers()["content-security-policy"];
  expect(policy).toContain("default-src 'self'");
  expect(policy).not.toContain("unsafe");

  const [light, dark] = ["rgb(247, 248, 250)", "rgb(14, 16, 21)"];
  const body = page.locator("body");
  await tenant.open("");
  await expect(body).toHaveCSS("background-color", light);
  await page.emulateMedia({ colorScheme: "dark" });
  await expect(body).toHaveCSS("background-color", dark);
  await page.getByRole("button", { name: "Light theme" }).click();
  await page.reload();
  await expect(card(page, "Health")).toBeVisible();
  await expect(body).toHaveCSS("background-color", light);
});

test("a hidden page stops polling, and catches up when shown", async ({ page, tenant }) => {
  const setVisibility = (state: string) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "visibilityState", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
    }, state);
  await page.clock.install();
  await tenant.open("jobs");
  await expect(page.getByText("No jobs yet")).toBeVisible();
  await setVisibility("hidden");
  await tenant.apply("{name: arrived, run: {handler: noop}}");

  const fetches = await page.evaluateHandle(() => {
    const [calls, real] = [[] as unknown[], fetch];
    window.fetch = (...args) => (calls.push(args[0]), real(...args));
    return calls;
  });
  await page.clock.runFor(10_000);
  expect(await fetches.jsonValue()).toEqual([]);
  await setVisibility("visible");
  await expect(page.getByRole("link", { name: "arrived" })).toBeVisible();
});

test("duely dev needs no sign-in, and the console outlasts its restart", async ({ page }) => {
  const cluster = new Cluster();
  try {
    const dev = await cluster.dev();
    await page.goto(cluster.url);
    await page.getByRole("link", { name: "Create your first job" }).click();
    for (const [template, job] of [
      ["HTTP", "refresh-cache"],
      ["Pod", "pod-report"],
      ["Sharded", "review"],
      ["Map", "thumbnails"],
      ["Pipeline", "warehouse"],
      ["Cron", "nightly-report"],
    ] as const) {
      await button(page, template).click();
      await expect(card(page, job)).toContainText("valid");
    }
    await button(page, "Create").click();
    await expect(card(page, "Details")).toContainText("1, by console");

    await kill(dev);
    const outage = page.getByRole("alert").filter({ hasText: "This page is as it was" });
    await expect(outage).toContainText("does not answer");
    await expect(card(page, "Details")).toBeVisible();
    await cluster.dev();
    await expect(page.getByRole("alert")).toHaveCount(0);
  } finally {
    await cluster.stop();
  }
});
