// Turns a form into a call of the API.
//
// `data-api` is the route and `data-body` the JSON to start from. A field's name is its path in that
// JSON, and `data-as` its type. `data-then` says what follows a success.

import { Refusal, call, find, newId } from "./api.js";
import { refresh } from "./live.js";
import { load } from "./panels.js";

/** @type {Record<string, (text: string) => unknown>} */
const TYPES = {
  list: (text) => text.split(/[\s,]+/).filter(Boolean),
  number: Number,
  minutes: (text) => Number(text) * 60_000,
  days: (text) => Number(text) * 86_400_000,
  mebibytes: (text) => Number(text) * 2 ** 20,
  thousandths: (text) => Math.round(Number(text) * 1000),
  millionths: (text) => Math.round(Number(text) * 1e6),
  variables: (text) => Object.fromEntries(text.split(/\s*\n\s*/).map((line) => [line.split("=")[0], line.split("=").slice(1).join("=")])),
  sh: (text) => ["sh", "-c", text],
  cmd: (text) => ["cmd", "/C", text],
};

/** @type {WeakMap<HTMLFormElement, {input: string, id: string}>} calls whose outcome is not known */
const unanswered = new WeakMap();

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button the one that was pressed
 * @returns {Record<string, any>}
 */
export function bodyOf(form, button) {
  const body = JSON.parse(form.dataset.body ?? "null") ?? {};
  for (const field of form.querySelectorAll("[name]:enabled")) {
    const value = valueOf(field, button);
    if (value === undefined) continue;
    const path = (field.getAttribute("name") ?? "").split(".");
    const last = path.pop() ?? "";
    path.reduce((parent, key) => (parent[key] ??= {}), body)[last] = value;
  }
  return body;
}

/**
 * @param {HTMLFormElement} form
 * @param {string} path
 * @param {Record<string, any>} body
 * @param {string} then
 * @returns {Promise<boolean>} whether it worked
 */
export async function submit(form, path, body, then) {
  const output = find(form, "output", HTMLOutputElement);
  /** @type {(text: string, isBad?: boolean) => void} */
  const showStatus = (text, isBad = false) => {
    output.className = isBad ? "bad" : "";
    output.textContent = text;
  };
  if (/(requests|dispatches|rerun|jobs|pull-request)$/.test(path)) {
    // Pressing again after a lost answer must not start a second job.
    const input = path + JSON.stringify(body);
    const earlier = unanswered.get(form);
    body.id = earlier?.input === input ? earlier.id : newId();
    unanswered.set(form, { input, id: body.id });
  }
  showStatus("");
  form.setAttribute("aria-busy", "true");
  let isLeaving = false;
  try {
    const answer = await call(path, body, showStatus);
    unanswered.delete(form);
    showStatus("");
    await afterSuccess(form, output, then, answer);
    // Until the next page has come, another press would start another job.
    isLeaving = then === "open";
    return true;
  } catch (error) {
    if (error instanceof Refusal) unanswered.delete(form);
    showStatus(error instanceof Refusal ? error.message : "The console did not answer. Try again.", true);
    return false;
  } finally {
    const clearBusy = () => form.removeAttribute("aria-busy");
    if (isLeaving) addEventListener("pageshow", clearBusy, { once: true });
    else clearBusy();
  }
}

/**
 * @param {Element} field
 * @param {HTMLElement | null} button
 */
function valueOf(field, button) {
  if (field instanceof HTMLButtonElement) return field === button ? JSON.parse(field.value) : undefined;
  if (field instanceof HTMLInputElement && field.type === "checkbox") return field.checked;
  const text = "value" in field ? String(field.value).trim() : "";
  const type = field.getAttribute("data-as") ?? "";
  return text || type === "list" ? (TYPES[type] ?? String)(text) : undefined;
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLOutputElement} output
 * @param {string} then
 * @param {any} answer
 */
async function afterSuccess(form, output, then, answer) {
  if (then === "open") {
    const jobs = answer.jobs ?? [answer];
    // Those of one dispatch have the same start.
    return location.assign(jobs.length > 1 ? `jobs?q=${jobs[0].id.split(".")[0]}` : `job?id=${jobs[0].id}`);
  }
  if (then === "reload") return location.reload();
  if (then.startsWith("say:")) {
    output.textContent = then.slice(4);
    for (const box of form.querySelectorAll("textarea")) box.value = "";
  } else if (then.startsWith("panel:")) {
    const panel = find(document, `#${then.slice(6)}`, HTMLElement);
    form.reset();
    void load(panel, panel.dataset.panel ?? "");
  } else if (then === "secret") {
    output.append("This is shown once: ", Object.assign(document.createElement("code"), { textContent: answer.token }));
  } else if (then === "link") {
    const link = Object.assign(document.createElement("a"), { textContent: answer.url });
    if (/^https?:\/\//.test(answer.url)) link.href = answer.url;
    const outcome = answer.needsOpening ? "Pushed the branch. " : answer.created ? "Opened " : "Updated ";
    output.append(outcome, link, ...(answer.notes ?? []).map((/** @type {string} */ note) => ` ${note}`));
  } else if (then === "pulled") {
    output.textContent = [answer.row.status, answer.row.detail ?? answer.row.reason].filter(Boolean).join(": ");
    const state = form.closest("tr")?.querySelector("[data-panel]");
    if (state) void load(state, state.getAttribute("data-panel") ?? "");
  }
  await refresh();
}
