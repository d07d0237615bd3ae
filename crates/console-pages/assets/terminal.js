// A job's terminal: xterm.js, its stream, and the keys that a phone lacks.

import { toast } from "./actions.js";
import { FitAddon } from "./addon-fit.mjs";
import { find, setMessage } from "./dom.js";
import { refresh } from "./live.js";
import { TerminalStream } from "./terminal-stream.js";
import { allowStyles } from "./terminal-styles.js";
import { Terminal } from "./xterm.mjs";

/** A shorter outage is not worth a word. */
const NOTICE_DELAY_MS = 1500;
const SCROLLBACK_LINES = 5000;
/** @type {Record<string, string>} */
const KEYS = { Escape: "\x1b", Tab: "\t" };
/** @type {Record<string, string>} */
const ARROWS = { Up: "A", Down: "B", Right: "C", Left: "D" };

const section = find(document, "#terminal", HTMLElement);
const status = find(section, "#terminal-status", HTMLElement);
const attachButton = find(status, "button", HTMLButtonElement);
const keys = find(section, "#keys", HTMLElement);
const control = find(keys, "[value=Control]", HTMLButtonElement);
const frame = find(section, "#screen", HTMLElement).appendChild(document.createElement("div"));
const fit = new FitAddon();
const terminal = new Terminal({
  fontFamily: getComputedStyle(section).getPropertyValue("--mono"),
  fontSize: 13,
  minimumContrastRatio: 4.5,
  scrollback: SCROLLBACK_LINES,
  theme: { background: "#12151b", foreground: "#e3e7ee" },
});
/** @type {TerminalStream | undefined} */
let stream;
let notice = 0;

allowStyles();
terminal.loadAddon(fit);
terminal.open(frame);
fit.fit();
terminal.onData(typeText);
terminal.onBinary((text) => send(Uint8Array.from(text, (it) => it.charCodeAt(0))));
terminal.onResize(() => stream?.resize());
terminal.attachCustomKeyEventHandler((event) => {
  const leaves = event.key === "Escape" && event.shiftKey;
  if (leaves) find(keys, "button", HTMLButtonElement).focus();
  return !leaves;
});
new ResizeObserver(() => fit.fit()).observe(frame);
visualViewport?.addEventListener("resize", fitAboveKeyboard);

// A press must leave the focus in the terminal, or a phone would put its keyboard away.
keys.addEventListener("mousedown", (event) => event.preventDefault());
keys.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const arrow = ARROWS[target.value];
  if (target === control) control.ariaPressed = String(control.ariaPressed !== "true");
  else if (arrow) typeText(`\x1b${terminal.modes.applicationCursorKeysMode ? "O" : "["}${arrow}`);
  else typeText(KEYS[target.value] ?? "");
  terminal.focus();
});
attachButton.addEventListener("click", attach);
addEventListener("pagehide", () => stream?.close());
// A job may have to wait before it starts.
document.addEventListener("rendered", () => stream ?? attach());
attach();

function attach() {
  const { machine, job = "" } = find(document, "#terminal-of", HTMLElement).dataset;
  if (!machine) return;
  say("");
  terminal.reset();
  terminal.options.disableStdin = false;
  terminal.focus();
  stream = new TerminalStream(machine, job, {
    size: () => ({ cols: terminal.cols, rows: terminal.rows }),
    write: (data, done) => terminal.write(data, done),
    connected(isConnected) {
      if (isConnected) say("");
      else notice ||= setTimeout(() => say("The connection is lost. What you type is kept, and sent when it is back."), NOTICE_DELAY_MS);
    },
    closed(fault) {
      if (fault?.code === "expired") return attach();
      terminal.options.disableStdin = true;
      if (!fault || fault.code === "not_found") say("The job has ended.");
      else say(`This page is detached: ${fault.error}.`, true);
      void refresh();
    },
  });
}

/** @param {string} text */
function typeText(text) {
  const isHeld = control.ariaPressed === "true" && /^[ @-_a-z]$/.test(text);
  control.ariaPressed = "false";
  send(isHeld ? Uint8Array.of(text.charCodeAt(0) & 0x1f) : new TextEncoder().encode(text));
}

/** @param {Uint8Array} bytes */
function send(bytes) {
  if (stream?.type(bytes) === false) toast("That is too much to paste, so none of it was sent. Copy it as a file instead.", true);
}

/**
 * @param {string} message
 * @param {boolean} offersAttach
 */
function say(message, offersAttach = false) {
  clearTimeout(notice);
  notice = 0;
  setMessage(find(status, "span", HTMLElement), message);
  [status.hidden, attachButton.hidden] = [!message, !offersAttach];
}

function fitAboveKeyboard() {
  if (visualViewport?.scale !== 1) return;
  document.body.style.setProperty("--visible-height", `${visualViewport.height}px`);
  scrollTo(0, 0);
}
