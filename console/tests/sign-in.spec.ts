// Signing in at a real provider, with two masters behind one address, and the page of tokens.
import { execFile, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { readFileSync, statSync } from "node:fs";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { expect, test, type Page } from "@playwright/test";
import { BIN, Cluster } from "./cluster";
import { agree, button, dialog, row } from "./fixtures";
import { startProvider } from "./provider";

const ROLES = ["platform=admin", "shop-team=operator:shop", "everyone=viewer:shop,bank"];

let cluster: Cluster;
let provider: Awaited<ReturnType<typeof startProvider>>;
let url: string;
const masters: { child: ChildProcess; url: string }[] = [];

/** Sends each request to the next master. */
let turn = 0;
const balancer = createServer((near, answer) => {
  const { method, headers } = near;
  const target = `${masters[turn++ % masters.length]?.url}${near.url}`;
  const far = request(target, { method, headers, agent: false }, (response) => {
    response.pipe(answer.writeHead(response.statusCode ?? 502, response.headers));
  });
  near.pipe(far.on("error", () => answer.destroy()));
});

test.use({ ignoreHTTPSErrors: true });

test.beforeAll(async () => {
  cluster = new Cluster();
  await once(balancer.listen(0, "127.0.0.1"), "listening");
  url = `http://127.0.0.1:${(balancer.address() as AddressInfo).port}`;
  provider = await startProvider(cluster.dir, url);
  const flags = [...provider.flags, ...ROLES.map((role) => `--oidc-role=${role}`)];
  for (const name of ["master-1", "master-2"]) {
    masters.push({ child: await cluster.master(name, undefined, flags), url: cluster.url });
  }
  for (const name of ["shop", "bank"]) {
    await cluster.call("PutNamespace", { name });
    await cluster.apply(name, "{name: report, run: {handler: noop}}");
  }
});

test.afterAll(async () => {
  balancer.close().closeAllConnections();
  provider.stop();
  await cluster.stop();
});

async function logIn(page: Page, name: string) {
  await page.getByLabel("Login").fill(name);
  await page.getByRole("button", { name: "Log in" }).click();
}

async function goToProvider(page: Page, route: string) {
  await page.goto(`${url}/#/${route}`);
  await page.getByRole("button", { name: "Continue with single sign-on" }).click();
  await expect(page.getByLabel("Login")).toBeVisible();
}

/** Runs the command at the last master. `url` is the first one that it prints. */
function duely(...args: string[]) {
  const env = { XDG_CONFIG_HOME: cluster.dir, DUELY_SERVER: cluster.url };
  let child!: ChildProcess;
  const output = new Promise<string>((done) => {
    child = execFile(join(BIN, "duely"), args, { env, timeout: 120_000 }, (_, out, errors) =>
      done(out + errors),
    );
  });
  const url = new Promise<string>((found) => {
    let text = "";
    // If it ends without one, going to its output fails and shows that.
    void output.then(found);
    child.stderr?.on("data", (piece) => {
      const match = /(https:\S+)\n/.exec((text += String(piece)));
      if (match) found(match[1]!);
    });
  });
  return { child, output, url };
}

test("a person with no role is told why, and one with some has each in its place", async ({
  page,
}) => {
  await goToProvider(page, "");
  await logIn(page, "eve");
  await expect(page.getByRole("alert")).toHaveText(
    "no group of eve@example.com maps to a role: the provider lists sales",
  );
  await page.context().clearCookies();

  await goToProvider(page, "jobs?ns=bank");
  await logIn(page, "ann");
  await expect(page).toHaveURL(`${url}/#/jobs?ns=bank`);
  await expect(page.locator(".me")).toHaveText("ann@example.comviewer");
  await expect(button(page, "Run")).toBeDisabled();
  await page.getByLabel("Namespace").selectOption("shop");
  await expect(page.locator(".me")).toHaveText("ann@example.comoperator");
  await expect(button(page, "Run")).toBeEnabled();
  await expect(page.getByRole("link", { name: "Tokens" })).toBeHidden();

  // Signing out ends the session itself, so a copy of the cookie is of no use.
  const cookies = await page.context().cookies(url);
  await page.getByRole("button", { name: "Sign out" }).click();
  await expect(page.getByRole("heading", { name: "Sign in" })).toBeVisible();
  await page.context().addCookies(cookies);
  await page.reload();
  await expect(page.getByRole("alert")).toContainText("the session of ann@example.com was ended");
});

test("duely login stores a session for that server, and logout ends it", async ({ page }) => {
  const login = duely("login", "--no-browser");
  await page.goto(await login.url);
  await logIn(page, "ann");
  await expect(page.getByText("go back to the terminal")).toBeVisible();
  expect(await login.output).toContain("operator in shop; viewer in shop,bank");
  const file = join(cluster.dir, "duely/logins.json");
  expect(statSync(file).mode & 0o777).toBe(0o600);
  const secret = (JSON.parse(readFileSync(file, "utf8")) as Record<string, string>)[cluster.url]!;

  await duely("job", "pause", "report", "-n", "shop").output;
  const { entries } = await cluster.call("ListAudit", { namespace: "shop", action: "job.pause" });
  expect(entries.map(({ actor }) => actor)).toEqual(["ann@example.com"]);
  expect(await duely("job", "pause", "report", "-n", "bank").output).toContain(
    'ann@example.com has the role viewer in namespace "bank"',
  );
  expect(await duely("runs", "--server", masters[0]!.url).output).toContain("needs a token");
  expect(await duely("logout").output).toContain("Signed out");
  expect(await duely("runs").output).toContain("needs a token");
  expect(await duely("runs", "--token", secret).output).toContain("was ended at");

  // A browser on another machine cannot reach the command, so its last address is pasted.
  const remote = duely("login", "--no-browser");
  let address = await remote.url;
  while (address.startsWith("https:") || address.startsWith(url)) {
    const { location } = (await page.request.get(address, { maxRedirects: 0 })).headers();
    address = new URL(location!, address).href;
  }
  remote.child.stdin?.write(`${address}\n`);
  expect(await remote.output).toContain("Signed in as ann@example.com");
});

test("a sign-in outlasts a failover and a change of keys, and an admin manages tokens", async ({
  page,
}, info) => {
  await goToProvider(page, "tokens");
  const leader = masters.shift()!.child;
  leader.kill("SIGTERM");
  await once(leader, "exit");
  provider.changeKey();
  await logIn(page, "bob");
  await expect(row(page, "bob@example.com")).toContainText("admin in every namespace");

  async function takeSecret(verb: string) {
    await dialog(page).getByRole("button", { name: verb }).click();
    const secret = await page.getByRole("textbox", { name: "Secret" }).inputValue();
    await agree(page, "Close");
    return secret;
  }
  await button(page, "Create a token").click();
  await dialog(page).getByLabel("Name", { exact: true }).fill("nightly");
  const first = await takeSecret("Create");
  await row(page, "nightly").getByRole("button", { name: "Rotate" }).click();
  const second = await takeSecret("Rotate");
  for (const secret of [first, second]) {
    expect(await duely("runs", "--token", secret).output).not.toContain("error");
  }
  // Its last use, its expiry and the end of the overlap.
  await page.reload();
  await expect(row(page, "nightly").locator("time")).toHaveCount(3);
  await page.screenshot({ path: info.outputPath("tokens.png") });
  await row(page, "nightly").getByRole("button", { name: "Revoke" }).click();
  await agree(page, "Revoke");
  expect(await duely("runs", "--token", first).output).toContain("was revoked at");

  await row(page, "bob@example.com").getByRole("button", { name: "End sessions" }).click();
  await dialog(page).getByRole("button", { name: "Sign out" }).click();
  await expect(page.getByRole("alert")).toContainText("the session of bob@example.com was ended");
  await page.screenshot({ path: info.outputPath("sign-in.png") });
});
