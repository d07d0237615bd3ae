// Sets up the event handlers that every page has. The console renders all HTML.

import { keepLive, refresh, writeAddress } from "./live.js";
import { act, noteEditedVersion, toast } from "./actions.js";
import { noteEdit, restoreDrafts } from "./fields.js";
import { watchPanels } from "./panels.js";
import { keepSteady } from "./pointer.js";

document.addEventListener("submit", (event) => {
  const form = event.target;
  // The next person to sign in must not find this one's drafts.
  if (form instanceof HTMLFormElement && form.getAttribute("action") === "logout") sessionStorage.clear();
  if (!(form instanceof HTMLFormElement) || !form.dataset.api) return;
  event.preventDefault();
  void act(form, event.submitter);
});

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement || target instanceof HTMLTextAreaElement || target instanceof HTMLSelectElement)) return;
  if (target.hasAttribute("aria-invalid")) keepSteady(() => noteEdit(target));
  else noteEdit(target);
  if (target.form) noteEditedVersion(target.form);
});

document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLInputElement && "submits" in target.dataset && target.form) void act(target.form, target);
  else if (target instanceof HTMLElement && target.dataset.address && writeAddress()) void refresh();
});

document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.closest("#toast")) {
    toast("");
  } else if ("reload" in target.dataset) {
    location.reload();
  } else if ("copy" in target.dataset && target.previousElementSibling) {
    await copy(target.previousElementSibling);
  }
});

document.addEventListener("keydown", ({ target, key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && target instanceof HTMLTextAreaElement) {
    const button = target.form?.querySelector(target.dataset.submit ?? "button");
    if (button instanceof HTMLButtonElement) button.click();
  }
});

document.addEventListener("rendered", watchPanels);
watchPanels();
restoreDrafts();
// This also keeps a choice that the console made by default, such as the first machine that is online.
if (writeAddress()) void refresh();
void keepLive();

/** @param {Element} source */
async function copy(source) {
  try {
    await navigator.clipboard.writeText(source.textContent ?? "");
    toast("Copied.");
  } catch {
    getSelection()?.selectAllChildren(source);
    toast("The browser did not let this page copy it. It is selected, so that you can.", true);
  }
}
