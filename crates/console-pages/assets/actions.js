// Carries out a form's action: once, on what the user saw, and with feedback from the first moment.
//
// `src/actions/form.rs` writes the `data-` attributes that are read here.

import { find, formToken, newId, setMessage } from "./dom.js";
import { bodyOf, clearSent, fieldNamed, forgetEdits, inputOf, showError, textsOf, validate } from "./fields.js";
import { isBehindAddress, leaveFor, refresh, writeAddress } from "./live.js";
import { keepSteady } from "./pointer.js";
import { attachFiles, FileError } from "./upload.js";

/** How long the console is to hold a response for a machine's answer. */
const HOLD_MS = 20_000;
const REQUEST_TIMEOUT_MS = 30_000;
const TOAST_MS = 8000;
const NO_ANSWER = "The console did not answer. Press again: this will not be done twice.";
const BOXES_CHANGED = "Nothing was done, because your choice has changed the ticks. Check them, and press again.";

/** @typedef {{error?: string, field?: string, isStale?: boolean, isOutage?: boolean, waiting?: string, note?: string, secret?: string, redirect?: string}} Reply */

/** @type {WeakMap<HTMLFormElement, {input: string, key: string, api: string, body: Record<string, any>, seen?: string}>} actions whose outcome is not known */
const unanswered = new WeakMap();
/** @type {WeakMap<HTMLFormElement, string | undefined>} the version that each edit began on */
const editedVersions = new WeakMap();
/** @type {ReturnType<typeof setTimeout> | undefined} */
let toastTimer;

/**
 * A live update must not make an edit look as if it had been made on a later version.
 * @param {HTMLFormElement} form
 */
