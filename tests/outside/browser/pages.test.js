import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { after, before, test } from "node:test";

import { ADMIN_KEY, findAccessibilityViolations, openPage, startBrowser, startServer } from "./support.js";

const HOUR_MS = 3_600_000;
const LONG_NAME = "a-name-that-goes-on-".repeat(10);
const buildUsage = (prompt, cached, output) => ({
  prompt_tokens: prompt,
  completion_tokens: output,
  prompt_tokens_details: { cached_tokens: cached },
});
const buildEvent = (request_id, hoursAgo, overrides) => ({
  request_id,
  timestamp: Date.now() - Math.round(hoursAgo * HOUR_MS),
  account: "acme",
  model: "example-flat",
  key_id: "app",
  usage: buildUsage(10_000, 9_880, 300),
  ...overrides,
});
const buildSeedEvents = () => [
  ...Array.from({ length: 30 }, (_, index) =>
    buildEvent(`req_${index}`, 1 + index, { session: "s1", tags: { team: "data" } }),
  ),
  buildEvent("euro", 2.5, { account: "globex", model: "glm-5.2", usage: buildUsage(9_372, 9_344, 0) }),
  buildEvent("estimated", 3.5, { account: "pro-customer", estimated: true }),
  buildEvent(LONG_NAME, 4.5, { account: LONG_NAME, model: LONG_NAME, session: LONG_NAME, cache_markers_dropped: true }),
  buildEvent("rejected", 1, { usage: null }),
];

let server, browser, embeddingServer;

before(async () => {
  // A second origin, which embeds its `url` query parameter in an iframe.
  embeddingServer = createServer((request, response) => {
    const frameUrl = new URL(request.url, "http://host").searchParams.get("url");
    response.setHeader("content-type", "text/html").end(`<iframe src="${frameUrl}"></iframe>`);
  }).listen(0, "127.0.0.1");
  await once(embeddingServer, "listening");
  embeddingServer.url = `http://127.0.0.1:${embeddingServer.address().port}`;
  server = await startServer("--frame-ancestors", embeddingServer.url);
  browser = await startBrowser();
  assert.equal((await server.postJson("/api/v1/events", buildSeedEvents())).accepted, 33);
});

after(async () => {
  await browser?.close();
  await server?.stop();
  embeddingServer.close();
});

/** Defines a test that signs in, opens `path`, runs `body`, and asserts that the browser recorded no errors. */
function testSignedIn(name, path, body) {
  test(name, async () => {
    const { page, errors } = await openPage(browser);
    await page.clock.install();
    await page.goto(server.url + path);
    await page.getByLabel("Key").fill(ADMIN_KEY);
    await page.keyboard.press("Enter");
    await page.waitForURL(server.url + path);
    await body(page, errors);
    assert.deepEqual(errors, []);
    await page.context().close();
  });
}

testSignedIn("the usage page filters, paginates, exports CSV and links to a receipt", "/usage", async (page) => {
  await page.getByRole("link", { name: "acme", exact: true }).click();
  await page.waitForURL(/\/usage\?account=acme$/);
  assert.equal(await page.locator("td.tokens").count(), 25);
  await page.getByRole("link", { name: "Next page" }).click();
  await page.waitForURL(/cursor=/);
  assert.deepEqual(await page.locator("td.id").allInnerTexts(), [25, 26, 27, 28, 29].map((index) => `req_${index}`));
  assert.equal(await page.locator("td.tokens").first().innerText(), "120 · 9,880 cached · 300");

  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Export CSV").click()]);
  const csv = await readFile(await download.path(), "utf8");
  assert.ok(csv.startsWith("\ufeff"));
  assert.equal(csv.split("\n").filter((line) => line.includes(",0.004616,")).length, 30);

  await page.locator("td.when a").first().click();
  await page.waitForURL(/\/request\?id=req_25/);
  assert.match(await page.locator(".bill .total").innerText(), /Cost\s+\$0\.004616/);
  await page.locator("h1 button").click();
  await page.locator("[data-copied=Copied]").waitFor();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "req_25");

  await page.getByRole("button", { name: "Sign out" }).click();
  await page.waitForURL(/\/sign-in$/);
});

