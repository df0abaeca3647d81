// Test support: starts meterbook on a temporary data directory, and a browser that records page errors.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import axe from "axe-core";
import { chromium } from "playwright-core";

export const ADMIN_KEY = "test-admin-key-0123456789abcdef";
const CATALOG_PATH = fileURLToPath(new URL("../../suite/support/prices.toml", import.meta.url));
const TIMEOUT_MS = 120_000;

async function findFreePort() {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = listener.address();
  await new Promise((resolve) => listener.close(resolve));
  return port;
}

/** Starts `meterbook serve` under the path prefix /billing, so that a link without the prefix fails a test. */
export async function startServer(...options) {
  const dataDirectory = await mkdtemp(join(tmpdir(), "meterbook-browser-"));
  const address = `127.0.0.1:${await findFreePort()}`;
  const url = `http://${address}/billing`;
  const child = spawn(
    process.env.METERBOOK_BINARY,
    ["serve", "--listen", address, "--public-url", url, "--data-dir", dataDirectory, "--prices", CATALOG_PATH, ...options],
    { env: { ...process.env, METERBOOK_ADMIN_KEY: ADMIN_KEY }, stdio: ["ignore", "ignore", "inherit"] },
  );
  const exited = once(child, "exit");
  const stop = async () => {
    child.kill();
    await exited;
    await rm(dataDirectory, { recursive: true });
  };
  const deadline = Date.now() + TIMEOUT_MS;
  while (!(await fetch(`${url}/readyz`).catch(() => null))?.ok) {
    if (child.exitCode !== null || Date.now() > deadline) {
      await stop();
      throw new Error(`meterbook serve did not become ready at ${url} (exit code: ${child.exitCode})`);
    }
    await sleep(100);
  }
  const postJson = async (path, body) => {
    const headers = { authorization: `Bearer ${ADMIN_KEY}` };
    return (await fetch(url + path, { method: "POST", headers, body: JSON.stringify(body) })).json();
  };
  return { url, postJson, stop };
}

export function startBrowser() {
  const offlineFlags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"];
  return chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic", ...offlineFlags] });
}

/** Opens a page in a new context. `errors` collects its console errors, exceptions and non-loopback requests. */
export async function openPage(browser) {
  const context = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"] });
  context.setDefaultTimeout(TIMEOUT_MS / 2);
  const [page, errors] = [await context.newPage(), []];
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("request", (request) => /^https?:\/\/(?!127\.0\.0\.1:)/.test(request.url()) && errors.push(request.url()));
  return { page, errors };
}

/** Returns a description of each serious or critical axe-core violation, and of any horizontal overflow. */
export async function findAccessibilityViolations(page) {
  await page.evaluate(axe.source);
  return page.evaluate(async () => {
    const { violations } = await window.axe.run({ resultTypes: ["violations"], preload: false });
    const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
    const { scrollWidth, clientWidth } = document.documentElement;
    const overflow = scrollWidth > clientWidth ? [`the page is ${scrollWidth} px wide`] : [];
    return [...serious.map(({ id, nodes }) => `${id}: ${nodes[0].html}`), ...overflow];
  });
}
