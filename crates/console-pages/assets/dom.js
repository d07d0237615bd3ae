// The few helpers that every script needs.

export let formToken = "";
readFormToken(document);

/**
 * Signing in again in another tab changes the token, so each update of the page brings it anew.
 * @param {Document} page
 */
export function readFormToken(page) {
  formToken = page.querySelector("meta[name=form-token]")?.getAttribute("content") ?? "";
}

/** It has the form of the console's own random ids, so a job keeps it as it is. */
export function newId() {
  const alphabet = "0123456789abcdefghjkmnpqrstvwxyz";
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => alphabet[byte % 32]).join("");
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

/**
 * Sets an element's text to one of the console's messages, in which backticks mark code.
 * @param {Element} element
 * @param {string} message
 */
export function setMessage(element, message) {
  const code = (/** @type {string} */ textContent) => Object.assign(document.createElement("code"), { textContent });
  element.replaceChildren(...message.split("`").map((part, index) => (index % 2 ? code(part) : part)).filter(Boolean));
}
