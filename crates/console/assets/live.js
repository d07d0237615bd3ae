// Keeps the parts of a page that have `data-live` as the console would draw them now.
//
// It polls. A stream for each tab would use up the six connections that a browser allows a site.

import { find, sleep } from "./api.js";

const QUICK_MS = 700;
const USUAL_MS = 3000;
/** What scripts fill in, and the console's drawing must not undo. */
const OWN = "output, [data-own], [data-panel]";

let turn = 0;

export async function keepLive() {
  for (;;) {
    await sleep(document.querySelector("[data-pace=quick]") ? QUICK_MS : USUAL_MS);
    if (!document.hidden) await refresh();
  }
}

export async function refresh() {
  const mine = ++turn;
  const response = await fetch(location.href).catch(() => null);
  const html = await response?.text().catch(() => null);
  // An answer that was overtaken would put the page back.
  if (mine !== turn) return;
  const outage = find(document, "#outage", HTMLElement);
  const trouble = response?.status === 401 ? "You are signed out. Load the page again." : "The console cannot be reached. Jobs go on, and this page will catch up.";
  outage.hidden = Boolean(html && response && response.status !== 401 && response.status < 500);
  if (!outage.hidden && outage.textContent !== trouble) outage.textContent = trouble;
  if (!html || !response?.ok) return;

  const fresh = new DOMParser().parseFromString(html, "text/html");
  const page = document.documentElement;
  const wasAtEnd = scrollY > 0 && page.scrollHeight - scrollY - innerHeight < 40;
  for (const part of document.querySelectorAll("[data-live]")) {
    const drawn = fresh.getElementById(part.id);
    if (drawn) update(part, drawn);
  }
  document.title = fresh.title;
  if (wasAtEnd && document.querySelector("[data-pace=quick] #conversation")) scrollTo(0, page.scrollHeight);
  document.dispatchEvent(new Event("drawn"));
}

/**
 * Makes an element like another in place, which keeps the focus, what is typed and what is unfolded.
 * @param {Element} old
 * @param {Element} drawn
 */
export function update(old, drawn) {
  for (const name of new Set([...old.getAttributeNames(), ...drawn.getAttributeNames()])) {
    const value = drawn.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
    if (name === "checked" && old instanceof HTMLInputElement) old.checked = value !== null;
  }
  let next = old.firstChild;
  for (const child of [...drawn.childNodes]) {
    const candidates = keyOf(child) ? [...following(next)] : next ? [next] : [];
    const same = candidates.find((node) => isSame(node, child));
    if (!same) {
      old.insertBefore(child, next);
      continue;
    }
    for (const passed of following(next)) {
      if (passed === same) break;
      passed.remove();
    }
    next = same.nextSibling;
    if (same instanceof Element && child instanceof Element) {
      if (!same.matches(OWN) && !same.isEqualNode(child)) update(same, child);
    } else if (same.nodeValue !== child.nodeValue) {
      same.nodeValue = child.nodeValue;
    }
  }
  for (const rest of following(next)) rest.remove();
}

/**
 * A button must never come to stand for another action while it has the focus.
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
function* following(node) {
  while (node) {
    const current = node;
    node = node.nextSibling;
    yield current;
  }
}
