// The reply box. `actions.js` sends it. The user can go on typing meanwhile, and send again.

/** The start of the box's text that is being sent. */
let sending = "";
/** Send was pressed again before the last message had been taken. */
let isSentAgain = false;

export function messageBox() {
  const box = document.getElementById("message");
  return box instanceof HTMLTextAreaElement ? box : undefined;
}

/**
 * Changes the text as typing would, so that its draft is kept.
 * @param {HTMLTextAreaElement} box
 * @param {string} text
 */
export function setText(box, text) {
  box.value = text;
  box.dispatchEvent(new Event("input", { bubbles: true }));
}

const sendButton = () => messageBox()?.form?.querySelector("button");

document.addEventListener("submit", ({ target }) => {
  const box = messageBox();
  if (!box || target !== box.form) return;
  sending = box.value;
  isSentAgain = false;
});

document.addEventListener("click", ({ target, defaultPrevented }) => {
  const box = messageBox();
  if (target === sendButton() && defaultPrevented && box?.form?.hasAttribute("aria-busy")) isSentAgain ||= box.value !== sending;
});

document.addEventListener("beforeinput", ({ target }) => {
  const box = messageBox();
  if (target === box && box.selectionStart < sending.length) sending = "";
});

// The form is reset once its message has been taken.
document.addEventListener("reset", (event) => {
  const box = messageBox();
  if (!box || event.target !== box.form) return;
  const typedSince = box.value.startsWith(sending) ? box.value.slice(sending.length).trimStart() : box.value;
  sending = "";
  if (!typedSince) return;
  event.preventDefault();
  setText(box, typedSince);
  if (isSentAgain) setTimeout(() => sendButton()?.click());
});

// A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
document.addEventListener("keydown", (event) => {
  const isPlain = !(event.shiftKey || event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
  if (event.target !== messageBox() || event.key !== "Enter" || !isPlain || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  sendButton()?.click();
});

// A message that was on its way at a reload is in the thread, and must not come back as a draft.
const restored = messageBox();
if (restored && [...document.querySelectorAll(".queued .words")].some((it) => restored.value.trim().startsWith(it.textContent?.replace(/…$/, "") ?? ""))) {
  setText(restored, "");
}
