// Calling the console's API, and the few helpers that every script needs.

/** How long the console is to hold a response for a machine's answer. */
const HOLD_MS = 20_000;

export const formToken = document.querySelector("meta[name=form-token]")?.getAttribute("content") ?? "";

/** The console or a machine said no. Any other failure leaves it open whether anything happened. */
export class Refusal extends Error {}

/**
 * Posts to a route. For a verb, this waits for the machine's answer and gives that.
 * @param {string} path
 * @param {Record<string, any>} body
 * @param {(text: string) => void} showStatus is called with the reason for a delay
 * @returns {Promise<any>}
 */
export async function call(path, body, showStatus) {
  if (!/\/(requests|pull-request)$/.test(path)) return post(path, body);
  // A request is idempotent by its id, so it can simply be sent again.
  for (let hold = 1000; ; hold = HOLD_MS) {
    const { state, answer } = await post(`${path}?holdMs=${hold}`, body);
    if (answer?.ok === false) throw new Refusal(answer.error);
    // A job has a page of its own to be waited for on.
    if (answer || body.verb === "jobs.start") return { ...answer, id: body.id };
    showStatus(state === "waiting" ? "Waiting for the machine to connect…" : "Waiting for the machine…");
  }
}

/**
 * @param {string} path
 * @param {unknown} body
 */
async function post(path, body) {
  const headers = { "content-type": "application/json", "x-form-token": formToken };
  const response = await fetch(`api/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await response.json();
  if (response.status === 401) throw new Refusal("You are signed out. Load the page again.");
  if (!response.ok) throw new Refusal(answer.error);
  return answer;
}

export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => (byte % 32).toString(32)).join("");
}

/** @param {number} milliseconds */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * Parses HTML from the console's own templates, which have escaped all other text.
 * @param {string} html
 */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/**
 * Finds an element that the templates always render, or throws.
 * @template {Element} T
 * @param {ParentNode} parent
 * @param {string} selector
 * @param {new () => T} type
 */
export function find(parent, selector, type) {
  const found = parent.querySelector(selector);
  if (found instanceof type) return found;
  throw new Error(`there is no ${selector}`);
}