testSignedIn("the menus, the chart and the search work by keyboard", "/usage?period=7d", async (page) => {
  await page.locator("summary", { hasText: "Filter" }).press("Enter");
  await page.getByLabel("Value").fill("glm-5.2");
  await page.keyboard.press("Enter");
  await page.waitForURL(/\/usage\?period=7d&model=glm-5.2$/);
  assert.deepEqual(await page.locator("td.cost").allInnerTexts(), ["€0.0026004"]);

  await page.locator("summary", { hasText: "Last 7 days" }).press("Enter");
  await page.keyboard.press("Escape");
  assert.equal(await page.getByLabel("Time zone").isVisible(), false);
  await page.keyboard.press("Enter");
  await page.getByLabel("Time zone").fill("Asia/Dhaka");
  await page.keyboard.press("Enter");
  await page.waitForURL(/tz=Asia%2FDhaka/);

  await page.locator(".columns > a").last().press("ArrowLeft");
  assert.ok(await page.locator(".columns > a:nth-child(6) .tip").isVisible());
  await page.keyboard.press("Enter");
  await page.waitForURL(/from=[\d-]{10}&to=[\d-]{10}$/);

  await page.goto(`${server.url}/usage`);
  await page.getByRole("searchbox").fill(" euro ");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "euro" }).waitFor();
});

testSignedIn("polling shows new requests unless the tab is hidden", "/usage?account=new-account", async (page) => {
  const sendEvent = (id) => server.postJson("/api/v1/events", buildEvent(id, 0, { account: "new-account" }));
  await page.getByText("No requests match").waitFor();
  await sendEvent("first");
  await page.locator("td.id", { hasText: "first" }).waitFor();
  await page.waitForLoadState();

  await page.evaluate(() => {
    Object.defineProperty(document, "hidden", { value: true, configurable: true });
    const { fetch } = window;
    window.fetchCount = 0;
    window.fetch = (url) => (window.fetchCount++, fetch(url));
  });
  await sendEvent("second");
  await page.clock.runFor("02:00");
  assert.equal(await page.evaluate(() => window.fetchCount), 0);
  await page.evaluate(() => delete document.hidden);
  await page.locator("td.id", { hasText: "second" }).waitFor();
  await page.locator(".stat b", { hasText: /^2$/ }).waitFor();
  assert.ok(await page.evaluate(() => window.fetchCount > 0), "the page reloaded instead of polling");
});

testSignedIn("a key is created, shown once and revoked", "/keys", async (page) => {
  await page.getByLabel("Name").fill("finance");
  await page.getByLabel("All accounts").check();
  await page.getByRole("button", { name: "Make the key" }).click();
  assert.match(await page.locator("#secret code").innerText(), /^mb_read_/);
  await page.waitForLoadState();
  await page.reload();
  assert.equal(await page.locator("#secret").count(), 0);
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Revoke", exact: true }).click();
  await page.getByText("Revoked").waitFor();
});

test("a sign-in link opens its account, directly or in an allowed origin's iframe", async () => {
  const createLink = async () => (await server.postJson("/api/v1/sign-in-links", { account: "globex" })).url;
  const { page, errors } = await openPage(browser);
  await page.goto(await createLink());
  await page.getByRole("button", { name: "Open the dashboard" }).click();
  await page.waitForURL(`${server.url}/usage`);
  assert.deepEqual(await page.locator("td.id").allInnerTexts(), ["euro"]);

  await page.context().clearCookies();
  await page.goto(`${embeddingServer.url}/?${new URLSearchParams({ url: await createLink() })}`);
  await page.frameLocator("iframe").getByText("€0.0026004").waitFor();
  assert.deepEqual(errors, []);
});

testSignedIn("no page has axe violations or overflow in any theme or width", "/usage", async (page, errors) => {
  const navigationUrls = await page.locator(".masthead nav a").evaluateAll((links) => links.map((link) => link.href));
  const extraPaths = ["/request?id=req_3", `/request?id=${LONG_NAME}`, "/usage?user=nobody", "/sign-in", "/nowhere"];
  const violations = [];
  for (const url of [...navigationUrls, ...extraPaths.map((path) => server.url + path)]) {
    const name = url.slice(server.url.length + 1, server.url.length + 25).replace(/\W/g, "-");
    assert.equal((await page.goto(url)).status(), name === "nowhere" ? 404 : 200);
    for (const [colorScheme, width] of [["light", 1280], ["dark", 1280], ["dark", 375], ["light", 375]]) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize({ width, height: 800 });
      if (process.env.SCREENSHOTS) {
        await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${colorScheme}-${width}.png`, fullPage: true });
      }
      // One combination also checks the content of collapsed <details> elements.
      if (colorScheme === "light" && width === 375) {
        const disclosures = page.locator("details:first-of-type");
        await disclosures.evaluateAll((elements) => elements.forEach((details) => (details.open = true)));
      }
      const pageViolations = await findAccessibilityViolations(page);
      violations.push(...pageViolations.map((violation) => `${name}, ${colorScheme}, ${width}: ${violation}`));
    }
  }
  assert.deepEqual(violations, []);
  assert.match(errors.pop(), /404/);
});
