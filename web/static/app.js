// Progressive enhancement only: every page works without this script.

const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];

// Menus close on Escape, and on a click outside them.
const closeMenus = (clickTarget) =>
  queryAll("details.menu[open]").forEach((menu) => (menu.open = menu.contains(clickTarget)));
document.addEventListener("click", (event) => closeMenus(event.target));
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  document.querySelector("details.menu[open] > summary")?.focus();
  closeMenus(null);
});

document.querySelector("#zones")?.append(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => new Option(zone)));
document.querySelector("form[data-submit]")?.submit();
queryAll("[data-print]").forEach((button) => Object.assign(button, { hidden: false, onclick: () => print() }));
document.addEventListener("submit", (event) => {
  const confirmationMessage = event.submitter?.dataset.confirm;
  if (confirmationMessage && !confirm(confirmationMessage)) event.preventDefault();
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  const code = button.querySelector("code") ?? button.parentElement.querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.dataset.copied = "Copied";
  } catch {
    // The Clipboard API is unavailable over plain HTTP.
    getSelection().selectAllChildren(code);
    button.dataset.copied = "Selected";
  }
  setTimeout(() => delete button.dataset.copied, 1500);
});

// A tab link reloads the same page. Restores the scroll position instead of scrolling to the link's fragment.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-stay]");
  if (!link) return;
  link.hash = "";
  sessionStorage.setItem("stay", JSON.stringify([link.href, scrollY]));
});
{
  const [savedUrl, savedScrollY] = JSON.parse(sessionStorage.getItem("stay") ?? "[]");
  sessionStorage.removeItem("stay");
  if (savedUrl === location.href) scrollTo(0, savedScrollY);
}

// A chart is a single tab stop, and the arrow keys move the focus between its columns.
const collapseChartTabStops = () => queryAll(".columns > a:not(:last-child)").forEach((column) => (column.tabIndex = -1));
collapseChartTabStops();
document.addEventListener("keydown", (event) => {
  const siblingProperty = { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" }[event.key];
  if (siblingProperty && event.target.matches(".columns > a")) event.target[siblingProperty]?.focus();
});

// Polling intervals for the request list and the totals.
const ROWS_POLL_INTERVAL_MS = 5000;
const TOTALS_POLL_INTERVAL_MS = 60000;
// The delay before the next poll is at least this multiple of the last poll's duration, to limit server load.
const POLL_BACKOFF_FACTOR = 20;

const liveControl = document.querySelector("[data-live]");
const isPaused = () => document.hidden || liveControl.getAttribute("aria-pressed") === "false";

async function fetchPage(url) {
  const response = await fetch(url);
  if (response.redirected) location.reload();
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Replaces `region` with the same id's element in `page`, unless it contains a hovered link, the focus or a selection.
function replaceRegion(region, page) {
  const replacement = page.getElementById(region.id);
  const hasSelection = !getSelection().isCollapsed && region.contains(getSelection().anchorNode);
  if (replacement && !hasSelection && !region.querySelector("a:hover, :focus")) region.replaceWith(replacement);
}

// Calls `refresh` every `intervalMs` while polling is not paused. Calls never overlap.
function startPolling(intervalMs, refresh) {
  let nextPollTime = performance.now() + intervalMs;
  setInterval(async () => {
    const startTime = performance.now();
    if (startTime < nextPollTime || isPaused()) return;
    nextPollTime = Infinity;
    // A failed refresh leaves the page unchanged until the next poll.
    await refresh().catch(() => {});
    nextPollTime = performance.now() + Math.max(intervalMs, POLL_BACKOFF_FACTOR * (performance.now() - startTime));
  }, 1000);
}

if (liveControl) {
  liveControl.hidden = false;
  if (liveControl.matches("button")) {
    liveControl.addEventListener("click", () => {
      liveControl.textContent = isPaused() ? "Live" : "Paused";
      liveControl.setAttribute("aria-pressed", isPaused());
    });
    startPolling(TOTALS_POLL_INTERVAL_MS, async () => {
      const page = await fetchPage(location.href);
      queryAll("[data-refresh]").forEach((region) => replaceRegion(region, page));
      collapseChartTabStops();
    });
  }
  startPolling(ROWS_POLL_INTERVAL_MS, async () => {
    const page = await fetchPage(liveControl.dataset.live);
    const [listing, links] = [document.querySelector("#listing"), queryAll(".when a", page)];
    if (!listing) return links.length > 0 && location.reload();
    const previousHrefs = new Set(queryAll(".when a", listing).map((link) => link.getAttribute("href")));
    const isNew = (link) => !previousHrefs.has(link.getAttribute("href"));
    links.forEach((link) => link.closest("tr").classList.toggle("fresh", isNew(link)));
    replaceRegion(listing, page);
  });
}
