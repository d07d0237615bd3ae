// A log's controls: links to lines, search, sections, times and keys. All that they choose is in the address.

import { find } from "./dom.js";
import { LogView } from "./log-view.js";
import { keepSteady } from "./pointer.js";

/** @typedef {{from: number, to: number}} Lines the chosen lines. `to` is the end that moves, and may be the lower. */

class Log {
  /** @type {Lines | undefined} */
  #marked;
  /** @type {{text: string, lines: number[], more: boolean, incomplete?: boolean, isFinal: boolean}} */
  #found = { text: "", lines: [], more: false, incomplete: false, isFinal: true };
  /** Searches are numbered, so that a slow one cannot undo a later one. */
  #searches = 0;
  #isSearching = false;
  #hasEnded = false;

  /** @param {HTMLElement} frame */
  constructor(frame) {
    this.frame = frame;
    this.input = find(frame, "input", HTMLInputElement);
    this.output = find(frame, "output", HTMLOutputElement);
    this.followButton = find(frame, "[data-go=follow]", HTMLButtonElement);
    this.lines = find(frame, ".lines", HTMLElement);
    this.timesButton = find(frame, "button[data-times]", HTMLButtonElement);
    this.view = new LogView(this.lines, frame.dataset.job ?? "", () => this.#onChange());

    frame.addEventListener("click", (event) => this.#onClick(event));
    this.lines.addEventListener("keydown", (event) => this.#onKey(event));
    find(frame, "form", HTMLFormElement).addEventListener("submit", (event) => {
      event.preventDefault();
      void this.#goToMatch(event.submitter?.getAttribute("value") === "previous");
    });
    this.input.addEventListener("input", () => this.input.value || void this.#goToMatch(false));
    this.input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !event.shiftKey) return;
      event.preventDefault();
      void this.#goToMatch(true);
    });
    addEventListener("popstate", () => frame.isConnected && this.#readAddress(false));
    this.#readAddress(true);
  }

  /** @param {boolean} isFirst */
  #readAddress(isFirst) {
    const { searchParams, hash } = new URL(location.href);
    const [, from, to] = /^#L([1-9]\d{0,14})(?:-L?([1-9]\d{0,14}))?$/.exec(hash) ?? [];
    // Another part of the page is linked to.
    if (hash && !from && !isFirst) return;
    this.input.value = searchParams.get("q") ?? "";
    this.#showTimes(searchParams.has("times"));
    this.#marked = from ? { from: Number(from), to: Number(to ?? from) } : undefined;
    const look = { q: this.input.value, folds: searchParams.get("folds") ?? "", whole: Number(from ?? 0) };
    if (from) {
      void this.view.goTo(Number(from), look);
      this.frame.scrollIntoView({ block: "nearest" });
    } else {
      void this.view.goToEnd(look);
    }
    void this.#search(look.q);
  }

  /** @param {boolean} isNewEntry whether Back returns to the address so far */
  #writeAddress(isNewEntry) {
    const address = new URL(location.href);
    for (const name of /** @type {const} */ (["q", "folds"])) {
      if (this.view.look[name]) address.searchParams.set(name, this.view.look[name]);
      else address.searchParams.delete(name);
    }
    if ("times" in this.lines.dataset) address.searchParams.set("times", "on");
    else address.searchParams.delete("times");
    const [first, last] = this.#markedRange;
    address.hash = !first ? "" : first === last ? `L${first}` : `L${first}-L${last}`;
    if (address.href !== location.href) history[isNewEntry ? "pushState" : "replaceState"](null, "", address);
  }

