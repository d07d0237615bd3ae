// Shows a log of any length, by holding only a few chunks around what is looked at.

import { find, parse, sleep } from "./dom.js";
import { morph, track } from "./morph.js";

const MAX_CHUNKS = 5;
/** A selection would be lost with its chunk, so it may span more. */
const MAX_SELECTED_CHUNKS = 50;
/** More is fetched when the view is this near an end of what is held. */
const NEAR_PIXELS = 1500;
const POLL_MS = 400;
const RETRY_MS = 1000;
const REREAD_MS = 3000;
const REQUEST_TIMEOUT_MS = 60_000;

/** @typedef {{q: string, folds: string, whole: number}} Look the highlighted text, the folds, and the line that is not cut */

export class LogView {
  /** @type {Look} */
  look = { q: "", folds: "", whole: 0 };
  isFollowing = true;
  hasEnded = false;
  hasSections = false;
  isCapped = false;
  /** How many lines the log had at first. Only the sections in those fold by themselves. */
  #seen = "";
  #lastNumber = 0;
  /** Changes to what is held are made one at a time. */
  #queue = Promise.resolve();
  #isExtending = false;
  /** The console could not read its disk for the latest chunk, so the log may be longer than it said. */
  #isLastUnsure = false;
  /** Where this script last scrolled to, which tells the reader's scrolling from its own. */
  #scrolledTo = 0;
  /** Holds the chunks. The page's own updates leave alone what a script has added. */
  #held = document.createElement("div");

