// A diff's file list, and comments on its lines. A comment is a quote in the reply box.
//
// Each file is one stop for the Tab key, and the arrow keys move among its lines.

import { messageBox, setText } from "./reply.js";

const LINE_BUTTON = ".file .diff button";
/** @type {Record<string, number>} */
const STEPS = { ArrowDown: 1, ArrowUp: -1, PageDown: 20, PageUp: -20, End: Infinity, Home: -Infinity };

let hasShownTarget = false;

addEventListener("hashchange", showTarget);

document.addEventListener("rendered", () => {
  if (!hasShownTarget) showTarget();
  for (const file of document.querySelectorAll(".file")) {
    if (!file.querySelector("button[tabindex='0']")) file.querySelector(LINE_BUTTON)?.setAttribute("tabindex", "0");
  }
});

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  if (target.matches(LINE_BUTTON)) quote(target);
  // The address does not change if it names that file already.
  else if (target.matches(".file-list a") && target.getAttribute("href") === location.hash) showTarget();
});

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  const step = STEPS[key];
  if (!step || !(target instanceof HTMLElement) || !target.matches(LINE_BUTTON)) return;
  const buttons = [...(target.closest(".file")?.querySelectorAll("button") ?? [])];
  const next = buttons[Math.min(Math.max(buttons.findIndex((it) => it === target) + step, 0), buttons.length - 1)];
  event.preventDefault();
  target.tabIndex = -1;
  next?.setAttribute("tabindex", "0");
  next?.focus();
});

/** Unfolds the file that the address names. */
function showTarget() {
  const file = document.getElementById(location.hash.slice(1));
  if (!(file instanceof HTMLDetailsElement) || !file.matches(".file")) return;
  hasShownTarget = true;
  file.open = true;
  file.scrollIntoView();
}

/** @param {Element} button */
function quote(button) {
  const box = messageBox();
  if (!box) return;
  const line = button.parentElement;
  const name = button.closest(".file")?.getAttribute("data-name");
  const which = line?.matches(".removed") ? "removed line" : "line";
  const text = `In ${name}, ${which} ${button.textContent}:\n> ${button.nextElementSibling?.textContent}\n`;
  // A double-click quotes once.
  if (!box.value.endsWith(text)) setText(box, [box.value.trimEnd(), text].filter(Boolean).join("\n\n"));
  line?.classList.add("quoted");
  box.focus({ preventScroll: true });
  box.scrollTop = box.scrollHeight;
}
