// Fills in the parts of a page that a machine must be asked for.
//
// `data-panel` says what to ask. A panel is asked for again when its `data-revision` changes.

import { formToken, newId, parse, sleep } from "./dom.js";
import { morphChildren } from "./morph.js";
import { updateSteadily } from "./pointer.js";

const RETRY_MS = 5000;

/** @type {WeakMap<Element, string>} the revision that each was last asked for in */
const revisions = new WeakMap();

/** A machine with hundreds of repositories is asked only about those that are looked at. */
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      void load(target);
    }
  },
  { rootMargin: "600px" },
);

export function watchPanels() {
  for (const panel of document.querySelectorAll("[data-panel]")) {
    if (revisions.get(panel) !== revisionOf(panel)) watcher.observe(panel);
  }
}

/**
 * A panel inside another has that one's revision.
 * @param {Element} panel
 */
function revisionOf(panel) {
  return panel.closest("[data-revision]")?.getAttribute("data-revision") ?? "";
}

/** @param {Element} panel */
async function load(panel) {
  const revision = revisionOf(panel);
  const body = new URLSearchParams(panel.getAttribute("data-panel") ?? "");
  if (!body.has("request")) body.set("request", newId());
  revisions.set(panel, revision);
  panel.toggleAttribute("data-loading", !panel.hasChildNodes());
  const isWanted = () => panel.isConnected && revisions.get(panel) === revision;
  while (isWanted()) {
    body.set("form_token", formToken);
    const response = await fetch("panel", { method: "POST", body }).catch(() => null);
    const html = await response?.text().catch(() => undefined);
    if (html === undefined || !response?.headers.has("x-panel")) {
      await sleep(RETRY_MS);
    } else if (response.status !== 202 && isWanted()) {
      updateSteadily(() => {
        panel.removeAttribute("data-loading");
        morphChildren(panel, parse(html));
      });
      return void document.dispatchEvent(new Event("rendered"));
    }
  }
}