  /**
   * @param {HTMLElement} element
   * @param {string} job
   * @param {() => void} onChange
   */
  constructor(element, job, onChange) {
    this.element = element;
    this.job = job;
    this.onChange = onChange;
    element.append(this.#held);
    element.addEventListener("scroll", () => this.#onScroll());
    new ResizeObserver(() => this.isFollowing && this.#scrollTo(element.scrollHeight)).observe(this.#held);
    // Following would pull the text away from under a selection.
    document.addEventListener("selectionchange", () => isSelected(this.#held) && this.follow(false));
    void this.#poll();
  }

  get rows() {
    return this.#chunks.flatMap(children).filter((row) => row.id);
  }

  /** The first row that is wholly in view. */
  get topRow() {
    return this.rows.find((row) => row.offsetTop >= this.element.scrollTop);
  }

  /** @param {boolean} isOn */
  follow(isOn) {
    this.isFollowing = isOn;
    this.onChange();
  }

  /** @param {Partial<Look>} look */
  goToEnd(look = {}) {
    return this.#enqueue(async () => {
      Object.assign(this.look, look);
      this.#held.replaceChildren(await this.#fetch({}));
      this.isFollowing = true;
      await this.#loadNearView();
    });
  }

  /**
   * Scrolls to a line, and opens its section.
   * @param {number} line
   * @param {Partial<Look>} look
   */
  goTo(line, look = {}) {
    this.follow(false);
    return this.#enqueue(async () => {
      const before = this.look;
      this.look = { ...before, ...look };
      const isHeld = rowOf(line) && !rowOf(line)?.querySelector(".cut");
      if (!isHeld || before.q !== this.look.q || before.folds !== this.look.folds) await this.#loadAround(line);
      this.isFollowing = false;
      const row = rowOf(line) ?? this.rows.at(-1);
      this.#scrollTo(((row?.querySelector("mark") ?? row)?.offsetTop ?? 0) - this.element.clientHeight / 3);
      await this.#loadNearView();
    });
  }

  /**
   * Opens or closes sections, and keeps a line in its place.
   * @param {(folds: string) => string} change
   * @param {number} [line] by default the first in view
   */
  refold(change, line = Number(this.topRow?.id.slice(1) ?? 1)) {
    this.follow(false);
    return this.#enqueue(async () => {
      const offset = (rowOf(line)?.offsetTop ?? this.element.scrollTop) - this.element.scrollTop;
      this.look.folds = change(this.look.folds);
      await this.#loadAround(line);
      this.isFollowing = false;
      this.#scrollTo((rowOf(line)?.offsetTop ?? 0) - Math.max(offset, 0));
      await this.#loadNearView();
    });
  }

  /** @param {string} q */
  highlight(q) {
    return this.#enqueue(async () => {
      this.look.q = q;
      await this.#update(this.#chunks);
    });
  }

  /** @param {number} line */
  showWhole(line) {
    return this.#enqueue(async () => {
      const chunk = rowOf(line)?.querySelector(".cut")?.closest("[data-chunk]");
      if (!(chunk instanceof HTMLElement)) return;
      this.look.whole = line;
      await this.#update([chunk]);
    });
  }

  get #chunks() {
    return children(this.#held);
  }

  /** @param {() => Promise<void>} change */
  #enqueue(change) {
    return (this.#queue = this.#queue.then(change).then(this.onChange).catch(reportError));
  }

  async #poll() {
    const isDone = () => this.hasEnded && this.#chunks.every((chunk) => "ended" in chunk.dataset);
    let rereadAt = 0;
    while (this.element.isConnected) {
      await sleep(POLL_MS);
      if (document.hidden) continue;
      if (!isDone()) await this.#enqueue(() => this.#catchUp());
      if (Date.now() < rereadAt || this.#unread.length === 0) continue;
      rereadAt = Date.now() + REREAD_MS;
      await this.#enqueue(() => this.#update(this.#unread).then(() => this.#loadNearView()));
    }
  }

  /** The chunks to fetch again, since a failure of the console's disk may pass. */
  get #unread() {
    return this.#chunks.filter((chunk, index, all) => "unread" in chunk.dataset || (this.#isLastUnsure && index === all.length - 1));
  }

  /**
   * Gets a chunk, by default the last. Waits out a console that is restarting.
   * @param {{chunk?: number, line?: number}} which
   */
  async #fetch(which) {
    const fields = Object.entries({ id: this.job, seen: this.#seen, ...this.look, ...which });
    const address = `lines?${new URLSearchParams(fields.map(([name, value]) => [name, String(value)]))}`;
    for (; this.element.isConnected; await sleep(RETRY_MS)) {
      const response = await fetch(address, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }).catch(() => null);
      const html = response?.ok && (await response.text().catch(() => null));
      if (!html) continue;
      const chunk = find(parse(html), "div", HTMLElement);
      const { dataset } = chunk;
      this.#seen = dataset.seen ?? "";
      this.#lastNumber = Number(dataset.last);
      this.#isLastUnsure = "unread" in dataset;
      this.look.folds = dataset.folds ?? "";
      this.hasEnded ||= "ended" in dataset;
      this.hasSections ||= "sections" in dataset;
      this.isCapped ||= "capped" in dataset;
      this.element.style.setProperty("--digits", String(Math.max(dataset.lines?.length ?? 0, 3)));
      track(chunk);
      return paint(chunk);
    }
    // The log has left the page, so nothing is to happen to it any more.
    return /** @type {Promise<HTMLElement>} */ (new Promise(() => {}));
  }

  /** @param {number} line */
  async #loadAround(line) {
    const middle = await this.#fetch({ line });
    const numbers = [numberOf(middle) - 1, numberOf(middle) + 1].filter((it) => it >= 0 && it <= this.#lastNumber);
    const others = await Promise.all(numbers.map((chunk) => this.#fetch({ chunk })));
    const focused = this.#held.contains(document.activeElement) ? document.activeElement?.closest("[id^=L]") : null;
    this.#held.replaceChildren(...[middle, ...others].sort((a, b) => numberOf(a) - numberOf(b)));
    if (focused) (document.getElementById(focused.id)?.querySelector("button") ?? this.element).focus({ preventScroll: true });
  }

  /** @param {HTMLElement[]} chunks */
  async #update(chunks) {
    for (const chunk of chunks) {
      const fresh = await this.#fetch({ chunk: numberOf(chunk) });
      if (this.#isLastUnsure && numberOf(fresh) !== numberOf(chunk)) continue;
      this.keepInPlace(() => {
        morph(chunk, fresh);
        paint(chunk);
      });
    }
  }

  /** Takes what is new in the chunks that are held, and goes on from there if it follows. */
  async #catchUp() {
    // The job's end decides whether `***` stands for a secret, so every chunk is fetched once more.
    await this.#update(this.#chunks.filter((chunk) => !((this.hasEnded ? "ended" : "settled") in chunk.dataset)));
    const last = this.#chunks.at(-1);
    if (last && this.isFollowing && this.#lastNumber - numberOf(last) >= MAX_CHUNKS) {
      const tail = await this.#fetch({});
      if (this.isFollowing) this.#held.replaceChildren(tail);
    }
    for (let count = 0; count < MAX_CHUNKS && this.isFollowing && (await this.#append()); count++);
    await this.#loadNearView();
  }

  async #append() {
    const last = this.#chunks.at(-1);
    if (!last || numberOf(last) >= this.#lastNumber) return false;
    if (!("settled" in last.dataset)) await this.#update([last]);
    const chunk = await this.#fetch({ chunk: numberOf(last) + 1 });
    if (numberOf(chunk) <= numberOf(last)) return false;
    this.keepInPlace(() => {
      this.#held.append(chunk);
      this.#trim(0);
    });
    return true;
  }

  async #prepend() {
    const first = this.#chunks[0];
    if (!first || numberOf(first) === 0) return;
    const chunk = await this.#fetch({ chunk: numberOf(first) - 1 });
    this.keepInPlace(() => {
      this.#held.prepend(chunk);
      this.#trim(-1);
    });
  }

  /** @param {0 | -1} end the index of the chunk to drop first */
  #trim(end) {
    for (let chunk; (chunk = this.#chunks.at(end)); chunk.remove()) {
      if (this.#chunks.length <= (isSelected(chunk) ? MAX_SELECTED_CHUNKS : MAX_CHUNKS)) return;
      if (chunk.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    }
  }

  /** @param {() => void} change */
  keepInPlace(change) {
    this.#noticeScrolling();
    const anchor = this.topRow;
    const before = anchor?.offsetTop ?? 0;
    const { scrollTop } = this.element;
    change();
    if (this.isFollowing) this.#scrollTo(this.element.scrollHeight);
    else if (anchor?.isConnected && anchor.offsetTop !== before) this.#scrollTo(scrollTop + anchor.offsetTop - before);
  }

  /** Fetches the chunks that the view is about to reach. */
  async #loadNearView() {
    if (this.isFollowing) this.#scrollTo(this.element.scrollHeight);
    this.onChange();
    if (this.element.scrollTop < NEAR_PIXELS) await this.#prepend();
    if (this.#distanceToEnd < NEAR_PIXELS) await this.#append();
  }

  get #distanceToEnd() {
    return this.element.scrollHeight - this.element.scrollTop - this.element.clientHeight;
  }

  /** @param {number} top */
  #scrollTo(top) {
    this.element.scrollTop = top;
    this.#scrolledTo = this.element.scrollTop;
  }

  /** Scrolling up stops following, and scrolling to the log's end starts it. */
  #noticeScrolling() {
    const moved = this.element.scrollTop - this.#scrolledTo;
    this.#scrolledTo = this.element.scrollTop;
    const last = this.#chunks.at(-1);
    const isAtEnd = this.#distanceToEnd < 4;
    const isFree = () => !isSelected(this.#held) && !this.#held.querySelector(".marked");
    if (this.isFollowing && moved < 0 && !isAtEnd) this.follow(false);
    else if (!this.isFollowing && moved > 0 && isAtEnd && last && numberOf(last) === this.#lastNumber && isFree()) this.follow(true);
  }

  #onScroll() {
    this.#noticeScrolling();
    if (this.#isExtending) return;
    this.#isExtending = true;
    void this.#enqueue(() => {
      this.#isExtending = false;
      return this.#loadNearView();
    });
  }
}

/**
 * Applies a chunk's colours, which the page's policy does not let its HTML do.
 * @param {HTMLElement} chunk
 */
function paint(chunk) {
  for (const span of chunk.querySelectorAll("[data-fg], [data-bg], [style]")) {
    if (!(span instanceof HTMLElement)) continue;
    span.style.color = span.dataset.fg ?? "";
    span.style.backgroundColor = span.dataset.bg ?? "";
  }
  return chunk;
}

/** @param {Node} node */
function isSelected(node) {
  const selection = getSelection();
  return selection?.isCollapsed === false && selection.containsNode(node, true);
}

/** @param {Element} parent */
function children(parent) {
  return [...parent.children].filter((child) => child instanceof HTMLElement);
}

/** @param {number} line */
function rowOf(line) {
  return document.getElementById(`L${line}`);
}

/** @param {HTMLElement} chunk */
function numberOf(chunk) {
  return Number(chunk.dataset.chunk);
}
