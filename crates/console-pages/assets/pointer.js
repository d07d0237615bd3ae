// Keeps the control under the pointer in its place while the page changes around it.

const CONTROLS = "a, button, input, select, textarea, summary, label";
/** A finger leaves the screen between two taps, so its place counts for this long. */
const TOUCH_MS = 5000;
/** A button that an update has moved takes no press for this long, since the press was meant for another. */
const SETTLE_MS = 500;
const MOVED_PIXELS = 8;

/** @type {{x: number, y: number, until: number} | undefined} */
let pointer;
/** @type {HTMLElement | undefined} the control that was last moved back sideways */
let shifted;
let isChanging = false;

for (const type of /** @type {const} */ (["pointermove", "pointerdown"])) {
  addEventListener(type, ({ clientX, clientY, pointerType }) => {
    pointer = { x: clientX, y: clientY, until: pointerType === "touch" ? Date.now() + TOUCH_MS : Infinity };
  }, { capture: true });
}
document.documentElement.addEventListener("pointerleave", ({ pointerType }) => {
  if (pointerType !== "touch") pointer = undefined;
});

export function controlUnderPointer() {
  if (!pointer || Date.now() > pointer.until) return undefined;
  const control = document.elementFromPoint(pointer.x, pointer.y)?.closest(CONTROLS);
  return control instanceof HTMLElement ? control : undefined;
}

/**
 * Makes a change to the page, and then puts the control under the pointer back where it was.
 * @param {() => void} change
 */
export function keepSteady(change) {
  if (isChanging) return change();
  const control = controlUnderPointer();
  const before = control?.getBoundingClientRect();
  const top = scrollY;
  const { style } = document.body;
  shifted?.style.removeProperty("translate");
  style.removeProperty("--space-above");
  style.removeProperty("padding-bottom");
  isChanging = true;
  try {
    change();
  } finally {
    isChanging = false;
  }
  if (!before || !control?.isConnected) return;

  const moved = () => control.getBoundingClientRect().top - before.top;
  const tryScrolling = () => {
    const distance = moved();
    const start = scrollY;
    if (Math.abs(distance) >= 1) scrollBy(0, distance);
    // Scrolling does not move a control that is fixed to the screen.
    if (scrollY !== start && Math.abs(moved() - distance) < 1) scrollTo(0, start);
  };
  tryScrolling();
  // The page cannot scroll any further, so it gets room at that end.
  if (moved() >= 1) {
    style.paddingBottom = `${moved() + innerHeight}px`;
    tryScrolling();
    style.paddingBottom = `${Math.max(0, scrollY + innerHeight - document.body.offsetHeight + parseFloat(style.paddingBottom))}px`;
  } else if (moved() <= -1 && scrollY === 0) {
    style.setProperty("--space-above", `${-moved()}px`);
  }
  const after = control.getBoundingClientRect();
  if (after.width === 0) return scrollTo(0, top);
  if (Math.abs(after.left - before.left) >= 1 || Math.abs(after.top - before.top) >= 1) {
    shifted = control;
    control.style.translate = `${before.left - after.left}px ${before.top - after.top}px`;
  }
}

/**
 * The same, for a change that the user did not make and so does not expect.
 * @param {() => void} change
 */
export function updateSteadily(change) {
  const buttons = () => [...document.querySelectorAll("form[data-api] :is(button, [type=checkbox]), button[form]")];
  const before = new Map(buttons().map((button) => [button, button.getBoundingClientRect()]));
  keepSteady(change);
  for (const button of buttons()) {
    const was = before.get(button);
    const now = button.getBoundingClientRect();
    if (was && Math.hypot(now.left - was.left, now.top - was.top) <= MOVED_PIXELS) continue;
    button.setAttribute("aria-disabled", "true");
    setTimeout(() => button.removeAttribute("aria-disabled"), SETTLE_MS);
  }
}

// The second click of a double-click can land on a button that the first one brought up, even on another page.
addEventListener("click", (event) => {
  const control = event.target instanceof Element ? event.target.closest("form[data-api] :is(button, [type=checkbox]), button[form], dialog button") : null;
  if (!control) return;
  const isRepeat = event.detail > 1 && !control.matches("[type=checkbox]:not([data-submits])");
  if (isRepeat || (event.detail > 0 && control.hasAttribute("aria-disabled")) || control.closest("form[aria-busy], [data-gone]")) {
    event.preventDefault();
  }
}, { capture: true });
