import { defineConfig } from "@playwright/test";
import { findBrowser } from "./tests/browsers";

export default defineConfig({
  testDir: "tests",
  reporter: "list",
  forbidOnly: true,
  // One worker, so that one cluster serves every test. Each test has a namespace of its own.
  workers: 1,
  timeout: 180_000,
  expect: { timeout: 60_000 },
  use: {
    actionTimeout: 60_000,
    viewport: { width: 1440, height: 900 },
    timezoneId: "Asia/Tokyo",
    screenshot: "only-on-failure",
    launchOptions: {
      executablePath: findBrowser("CHROMIUM", "chromium"),
      args: ["--disable-gpu", "--disable-quic"],
    },
  },
});
