import { expect } from "@playwright/test";
import { kill } from "./cluster";
import { agree, button, card, dialog, row, test } from "./fixtures";

test("a worker shows its caps, and its slots are changed", async ({ page, tenant, cluster }) => {
  const worker = cluster.worker(tenant.namespace, undefined, ["--handler-slots", "shell=2"]);
  try {
    await tenant.open("workers");
    await expect(row(page, "worker-1")).toContainText("shell 0/2");
    await button(page, "Slots").click();
    await dialog(page).getByLabel("Slots").fill("9");
    await agree(page, "Set");
    await expect(row(page, "worker-1")).toContainText(/0\s*(\/|of)\s*9/);
  } finally {
    await kill(worker);
  }
});

test("a limit is made adaptive, and attempts get a longest age", async ({ page, tenant }) => {
  await tenant.call("SetLimit", { name: "api", value: 30 });
  await tenant.open("limits");
  await button(page, "Change").click();
  await dialog(page).getByLabel("Adapts up to").fill("20");
  await dialog(page).getByLabel("Adapts down to").fill("2");
  await agree(page, "Set");
  await expect(row(page, "api")).toContainText("2 to 20");
  expect((await tenant.call("ListLimits", {})).limits[0]?.value).toBe(20);

  for (const [minutes, shown] of [
    ["90", /stopped at 1\s?h\s?30/],
    ["", /No longest age/],
  ] as const) {
    await button(page, "Set the age").click();
    await dialog(page).getByLabel("Minutes").fill(minutes);
    await agree(page, "Set");
    await expect(card(page, "Longest attempt")).toContainText(shown);
  }
});