  /** @param {boolean} isOn */
  #showTimes(isOn) {
    this.view.keepInPlace(() => this.lines.toggleAttribute("data-times", isOn));
    this.timesButton.ariaPressed = String(isOn);
  }

  #toggleTimes() {
    this.#showTimes(!("times" in this.lines.dataset));
    this.#writeAddress(false);
  }

  /** @returns {[number, number]} */
  get #markedRange() {
    const { from, to } = this.#marked ?? { from: 0, to: 0 };
    return [Math.min(from, to), Math.max(from, to)];
  }

  /** Brings all that depends on the view's lines or its state up to date. */
  #onChange() {
    const { view } = this;
    const [first, last] = this.#markedRange;
    for (const row of view.rows) row.classList.toggle("marked", numberOf(row) >= first && numberOf(row) <= last);
    this.followButton.ariaPressed = view.hasEnded ? null : String(view.isFollowing);
    this.#reveal("button[data-folds]", view.hasSections);
    this.#reveal(".capped", view.isCapped);
    if (view.hasEnded && !this.#hasEnded && !this.#found.isFinal && !this.#isSearching) void this.#search(this.#found.text);
    this.#hasEnded = view.hasEnded;
    if (this.#isSearching || this.#found.isFinal || this.#found.more || this.#found.text !== view.look.q) return;
    // Matches that have come since the search are counted as they are shown.
    const shown = view.rows.filter((row) => row.querySelector("mark")).map(numberOf);
    this.#found.lines = [...new Set([...this.#found.lines, ...shown])].sort((a, b) => a - b);
    this.#showCount();
  }

  /**
   * @param {string} selector
   * @param {boolean} isShown
   */
  #reveal(selector, isShown) {
    for (const it of this.frame.querySelectorAll(`${selector}[hidden]`)) {
      if (isShown) keepSteady(() => it.removeAttribute("hidden"));
    }
  }

  /** @param {MouseEvent} event */
  #onClick(event) {
    const control = event.target instanceof Element ? event.target.closest("a, button") : null;
    if (!(control instanceof HTMLElement) || event.ctrlKey || event.metaKey) return;
    const row = control.closest(".lines [id^=L]");
    if (row) event.preventDefault();
    // The second click of a double-click would undo the first.
    if (event.detail > 1) return;
    const { go, folds } = control.dataset;
    if (row && control.matches("a")) this.#mark(numberOf(row), event.shiftKey, true);
    else if (row) void this.#toggle(control, numberOf(row));
    else if (control === this.timesButton) this.#toggleTimes();
    else if (folds) void this.#foldAll(folds);
    else if (go === "follow" && control.ariaPressed === "true") this.view.follow(false);
    else if (go) this.#goToEdge(go === "top");
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const { key, shiftKey } = event;
    if (event.altKey || ((event.ctrlKey || event.metaKey) && key.length === 1)) return;
    if (key === "/") this.input.select();
    else if (key === "Home" || key === "End") this.#goToEdge(key === "Home");
    else if (/^n$/i.test(key)) void this.#goToMatch(shiftKey);
    else if (/^[jk]$/i.test(key)) this.#step(/j/i.test(key) ? 1 : -1, shiftKey);
    else return;
    if (key === "/") this.input.focus();
    event.preventDefault();
  }

  /** @param {boolean} isTop */
  #goToEdge(isTop) {
    this.#marked = undefined;
    this.#showCount();
    this.#writeAddress(true);
    void (isTop ? this.view.goTo(1) : this.view.goToEnd());
  }

  /**
   * @param {number} line
   * @param {boolean} isRange
   * @param {boolean} isNewEntry
   */
  #mark(line, isRange, isNewEntry) {
    this.#marked = { from: (isRange && this.#marked?.from) || line, to: line };
    this.view.follow(false);
    this.#writeAddress(isNewEntry);
    void this.view.showWhole(line);
  }

  /**
   * Chooses the next or the previous line, or to begin with the first that is in view.
   * @param {number} direction
   * @param {boolean} isRange
   */
  #step(direction, isRange) {
    const { rows, topRow } = this.view;
    const index = rows.findIndex((row) => numberOf(row) === this.#marked?.to);
    const row = index < 0 ? topRow : rows[index + direction];
    if (!row) return;
    this.#mark(numberOf(row), isRange, !this.#marked);
    row.scrollIntoView({ block: "nearest" });
    (row.querySelector("button") ?? this.lines).focus({ preventScroll: true });
  }

  /**
   * @param {HTMLElement} button
   * @param {number} header
   */
  async #toggle(button, header) {
    const opens = button.ariaExpanded !== "true";
    button.ariaExpanded = String(opens);
    // A link to a line in the section would open it again.
    if (!opens && this.#markedRange[0] > header) this.#marked = undefined;
    await this.view.refold((folds) => `${folds},${opens ? header : -header}`, header);
    this.#writeAddress(false);
  }

  /** @param {string} folds */
  async #foldAll(folds) {
    this.#marked = undefined;
    await this.view.refold(() => folds, folds === "open" ? undefined : 1);
    this.#writeAddress(false);
  }

  /**
   * @param {string} text
   * @returns {Promise<boolean>} whether the matches are now those of this text
   */
  async #search(text) {
    const number = ++this.#searches;
    this.#isSearching = false;
    const isFinal = this.view.hasEnded || !text;
    // A search that began while the job ran may have missed its last lines.
    if (text !== this.#found.text || !this.#found.isFinal || this.#found.incomplete) {
      this.output.textContent = "Searching…";
      this.#isSearching = true;
      const ask = () => fetch(`api/jobs/${this.frame.dataset.job}/search?q=${encodeURIComponent(text)}`);
      const found = text ? await ask().then((response) => response.json()).catch(() => null) : { lines: [], more: false };
      if (number !== this.#searches) return false;
      this.#isSearching = false;
      if (!found?.lines) {
        this.output.textContent = "The search failed. Try again.";
        return false;
      }
      this.#found = { text, isFinal, ...found };
    }
    this.#showCount();
    return true;
  }

  #showCount() {
    const { text, lines, more, incomplete } = this.#found;
    const place = lines.indexOf(this.#marked?.to ?? 0) + 1;
    const count = `${lines.length.toLocaleString("en")}${more ? "+" : ""}`;
    const summary = place ? `${place} of ${count}` : `${count} ${count === "1" ? "line matches" : "lines match"}`;
    const message = text && `${lines.length > 0 ? summary : "No match"}${incomplete ? " (a part of the log could not be read)" : ""}`;
    if (this.output.textContent !== message) this.output.textContent = message;
  }

  /** @param {boolean} isBackwards */
  async #goToMatch(isBackwards) {
    const q = this.input.value;
    const isNew = q !== (new URL(location.href).searchParams.get("q") ?? "");
    if (!(await this.#search(q))) return;
    const { lines } = this.#found;
    const current = isNew ? 0 : (this.#marked?.to ?? 0);
    const line = isBackwards ? (lines.findLast((it) => it < current) ?? lines.at(-1)) : (lines.find((it) => it > current) ?? lines[0]);
    if (line) this.#marked = { from: line, to: line };
    this.#showCount();
    await (line ? this.view.goTo(line, { q, whole: line }) : this.view.highlight(q));
    this.#writeAddress(q !== (new URL(location.href).searchParams.get("q") ?? ""));
  }
}

/** @param {Element} row */
function numberOf(row) {
  return Number(row.id.slice(1));
}

/** @type {Log | undefined} */
let log;

function attach() {
  const frame = document.querySelector("#log");
  if (frame instanceof HTMLElement && frame !== log?.frame) log = new Log(frame);
}

document.addEventListener("rendered", attach);
attach();
