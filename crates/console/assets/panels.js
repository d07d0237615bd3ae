// Fills in the parts of a page that a machine must be asked for.

import { formToken, newId, parse, sleep } from "./api.js";

const RETRY_MS = 5000;

/** @type {WeakMap<Element, string>} the newest request for each */
const requests = new WeakMap();

/** A machine with hundreds of repositories is asked only about those that are looked at. */
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      void load(target, target.getAttribute("data-panel") ?? "");
    }
  },
  { rootMargin: "600px" },
);

export function watchPanels() {
  for (const panel of document.querySelectorAll("[data-panel]")) {
    if (!requests.has(panel)) watcher.observe(panel);
  }
}

/**
 * @param {Element} panel
 * @param {string} query
 */
export async function load(panel, query) {
  const request = newId();
  const body = new URLSearchParams(query);
  body.set("request", request);
  body.set("form_token", formToken);
  requests.set(panel, request);
  panel.replaceChildren();
  panel.setAttribute("aria-busy", "true");
  while (requests.get(panel) === request) {
    const response = await fetch("panel", { method: "POST", body }).catch(() => null);
    const html = await response?.text().catch(() => undefined);
    if (!response || html === undefined || response.status >= 500) {
      await sleep(RETRY_MS);
    } else if (response.status !== 202 && requests.get(panel) === request) {
      panel.replaceChildren(response.status === 401 ? "You are signed out." : parse(html));
      panel.removeAttribute("aria-busy");
      return watchPanels();
    }
  }
}
