// Reads a form's fields as the JSON of an action, and points at the ones that are wrong.
//
// `data-body` is the JSON to start from. A field's name is its path in that JSON, and `data-as` its type.

import { newId, setMessage } from "./dom.js";

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Field */

/** @type {(text: string) => string[]} */
const words = (text) => text.split(/[\s,]+/).filter(Boolean);
/** @type {(text: string) => string[]} */
const lines = (text) => text.trim().split(/\s*\n\s*/).filter(Boolean);

/** @type {Record<string, (text: string) => unknown>} */
const TYPES = {
  list: words,
  // A name can have a space in it.
  names: (text) => text.split(",").map((name) => name.trim()).filter(Boolean),
  lines,
  // A key of several lines is not valid without its last line break.
  secret: (text) => (text.includes("\n") ? `${text}\n` : text),
  number: Number,
  minutes: (text) => Number(text) * 60_000,
  days: (text) => Number(text) * 86_400_000,
  mebibytes: (text) => Number(text) * 2 ** 20,
  thousandths: (text) => Math.round(Number(text) * 1000),
  millionths: (text) => Math.round(Number(text) * 1e6),
  variables: (text) => Object.fromEntries(lines(text).map((line) => [line.split("=")[0]?.trim(), line.split("=").slice(1).join("=")])),
  sh: (text) => ["sh", "-c", text],
  cmd: (text) => ["cmd", "/C", text],
};

/** @type {WeakMap<Element, string>} what each edited field showed when the editing began */
const originals = new WeakMap();

/** @param {Field} field */
export function noteEdit(field) {
  if (!originals.has(field) && "defaultValue" in field) originals.set(field, field.defaultValue);
  clearError(field);
  if (field.dataset.draft) sessionStorage.setItem(field.dataset.draft, field.value);
}

/** Brings back text that was typed and not sent before a reload. */
export function restoreDrafts() {
  for (const field of document.querySelectorAll("textarea[data-draft]")) {
    const draft = sessionStorage.getItem(field.getAttribute("data-draft") ?? "");
    if (draft && field instanceof HTMLTextAreaElement && !field.value) field.value = draft;
  }
}

/** @param {HTMLFormElement} form */
export function forgetEdits(form) {
  for (const field of fieldsOf(form)) {
    originals.delete(field);
    if (field.dataset.draft) sessionStorage.removeItem(field.dataset.draft);
  }
}

/** @param {HTMLFormElement} form */
export function textsOf(form) {
  return new Map(fieldsOf(form).map((field) => [field, field.value]));
}

/**
 * All that the user has put in a form, whatever its fields are called.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
export function inputOf(form, button) {
  const values = fieldsOf(form).map((field) => ("checked" in field && field.type === "checkbox" && !field.checked ? "" : field.value.trim()));
  return JSON.stringify([button?.getAttribute("value"), ...values.map((value, index) => value && [index, value]).filter(Boolean)]);
}

/**
 * Resets a form whose action is done, unless the user has typed on meanwhile.
 * @param {HTMLFormElement} form
 * @param {Map<Field, string>} sent what its fields had when the action was sent
 */
export function clearSent(form, sent) {
  const isEdited = (/** @type {Field} */ field) => "defaultValue" in field && ![sent.get(field)?.trim(), field.defaultValue.trim()].includes(field.value.trim());
  const edited = [...sent.keys()].filter(isEdited);
  // The event still comes, since a box for messages takes out the one that has gone.
  if (edited.length > 0) form.addEventListener("reset", (event) => event.preventDefault(), { once: true });
  form.reset();
  edited.forEach(noteEdit);
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button the one that was pressed
 * @returns {Record<string, any>}
 */
export function bodyOf(form, button) {
  const body = JSON.parse(form.dataset.body ?? "null") ?? {};
  const set = setPath.bind(null, body);
  if (button instanceof HTMLButtonElement && button.name) set(button.name, () => JSON.parse(button.value));
  for (const field of fieldsOf(form).filter((it) => it.name)) {
    const { as = "", unticked, removed } = field.dataset;
    const text = field.value.trim();
    const original = originals.get(field) ?? text;
    if (field instanceof HTMLInputElement && field.type === "checkbox") {
      // With `data-unticked`, its value goes in one list or the other.
      if (unticked) set(field.checked ? field.name : unticked, (list = []) => [...list, field.value]);
      else if (as !== "member") set(field.name, () => field.checked);
      else if (field.checked) set(field.name, (list = []) => [...list, field.value]);
    } else if (removed) {
      // A list is sent as what was added and what was removed, so that someone else's change stays.
      const [now, before] = [words(text.toLowerCase()), words(original)];
      set(field.name, () => now.filter((word) => !before.includes(word)));
      set(removed, () => before.filter((word) => !now.includes(word)));
    } else if ("ifEdited" in field.dataset ? text !== original : text || as === "list") {
      set(field.name, () => (TYPES[as] ?? String)(text));
    }
  }
  return body;
}

/**
 * @param {Record<string, any>} body
 * @param {string} name a field's, which is its path
 * @param {(old: any) => unknown} value
 */
export function setPath(body, name, value) {
  const path = name.split(".");
  const last = path.pop() ?? "";
  const parent = path.reduce((object, key) => (object[key] ??= {}), body);
  parent[last] = value(parent[last]);
}

/**
 * Points out each field that is blank or of the wrong form.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @returns {boolean} whether all are right
 */
export function validate(form, button) {
  let isValid = true;
  for (const field of fieldsOf(form).reverse()) {
    clearError(field);
    if (field.dataset.as === "variables") field.setCustomValidity(lines(field.value).every((line) => line.includes("=")) ? "" : "Write each line as NAME=value.");
    const isBlank = field.required && field.value.trim() === "";
    if (button?.hasAttribute("formnovalidate") || (!isBlank && field.validity.valid)) continue;
    isValid = false;
    showError(field, isBlank ? (field.dataset.missing ?? "Fill this in.") : (field.dataset.expects ?? field.validationMessage));
  }
  return isValid;
}

/**
 * Finds the field that a refusal names. A field can answer to a further name by `data-field`.
 * @param {HTMLFormElement} form
 * @param {string | undefined} name
 */
export function fieldNamed(form, name) {
  return fieldsOf(form).find((field) => name && [field.name.split(".").pop(), field.dataset.field].includes(name));
}

/**
 * @param {Field} field
 * @param {string} message
 */
export function showError(field, message) {
  const note = Object.assign(document.createElement("span"), { id: `error-${newId()}`, className: "error" });
  // It is inside the label, and must not become a part of the field's name.
  note.setAttribute("aria-hidden", "true");
  setMessage(note, message);
  field.after(note);
  field.setAttribute("aria-invalid", "true");
  field.setAttribute("aria-describedby", note.id);
  field.closest("details")?.setAttribute("open", "");
  field.focus();
}

/** @param {Field} field */
function clearError(field) {
  if (!field.hasAttribute("aria-invalid")) return;
  document.getElementById(field.getAttribute("aria-describedby") ?? "")?.remove();
  field.removeAttribute("aria-invalid");
  field.removeAttribute("aria-describedby");
}

/** @param {HTMLFormElement} form */
function fieldsOf(form) {
  return /** @type {Field[]} */ ([...form.querySelectorAll(":is(input, select, textarea):enabled")]);
}
