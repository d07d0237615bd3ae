// A log of any length, of which the page holds only a few chunks around what is looked at.

import { find, parse, sleep } from "./dom.js";
import { morph, track } from "./morph.js";

const MAX_CHUNKS = 5;
/** More is fetched when the view is this near an end of what is held. */
const NEAR_PIXELS = 1500;
const POLL_MS = 400;
const RETRY_MS = 1000;

class Log {
  /** How many lines it had when last asked, and whether it will have more. */
  #count = 0;
  #hasEnded = false;
  #isFollowing = true;
  /** The line that is pointed out, from 1. */
  #marked = 0;
  /** @type {{text: string, lines: number[], more: boolean}} */
  #search = { text: "", lines: [], more: false };
  /** Changes to what is held are made one at a time. */
  #queue = Promise.resolve();
  #isExtending = false;

  /** @param {HTMLElement} frame */
  constructor(frame) {
    this.frame = frame;
    this.view = find(frame, ".lines", HTMLElement);
    this.followButton = find(frame, "[data-go=follow]", HTMLButtonElement);
    this.chunkLines = Number(frame.dataset.chunkLines);
    this.view.addEventListener("scroll", () => this.#onScroll());
    this.followButton.addEventListener("click", () => (this.#isFollowing ? this.#follow(false) : this.#goToEnd()));
    find(frame, "[data-go=top]", HTMLElement).addEventListener("click", () => this.#goTo(1, false));
    find(frame, "form", HTMLFormElement).addEventListener("submit", (event) => {
      event.preventDefault();
      void this.#find(event.submitter?.getAttribute("value") === "previous");
    });
    addEventListener("hashchange", () => this.#openLink());
    if (!this.#openLink()) this.#goToEnd();
    void this.#poll();
  }

  #openLink() {
    const line = Number(/^#L(\d+)$/.exec(location.hash)?.[1]);
    if (line) this.#goTo(line, true);
    return Boolean(line);
  }

  async #poll() {
    while (!this.#hasEnded && this.frame.isConnected) {
      await sleep(POLL_MS);
      if (!document.hidden) await this.#enqueue(() => this.#catchUp());
    }
  }

  /** @param {() => Promise<void>} change */
  #enqueue(change) {
    return (this.#queue = this.#queue.then(change));
  }

  /** @returns {HTMLElement[]} */
  get #chunks() {
    return [...this.view.children].filter((chunk) => chunk instanceof HTMLElement);
  }

  get #lastNumber() {
    return Math.floor(Math.max(this.#count - 1, 0) / this.chunkLines);
  }

  /**
   * Waits out a console that is restarting.
   * @param {number | ""} number nothing for the last
   */
  async #fetch(number) {
    for (; ; await sleep(RETRY_MS)) {
      const response = await fetch(`lines?id=${this.frame.dataset.job}&chunk=${number}`).catch(() => null);
      const html = response?.ok && (await response.text().catch(() => null));
      if (html) {
        const chunk = find(parse(html), "div", HTMLElement);
        this.#count = Number(chunk.dataset.lines);
        this.#hasEnded = "ended" in chunk.dataset;
        track(chunk);
        return chunk;
      }
    }
  }

  /** Takes what is new of the last chunk that is held, and goes on from there if it follows. */
  async #catchUp() {
    const last = this.#chunks.at(-1);
    if (!last || (!this.#isFollowing && this.#isComplete(last))) return;
    const before = this.#chunks.at(-2);
    if (before && !this.#isComplete(before)) morph(before, await this.#fetch(numberOf(before)));
    morph(last, await this.#fetch(numberOf(last)));
    if (this.#isFollowing && this.#lastNumber - numberOf(last) >= MAX_CHUNKS) {
      this.view.replaceChildren(await this.#fetch(""));
    }
    while (this.#isFollowing && (await this.#append()));
    await this.#loadNearView();
  }

  /**
   * Whether a chunk could no longer change when it was fetched. The last two lines of a log can.
   * @param {HTMLElement} chunk
   */
  #isComplete(chunk) {
    return "ended" in chunk.dataset || Number(chunk.dataset.lines) > (numberOf(chunk) + 1) * this.chunkLines + 1;
  }

  async #append() {
    const last = this.#chunks.at(-1);
    if (!last || numberOf(last) >= this.#lastNumber) return false;
    if (!this.#isComplete(last)) morph(last, await this.#fetch(numberOf(last)));
    const chunk = await this.#fetch(numberOf(last) + 1);
    if (numberOf(chunk) <= numberOf(last)) return false;
    this.view.append(chunk);
    if (this.#chunks.length > MAX_CHUNKS) this.#keepInPlace(last, () => this.#chunks[0]?.remove());
    // Otherwise the resulting scroll event would look like the reader's, and turn following off.
    if (this.#isFollowing) this.view.scrollTop = this.view.scrollHeight;
    return true;
  }

  async #prepend() {
    const first = this.#chunks[0];
    if (!first || numberOf(first) === 0) return;
    const chunk = await this.#fetch(numberOf(first) - 1);
    this.#keepInPlace(first, () => this.view.prepend(chunk));
    if (this.#chunks.length > MAX_CHUNKS) this.#chunks.at(-1)?.remove();
  }

  /**
   * @param {HTMLElement} anchor
   * @param {() => void} change
   */
  #keepInPlace(anchor, change) {
    const before = anchor.offsetTop - this.view.scrollTop;
    change();
    this.view.scrollTop = anchor.offsetTop - before;
  }

  /** Fetches the chunks that the view is about to reach. */
  async #loadNearView() {
    const { view } = this;
    if (this.#isFollowing) view.scrollTop = view.scrollHeight;
    if (view.scrollTop < NEAR_PIXELS) await this.#prepend();
    if (view.scrollHeight - view.scrollTop - view.clientHeight < NEAR_PIXELS) await this.#append();
    if (this.#isFollowing) view.scrollTop = view.scrollHeight;
    view.querySelector(".marked")?.classList.remove("marked");
    document.getElementById(`L${this.#marked}`)?.classList.add("marked");
  }

  #onScroll() {
    const { view } = this;
    const last = this.#chunks.at(-1);
    const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 4;
    if (!isAtEnd) this.#follow(false);
    else if (!this.#marked && last && numberOf(last) === this.#lastNumber) this.#follow(true);
    if (this.#isExtending) return;
    this.#isExtending = true;
    void this.#enqueue(() => {
      this.#isExtending = false;
      return this.#loadNearView();
    });
  }

  /** @param {boolean} isOn */
  #follow(isOn) {
    this.#isFollowing = isOn;
    this.followButton.ariaPressed = String(isOn);
  }

  #goToEnd() {
    void this.#enqueue(async () => {
      this.view.replaceChildren(await this.#fetch(""));
      this.#marked = 0;
      this.#follow(true);
      await this.#loadNearView();
    });
  }

  /**
   * @param {number} line
   * @param {boolean} isMarked
   */
  #goTo(line, isMarked) {
    this.#marked = isMarked ? line : 0;
    this.#follow(false);
    void this.#enqueue(async () => {
      if (!document.getElementById(`L${line}`)) {
        this.view.replaceChildren(await this.#fetch(Math.floor((line - 1) / this.chunkLines)));
        await this.#prepend();
        await this.#append();
      }
      this.#follow(false);
      this.view.scrollTop = (document.getElementById(`L${line}`)?.offsetTop ?? 0) - this.view.clientHeight / 3;
      await this.#loadNearView();
    });
  }

  /** @param {boolean} isBackwards */
  async #find(isBackwards) {
    const text = find(this.frame, "input", HTMLInputElement).value;
    const output = find(this.frame, "output", HTMLOutputElement);
    if (text !== this.#search.text || !this.#hasEnded) {
      output.textContent = "Searching…";
      const asked = fetch(`api/jobs/${this.frame.dataset.job}/search?q=${encodeURIComponent(text)}`);
      const found = await asked.then((response) => response.json()).catch(() => null);
      if (!found?.lines) return void (output.textContent = "The search failed");
      this.#search = { text, ...found };
    }
    const { lines, more } = this.#search;
    const line = isBackwards
      ? (lines.findLast((it) => it < this.#marked) ?? lines.at(-1))
      : (lines.find((it) => it > this.#marked) ?? lines[0]);
    output.textContent = line ? `${lines.indexOf(line) + 1} of ${lines.length}${more ? "+" : ""}` : text && "No match";
    if (line) {
      history.replaceState(null, "", `#L${line}`);
      this.#goTo(line, true);
    }
  }
}

/** @param {HTMLElement} chunk */
function numberOf(chunk) {
  return Number(chunk.dataset.chunk);
}

/** @type {Log | undefined} */
let log;

function attach() {
  const frame = document.querySelector("#log");
  if (frame instanceof HTMLElement && frame !== log?.frame) log = new Log(frame);
}

document.addEventListener("rendered", attach);
attach();
