import type { ChildProcess } from "node:child_process";
import { randomBytes } from "node:crypto";
import { test as base, expect, type Page } from "@playwright/test";
import type { Role, Submission } from "../src/api/types";
import { Cluster, kill } from "./cluster";

/** A fresh namespace, and a browser that is signed in to it as an admin. */
interface Tenant {
  namespace: string;
  /** Opens a page of the console, such as "runs?state=failed". */
  open(route: string): Promise<void>;
  /** With the admin's token, unless it is given another. */
  startWorker(token?: string): ChildProcess;
  startSample(): void;
  apply(text: string): Promise<void>;
  /** Calls the API in this namespace. */
  call: Cluster["call"];
  /** Signs the browser in with a new token for this namespace, and loads the page again. */
  become(role: Role): Promise<void>;
  /** Returns the run's id. */
  submit(job: string, more?: Partial<Submission>): Promise<string>;
}

const RECORD_TOASTS = `window.toastsShown = new Set();
  new MutationObserver(() => toastsShown.add(document.querySelector(".toasts > p")?.textContent))
    .observe(document, { subtree: true, childList: true, characterData: true })`;

/** A toast leaves after a few seconds, which a busy machine can miss, so this reads the record. */
export const expectToast = (page: Page, text: string) =>
  expect.poll(() => page.evaluate<string>("[...toastsShown].join()")).toContain(text);

export const test = base.extend<{ tenant: Tenant }, { cluster: Cluster }>({
  cluster: [
    // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from it
    async ({}, use) => {
      const cluster = new Cluster();
      try {
        await cluster.master("master-1", undefined, ["--webhook-secrets", "secrets"]);
        await use(cluster);
      } finally {
        await cluster.stop();
      }
    },
    { scope: "worker", timeout: 180_000 },
  ],

  // Every test also shows that no script fails, and that the console keeps to its content policy
  // and to the server that it came from.
  page: async ({ page }, use) => {
    const faults: string[] = [];
    let home: string | undefined;
    await page.exposeFunction("reportFault", (fault: string) => faults.push(fault));
    await page.addInitScript(`addEventListener("securitypolicyviolation", (event) =>
      reportFault(event.violatedDirective + " refused " + event.blockedURI))`);
    await page.addInitScript(RECORD_TOASTS);
    page.on("pageerror", (error) => faults.push(String(error.stack)));
    page.on("dialog", (dialog) => faults.push(`a script opened ${dialog.type()}`));
    page.on("request", (request) => {
      const { origin } = new URL(request.url());
      if (origin !== (home ??= origin)) faults.push(`a request went to ${request.url()}`);
    });
    await use(page);
    expect(faults).toEqual([]);
  },

  tenant: async ({ page, cluster }, use, info) => {
    const namespace = `team-${randomBytes(4).toString("hex")}`;
    const workers: ChildProcess[] = [];
    await cluster.call("PutNamespace", { name: namespace });
    await page.request.post(`${cluster.url}/v1/session`, {
      data: { token: cluster.adminToken },
      failOnStatusCode: true,
    });
    await use({
      namespace,
      async open(route) {
        await page.goto(
          `${cluster.url}/#/${route}${route.includes("?") ? "&" : "?"}ns=${namespace}`,
        );
      },
      startWorker(token) {
        const worker = cluster.worker(namespace, token);
        workers.push(worker);
        return worker;
      },
      startSample: () => workers.push(cluster.sample(namespace)),
      apply: (text) => cluster.apply(namespace, text),
      call: (method, request) => cluster.call(method, { namespace, ...request }),
      async become(role) {
        const name = `user-${randomBytes(4).toString("hex")}`;
        const token = { name, role, namespaces: [namespace] };
        const { secret } = await cluster.call("CreateToken", token);
        await page.request.post(`${cluster.url}/v1/session`, { data: { token: secret } });
        await page.reload();
      },
      async submit(job, more) {
        const { runs } = await cluster.call("Submit", { namespace, runs: [{ job, ...more }] });
        return runs[0]!.id;
      },
    });
    await Promise.all(workers.map(kill));
    if (info.status !== info.expectedStatus) console.log(cluster.logs());
  },
});

export const button = (page: Page, name: string) =>
  page.getByRole("main").getByRole("button", { name, exact: true });
export const card = (page: Page, name: string) => page.getByRole("region", { name, exact: true });
export const row = (page: Page, text: string) => page.getByRole("row").filter({ hasText: text });
export const runState = (page: Page) => page.locator(".page-title .state");

/** Presses the open dialog's button, and waits until the change is made. */
export async function agree(page: Page, verb: string) {
  await page.getByRole("dialog").getByRole("button", { name: verb, exact: true }).click();
  await expect(page.getByRole("dialog")).toBeHidden();
}

export const dialog = (page: Page) => page.getByRole("dialog");
export const editor = (page: Page) => page.getByRole("textbox", { name: "Job file" });
/** The page's own notices, without the one about the connection. */
export const notice = (page: Page) => page.locator("main > .notice");
export const connection = (page: Page) => page.getByRole("status", { name: "Connection" });
export const warnings = (page: Page) => card(page, "Warnings about your changes");

export async function signIn(page: Page, token: string) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}
