// Keeps the parts of a page that have `data-live` up to date.
//
// It polls. A stream for each tab would use up the six connections that a browser allows a site.

import { find, sleep } from "./api.js";

const FAST_POLL_MS = 700;
const POLL_MS = 3000;
/** Elements that scripts fill in, which a refresh must not overwrite. */
const CLIENT_OWNED = "output, [data-own], [data-panel]";

let latestRefresh = 0;

export async function keepLive() {
  for (;;) {
    await sleep(document.querySelector("[data-pace=quick]") ? FAST_POLL_MS : POLL_MS);
    if (!document.hidden) await refresh();
  }
}

export async function refresh() {
  const thisRefresh = ++latestRefresh;
  const response = await fetch(location.href).catch(() => null);
  const html = await response?.text().catch(() => null);
  // A later refresh has begun, so this response is stale.
  if (thisRefresh !== latestRefresh) return;
  const outage = find(document, "#outage", HTMLElement);
  const message = response?.status === 401 ? "You are signed out. Load the page again." : "The console cannot be reached. Jobs go on, and this page will catch up.";
  outage.hidden = Boolean(html && response && response.status !== 401 && response.status < 500);
  if (!outage.hidden && outage.textContent !== message) outage.textContent = message;
  if (!html || !response?.ok) return;

  const fresh = new DOMParser().parseFromString(html, "text/html");
  const page = document.documentElement;
  const wasAtEnd = scrollY > 0 && page.scrollHeight - scrollY - innerHeight < 40;
  for (const part of document.querySelectorAll("[data-live]")) {
    const rendered = fresh.getElementById(part.id);
    if (rendered) update(part, rendered);
  }
  document.title = fresh.title;
  if (wasAtEnd && document.querySelector("[data-pace=quick] #conversation")) scrollTo(0, page.scrollHeight);
  document.dispatchEvent(new Event("rendered"));
}

/**
 * Patches an element to match another, which keeps the focus, typed text and open `details`.
 * @param {Element} old
 * @param {Element} rendered
 */
export function update(old, rendered) {
  for (const name of new Set([...old.getAttributeNames(), ...rendered.getAttributeNames()])) {
    const value = rendered.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
    if (name === "checked" && old instanceof HTMLInputElement) old.checked = value !== null;
  }
  let next = old.firstChild;
  for (const child of [...rendered.childNodes]) {
    const candidates = keyOf(child) ? [...siblingsFrom(next)] : next ? [next] : [];
    const same = candidates.find((node) => isSame(node, child));
    if (!same) {
      old.insertBefore(child, next);
      continue;
    }
    for (const passed of siblingsFrom(next)) {
      if (passed === same) break;
      passed.remove();
    }
    next = same.nextSibling;
    if (same instanceof Element && child instanceof Element) {
      if (!same.matches(CLIENT_OWNED) && !same.isEqualNode(child)) update(same, child);
    } else if (same.nodeValue !== child.nodeValue) {
      same.nodeValue = child.nodeValue;
    }
  }
  for (const rest of siblingsFrom(next)) rest.remove();
}

/**
 * The key by which nodes are matched, so that a focused button never turns into another action.
 * @param {Node} node
 */
function keyOf(node) {
  return node instanceof HTMLElement ? node.id || node.dataset.api || node.dataset.panel || "" : "";
}

/**
 * @param {Node} a
 * @param {Node} b
 */
function isSame(a, b) {
  return a.nodeName === b.nodeName && keyOf(a) === keyOf(b);
}

/** @param {ChildNode | null} node */
function* siblingsFrom(node) {
  while (node) {
    const current = node;
    node = node.nextSibling;
    yield current;
  }
}