export function noteEditedVersion(form) {
  if ("edits" in form.dataset && !editedVersions.has(form)) editedVersions.set(form, form.dataset.seen);
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
export async function act(form, button) {
  if (form.closest("[aria-busy], [data-gone]")) return;
  form.setAttribute("aria-busy", "true");
  button?.classList.add("working");
  const outcome = await attempt(form, button).catch(() => {
    showStatus(form, NO_ANSWER, true);
    return "failed";
  });
  // Until the next page has come, another press would do it again.
  if (outcome === "leaving") return;
  form.removeAttribute("aria-busy");
  button?.classList.remove("working");
  if (form.querySelector("[data-submits]")) form.reset();
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @returns {Promise<"done" | "failed" | "leaving">}
 */
async function attempt(form, button) {
  // The console works out such a form's target from the address.
  if (form.querySelector("[data-address]")) writeAddress();
  // Any other update now would replace the version that the user saw with one that they did not.
  if (form.querySelector("[data-address]") && isBehindAddress()) {
    const ticked = () => [...form.querySelectorAll("[data-unticked]:checked")].map((box) => box.getAttribute("value")).join();
    const before = ticked();
    if (!(await refresh())) throw new Error("the page is out of date");
    if (ticked() !== before) return fail(form, { error: BOXES_CHANGED });
  }
  let isValid = false;
  keepSteady(() => void (isValid = validate(form, button)));
  const { confirm, then, done } = form.dataset;
  const sent = textsOf(form);
  const { key, api, body, seen } = requestFor(form, button);
  if (!isValid || (confirm && !(await ask(confirm, button)))) return "failed";

  unanswered.set(form, { input: inputOf(form, button), key, api, body, seen });
  if ("withId" in form.dataset) body.id = key;
  try {
    await attachFiles(form, body, (message) => showStatus(form, message));
  } catch (error) {
    if (!(error instanceof FileError)) throw error;
    unanswered.delete(form);
    return fail(form, { error: error.message, field: "files" });
  }
  showStatus(form, "");
  let reply = await post(api, body, { "idempotency-key": key, ...(seen && { "x-seen": seen }) });
  // A job has a page of its own to be waited for on.
  for (let hold = 500; reply.waiting && !then; hold = HOLD_MS) {
    reply = await post(`${api}?holdMs=${hold}`, body, {});
    if (!reply.waiting) break;
    showStatus(form, reply.waiting);
    void refresh();
  }
  // The database may have failed after it had stored the change.
  if (!reply.isOutage) unanswered.delete(form);
  if (reply.error) return fail(form, reply);

  forgetEdits(form);
  editedVersions.delete(form);
  if (then || form.dataset.page || reply.redirect) {
    leaveFor(reply.redirect ?? form.dataset.page ?? `${body.all ? "run" : then}?id=${key}`);
    return "leaving";
  }
  showStatus(form, "");
  if (reply.secret) showSecret(form, reply.secret, body.name);
  toast([done, reply.note].filter(Boolean).join(" "));
  await refresh();
  clearSent(form, sent);
  return "done";
}

/**
 * The same input after a lost reply is the same request, even if an update has given the form another route.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
function requestFor(form, button) {
  const earlier = unanswered.get(form);
  if (earlier?.input === inputOf(form, button)) return earlier;
  const seen = editedVersions.get(form) ?? form.dataset.seen;
  return { key: newId(), api: form.dataset.api ?? "", body: bodyOf(form, button), seen };
}

/**
 * @param {HTMLFormElement} form
 * @param {Reply} reply
 * @returns {Promise<"failed">}
 */
async function fail(form, { error = "", field, isStale }) {
  if (isStale) editedVersions.delete(form);
  await refresh();
  const wrong = fieldNamed(form, field);
  showStatus(form, "");
  if (wrong) keepSteady(() => showError(wrong, error));
  else showStatus(form, error, true);
  return "failed";
}

/**
 * @param {string} path
 * @param {unknown} body
 * @param {Record<string, string>} further headers
 * @returns {Promise<Reply>}
 */
async function post(path, body, further) {
  const headers = { "content-type": "application/json", "x-form-token": formToken, ...further };
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const response = await fetch(`act/${path}`, { method: "POST", headers, body: JSON.stringify(body), signal });
  if (response.status === 401) return { error: "You were signed out. Sign in again, and repeat this." };
  const reply = await response.json();
  // Any other failure is a proxy's, which does not know whether the action was done.
  if (!response.ok && !("isStale" in reply) && reply.ok !== false) throw new Error("the reply is not the console's");
  return { ...reply, isOutage: response.status === 503 };
}

/**
 * Shows a message in a form that has fields. A lone button has no room for one, and may be gone by now.
 * @param {HTMLFormElement} form
 * @param {string} message
 */
function showStatus(form, message, isBad = false) {
  const output = form.isConnected && !form.closest("[data-gone]") ? form.querySelector("output") : null;
  if (!output) return toast(message, isBad);
  keepSteady(() => {
    output.classList.toggle("bad", isBad);
    setMessage(output, message);
  });
}

/**
 * @param {HTMLFormElement} form
 * @param {string} secret
 * @param {string} [name] the token's, since several can be on the page
 */
function showSecret(form, secret, name) {
  const box = find(document, "#secret-template", HTMLTemplateElement).content.cloneNode(true);
  if (!(box instanceof DocumentFragment)) return;
  find(box, "code", HTMLElement).textContent = secret;
  if (name) find(box, "p", HTMLElement).prepend(`This is the token ${name}. `);
  // It is outside the form's status, so that the next attempt does not wipe it.
  keepSteady(() => form.after(box));
}

/**
 * A bad message stays until it is dismissed.
 * @param {string} message
 */
export function toast(message, isBad = false) {
  const box = find(document, "#toast", HTMLElement);
  clearTimeout(toastTimer);
  box.classList.toggle("bad", isBad);
  box.classList.toggle("shown", message !== "");
  setMessage(find(box, "[role=status]", HTMLElement), message);
  if (!isBad) toastTimer = setTimeout(() => message && toast(""), TOAST_MS);
}

/**
 * @param {string} question
 * @param {HTMLElement | null} pressed the button that agrees looks like this one
 */
async function ask(question, pressed) {
  const dialog = find(document, "#confirm", HTMLDialogElement);
  setMessage(find(dialog, "p", HTMLElement), question);
  const yes = find(dialog, "[value=yes]", HTMLButtonElement);
  yes.textContent = pressed?.textContent ?? "Yes";
  yes.classList.toggle("danger", pressed?.matches(".danger") ?? false);
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue === "yes";
}
