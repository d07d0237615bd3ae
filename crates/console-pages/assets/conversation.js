// Scrolls a conversation: to its target when it opens, and after new messages unless the user has
// scrolled up. While they read further up, their place is in the address.

import { controlUnderPointer, updateSteadily } from "./pointer.js";
import "./reply.js";
import "./review.js";

/** This near to the end counts as being there. */
const END_PIXELS = 48;
/** A pointer that has rested for this long is not about to press what happens to be under it. */
const RESTING_MS = 3000;
const PLACE_DELAY_MS = 400;

const root = document.documentElement;
let hasLanded = false;
let isFollowing = false;
let lastTop = 0;
let pointedAt = 0;
/** @type {ReturnType<typeof setTimeout> | undefined} */
let placeTimer;

const thread = () => document.getElementById("thread");
const hasLater = () => thread()?.hasAttribute("data-has-later") ?? false;
const distanceToEnd = () => root.scrollHeight - scrollY - innerHeight;
const isAtEnd = () => distanceToEnd() < END_PIXELS;
const latestAddress = () => document.getElementById("latest")?.getAttribute("href") ?? "";

/** The parts that stay in view cover this much, which the style sheet keeps targets clear of. */
const sizes = new ResizeObserver(() => {
  measure();
  if (isFollowing) follow();
});

addEventListener("scroll", noteScroll, { passive: true });
addEventListener("resize", () => isFollowing && toEnd());
for (const type of ["pointermove", "pointerdown"]) addEventListener(type, () => (pointedAt = Date.now()));

// A scroll's event comes late, and the update's own scrolling is not the user's.
document.addEventListener("rendering", noteScroll);

document.addEventListener("rendered", () => {
  // A job's page becomes a conversation when its machine has accepted it.
  if (!hasLanded) return land();
  const shown = thread();
  if (!shown) return;
  if (isFollowing && shown.dataset.land !== "end") setAddress(latestAddress());
  if (isFollowing && distanceToEnd() >= 1) follow();
  lastTop = scrollY;
  showLatestButton();
});

document.addEventListener("click", (event) => {
  const { target } = event;
  if (!(target instanceof Element)) return;
  if (target.id === "latest" && !hasLater()) {
    event.preventDefault();
    startFollowing();
  } else if (target.closest("#thread details:not([open]) > summary") && !target.closest(".ask")) {
    // What the user unfolds stays where it is, to be read.
    requestAnimationFrame(() => isAtEnd() || stopFollowing());
  }
});

document.addEventListener("submit", ({ target }) => {
  if (thread() && target instanceof Element && target.closest("#dock")) startFollowing();
}, { capture: true });

land();

function land() {
  if (!document.getElementById("chat")) return;
  hasLanded = true;
  for (const part of document.querySelectorAll("aside, #chat-bar, #dock")) sizes.observe(part);
  measure();
  const shown = thread();
  if (!shown) return;
  history.scrollRestoration = "manual";
  const target = document.getElementById(location.hash.slice(1)) ?? document.getElementById(shown.dataset.land ?? "");
  if (target && shown.contains(target)) {
    target.scrollIntoView();
  } else if (shown.dataset.land === "end") {
    toEnd();
    shown.querySelector(".ask form .actions")?.scrollIntoView({ block: "nearest" });
  }
  lastTop = scrollY;
  isFollowing = isAtEnd() && !hasLater();
  showLatestButton();
}

function measure() {
  for (const [name, selector] of Object.entries({ alerts: "aside", bar: "#chat-bar", dock: "#dock" })) {
    root.style.setProperty(`--${name}-height`, `${document.querySelector(selector)?.getBoundingClientRect().height ?? 0}px`);
  }
}

function noteScroll() {
  if (!thread() || scrollY === lastTop) return;
  const isUpwards = scrollY < lastTop;
  lastTop = scrollY;
  if (isAtEnd() && !hasLater()) {
    if (!isFollowing) setAddress(latestAddress());
    isFollowing = true;
  } else if (isUpwards || !isFollowing) {
    stopFollowing();
  }
  showLatestButton();
}

function startFollowing() {
  isFollowing = true;
  setAddress(latestAddress());
  toEnd();
}

/** Fixes where the part begins, or its oldest entries would go as new ones come. */
function stopFollowing() {
  if (isFollowing) setAddress(thread()?.dataset.start ?? latestAddress());
  isFollowing = false;
  showLatestButton();
  clearTimeout(placeTimer);
  placeTimer = setTimeout(writePlace, PLACE_DELAY_MS);
}

function writePlace() {
  const top = document.getElementById("chat-bar")?.getBoundingClientRect().bottom ?? 0;
  const entry = [...document.querySelectorAll("#thread [id^=at-]")].find((it) => it.getBoundingClientRect().bottom > top);
  if (!isFollowing && entry) setAddress(`#${entry.id}`);
}

/** Scrolls to the end, unless that would move what the user is selecting, typing in or about to press. */
function follow() {
  const focus = document.activeElement;
  const isTyping = focus instanceof HTMLTextAreaElement && focus.value !== "" && thread()?.contains(focus);
  if (isTyping || getSelection()?.isCollapsed === false) return;
  const control = controlUnderPointer();
  const isResting = control && !control.closest("form") && Date.now() - pointedAt > RESTING_MS;
  if (isResting) toEnd();
  else updateSteadily(toEnd);
}

function toEnd() {
  scrollTo(0, root.scrollHeight);
  lastTop = scrollY;
  showLatestButton();
}

function showLatestButton() {
  document.getElementById("latest")?.classList.toggle("shown", hasLater() || !isAtEnd());
}

/** @param {string} address */
function setAddress(address) {
  if (new URL(address, location.href).href !== location.href) history.replaceState(null, "", address);
}
