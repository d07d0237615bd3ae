// Keeps the page up to date, by asking for it again.
//
// It polls. A stream for each tab would use up the six connections that a browser allows a site.

import { find, readFormToken, sleep } from "./dom.js";
import { morphChildren, track } from "./morph.js";
import { keepSteady, updateSteadily } from "./pointer.js";

const FAST_POLL_MS = 700;
const POLL_MS = 3000;
/** A tab in the background still counts what waits, in its title. */
const HIDDEN_POLL_MS = 10_000;
const REQUEST_TIMEOUT_MS = 30_000;

/** Refreshes are numbered, so that a slow response cannot undo a later one. */
let started = 0;
let applied = 0;
let isLeaving = false;
/** The query that the page was last drawn for. */
let shownSearch = location.search;

track(document.body);
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
document.addEventListener("visibilitychange", () => document.hidden || void poll());

export async function keepLive() {
  for (;;) {
    await sleep(document.hidden ? HIDDEN_POLL_MS : document.querySelector("[data-pace=quick]") ? FAST_POLL_MS : POLL_MS);
    await poll();
  }
}

/**
 * Goes to another page. This one stops changing meanwhile.
 * @param {string} address
 */
export function leaveFor(address) {
  isLeaving = true;
  location.assign(address);
}

/**
 * Puts the fields that have `data-address` in the page's address, so that reload and Back keep them.
 * @returns {boolean} whether that changed it
 */
export function writeAddress() {
  const address = new URL(location.href);
  for (const field of document.querySelectorAll("[data-address]:enabled")) {
    const name = field.getAttribute("data-address") ?? "";
    const isUnticked = field instanceof HTMLInputElement && field.type === "checkbox" && !field.checked;
    const value = "value" in field && !isUnticked ? String(field.value).trim() : "";
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  const hasChanged = address.href !== location.href;
  if (hasChanged) history.replaceState(null, "", address);
  return hasChanged;
}

/**
 * Listeners of `rendering` and `rendered` on the document hear of each update, before and after it.
 * @returns {Promise<boolean>} whether the page now shows what its address says
 */
export async function refresh() {
  const number = ++started;
  const { search } = location;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }).catch(() => null);
  const html = await response?.text().catch(() => null);
  if (isLeaving || search !== location.search) return false;
  if (number < applied) return true;
  const fresh = new DOMParser().parseFromString(html ?? "", "text/html");
  const status = response?.status ?? 500;
  // A passing failure's page must not replace a form, or a secret that is shown once.
  const isOurs = fresh.getElementById("outage") !== null && status < 500 && status !== 429;
  const isSignedOut = status === 401;
  keepSteady(() => {
    find(document, "#signed-out", HTMLElement).hidden = !isSignedOut;
    find(document, "#outage", HTMLElement).hidden = isOurs || isSignedOut;
  });
  if (!isOurs) return false;
  applied = number;
  shownSearch = search;
  readFormToken(fresh);
  document.title = fresh.title;
  document.dispatchEvent(new Event("rendering"));
  updateSteadily(() => morphChildren(document.body, fresh.body));
  document.dispatchEvent(new Event("rendered"));
  return true;
}

/** Whether the address has a choice that the page has not been drawn for yet. */
export function isBehindAddress() {
  return shownSearch !== location.search;
}

async function poll() {
  if (!document.querySelector("[data-pace=still]")) await refresh();
}
