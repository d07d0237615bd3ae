// Brings a part of the page up to date with the console's new HTML for it.
//
// Only what the console has changed since its last HTML is applied. So typed text, open `details` and
// whatever a script has added all stay. Nodes are matched by key, and one with another key is replaced
// and never patched, so a control cannot turn into a different one.

import { controlUnderPointer, updateSteadily } from "./pointer.js";

/** How long a control that no longer applies stays under the pointer, disabled. */
const LINGER_MS = 5000;
const RETRY_MS = 250;

/** @type {WeakMap<Node, Node>} the console's last version of each node that it has made */
const rendered = new WeakMap();
/** @type {WeakMap<Node, number>} the nodes that the console has dropped and the user is on, and since when */
const lingering = new WeakMap();
/** @type {Map<Node, Node>} the parents of those, each with what it is to become */
const unfinished = new Map();
let isRetryDue = false;

/**
 * Records nodes as the console has made them.
 * @param {Node} node
 * @param {Node} source
 */
export function track(node, source = document.importNode(node, true)) {
  rendered.set(node, source);
  for (let [child, other] = [node.firstChild, source.firstChild]; child && other; [child, other] = [child.nextSibling, other.nextSibling]) {
    track(child, other);
  }
}

/**
 * @param {Node} live
 * @param {Node} fresh
 */
export function morphChildren(live, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const byKey = new Map();
  for (const child of [...live.childNodes].reverse()) {
    const last = rendered.get(child);
    if (!last) continue;
    const key = keyOf(last);
    if (!byKey.get(key)?.push(child)) byKey.set(key, [child]);
  }
  const pairs = [...fresh.childNodes].map((source) => ({ source, match: byKey.get(keyOf(source))?.pop() }));
  const dropped = [...byKey.values()].flat();
  const kept = dropped.filter(linger);
  unfinished.delete(live);
  if (kept.length > 0) retryLater(live, fresh);
  // In a row of buttons, a new one would push the lingering one aside.
  if (kept.length > 0 && live instanceof Element && live.matches(".actions")) return;
  for (const node of dropped) if (!kept.includes(node)) remove(node);

  let next = live.firstChild;
  for (const { source, match } of pairs) {
    while (next && (!rendered.has(next) || kept.includes(next))) next = next.nextSibling;
    if (!match) {
      const copy = document.importNode(source, true);
      track(copy);
      live.insertBefore(copy, next);
      continue;
    }
    // Moving a node would take its focus, so the others are moved past it.
    if (match === next || match.contains(document.activeElement)) next = match.nextSibling;
    else live.insertBefore(match, next);
    morph(match, source);
  }
}

/**
 * @param {Node} live
 * @param {Node} fresh
 */
export function morph(live, fresh) {
  const last = rendered.get(live);
  if (lingering.delete(live)) setGone(live, false);
  if (!last || last.isEqualNode(fresh)) return;
  // A copy, or this node would keep the whole of its page in memory.
  rendered.set(live, document.importNode(fresh, true));
  if (live instanceof CharacterData && fresh instanceof CharacterData) {
    // Appending keeps a selection in the text so far.
    if (fresh.data.startsWith(live.data)) live.appendData(fresh.data.slice(live.length));
    else live.data = fresh.data;
  } else if (live instanceof Element && last instanceof Element && fresh instanceof Element) {
    for (const name of new Set([...last.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (value === last.getAttribute(name)) continue;
      if (value === null) live.removeAttribute(name);
      else live.setAttribute(name, value);
      if (name === "checked" && live instanceof HTMLInputElement) live.checked = value !== null;
    }
    // A panel's children come from another request.
    if (!live.hasAttribute("data-panel")) morphChildren(live, fresh);
  }
}

/**
 * @param {Node} live
 * @param {Node} fresh
 */
function retryLater(live, fresh) {
  unfinished.set(live, fresh);
  if (isRetryDue) return;
  isRetryDue = true;
  setTimeout(() => {
    isRetryDue = false;
    const due = [...unfinished].filter(([parent]) => parent.isConnected);
    unfinished.clear();
    updateSteadily(() => due.forEach(([parent, source]) => morphChildren(parent, source)));
  }, RETRY_MS);
}

/**
 * Decides whether a dropped node stays for now, because the user is on it.
 * @param {ChildNode} node
 */
function linger(node) {
  const since = lingering.get(node) ?? Date.now();
  const focus = document.activeElement;
  const selection = getSelection();
  const isTypedIn = focus instanceof HTMLTextAreaElement && focus.value !== "" && node.contains(focus);
  const isSelected = selection?.isCollapsed === false && selection.containsNode(node, true);
  const isPointedAt = Date.now() - since < LINGER_MS && node.contains(controlUnderPointer() ?? null);
  if (!isTypedIn && !isSelected && !isPointedAt) return false;
  lingering.set(node, since);
  if (!isTypedIn) releaseFocus(node);
  setGone(node, true);
  return true;
}

/** @param {ChildNode} node */
function remove(node) {
  releaseFocus(node);
  node.remove();
}

/**
 * Moves the focus from a node to what is around it, so that the keyboard goes on from there.
 * @param {ChildNode} node
 */
function releaseFocus(node) {
  const parent = node.parentElement;
  if (!parent || !node.contains(document.activeElement)) return;
  if (!parent.hasAttribute("tabindex")) parent.tabIndex = -1;
  parent.focus({ preventScroll: true });
}

/**
 * @param {Node} node
 * @param {boolean} isGone
 */
function setGone(node, isGone) {
  if (!(node instanceof Element)) return;
  node.toggleAttribute("data-gone", isGone);
  for (const button of node.querySelectorAll("button")) button.disabled = isGone;
}

/**
 * An element is known by its id, or else by what it does, or else by its first class.
 * @param {Node} node
 */
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const purpose = ["data-api", "data-body", "data-panel", "href"].map((name) => node.getAttribute(name) ?? "").join("");
  return `${node.nodeName} ${node.getAttribute("id") || purpose || node.classList.item(0)}`;
}
