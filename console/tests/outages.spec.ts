// The console while masters freeze and fail. Each test has a cluster of its own.
import { expect } from "@playwright/test";
import { Cluster, etcdRelay, kill, until } from "./cluster";
import {
  agree,
  button,
  card,
  connection,
  dialog,
  runState,
  signIn,
  test as base,
} from "./fixtures";

const test = base.extend<{ own: Cluster }>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from it
  own: async ({}, use, info) => {
    const cluster = new Cluster();
    await use(cluster);
    if (info.status !== info.expectedStatus) console.log(cluster.logs());
    await cluster.stop();
  },
});

test("a frozen master is reported before any call gives up", async ({ page, own }) => {
  const dev = await own.dev();
  await own.apply("default", "{name: idle, run: {handler: noop}}");
  await page.goto(`${own.url}/#/jobs/idle`);
  await button(page, "Pause").click();
  dev.kill("SIGSTOP");
  // A call that reached its deadline would say "does not answer" instead.
  await expect(page.locator(".outage")).toContainText(/has not answered.*This page is as it was/);
  await dialog(page).getByRole("button", { name: "Pause" }).click();
  await expect(dialog(page)).toContainText("has not answered yet");

  dev.kill("SIGCONT");
  await expect(button(page, "Resume")).toBeVisible();
  await expect(connection(page)).toBeEmpty();
});

test("on a standby, the console follows a run through a failover", async ({ page, own }) => {
  const leader = await own.master("first");
  const firstUrl = own.url;
  const etcd = await etcdRelay();
  await own.master("second", etcd.url);
  own.worker("default");
  const shell = `echo before; ${until("go")}; echo after`;
  await own.apply("default", JSON.stringify({ name: "long", lost_after: "5m", run: { shell } }));
  await page.goto(`${own.url}/#/jobs/long`);
  await signIn(page, own.adminToken);
  await button(page, "Run now").click();
  await agree(page, "Run");
  const log = page.getByRole("log");
  await expect(log).toHaveText("before");

  const onLeader = await page.context().newPage();
  await onLeader.goto(firstUrl);
  await expect(card(onLeader, "Masters")).toContainText("second");

  // Without etcd the standby cannot take over, so the gap lasts until the test has seen it.
  etcd.cut();
  await kill(leader);
  await expect(connection(page)).toContainText("No master leads");
  await expect(log).toHaveText("before");
  await expect(card(page, "Log").getByText("live", { exact: true })).toBeHidden();
  await expect(connection(onLeader)).toContainText(`second at ${new URL(own.url).host}`);
  await onLeader.close();
  etcd.restore();
  own.touch("go");
  await expect(runState(page)).toHaveText("succeeded");
  await expect(log).toHaveText("before after");
  await expect(connection(page)).toBeEmpty();

  await page.getByRole("link", { name: "long" }).click();
  await button(page, "Pause").click();
  await agree(page, "Pause");
  await page.getByRole("link", { name: "Overview" }).click();
  await expect(card(page, "Health")).toContainText("second leads");
});
