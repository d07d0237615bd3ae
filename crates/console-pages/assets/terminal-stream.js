// The browser's end of a terminal's stream, over one WebSocket after another.
// `protocol/README.md` specifies the messages and these limits.

import { formToken, newId } from "./dom.js";

const MAX_DATA_BYTES = 64 << 10;
const WINDOW = 2 << 20;
const MESSAGE_COST = 64;
const ACK_INTERVAL = WINDOW / 8;
const MAX_SILENCE_MS = 30_000;
const MAX_RETRY_MS = 2000;
/** Typed or pasted, and not yet taken by the machine. */
const MAX_KEPT_BYTES = 8 << 20;

/**
 * @typedef {{ code: string, error: string, retry?: boolean }} Fault
 * @typedef {object} Screen
 * @property {() => { cols: number, rows: number }} size
 * @property {(data: Uint8Array, done: () => void) => void} write
 * @property {(isConnected: boolean) => void} connected
 * @property {(fault?: Fault) => void} closed is called once, with no fault if the job has ended
 */

export class TerminalStream {
  #id = newId();
  #isFirst = true;
  #isClosed = false;
  #isConnected = false;
  #retryMs = 50;
  #silence = 0;
  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {{ start: number, message: Uint8Array<ArrayBuffer> | string }[]} */
  #kept = [];
  /** How many of those have gone over this socket. */
  #sent = 0;
  #out = { acked: 0, end: 0 };
  #in = { received: 0, taken: 0, acked: 0 };

  /**
   * @param {string} machine
   * @param {string} job
   * @param {Screen} screen
   */
  constructor(machine, job, screen) {
    this.address = new URL(`api/machines/${machine}/channel`, location.href).href.replace(/^http/, "ws");
    this.job = job;
    this.screen = screen;
    this.#connect();
  }

  /**
   * @param {Uint8Array} keys
   * @returns {boolean} false if there is no room for all of them, and then none is sent
   */
  type(keys) {
    if (this.#out.end - this.#out.acked + keys.length > MAX_KEPT_BYTES) return false;
    for (let at = 0; at < keys.length; at += MAX_DATA_BYTES) {
      const data = keys.subarray(at, at + MAX_DATA_BYTES);
      const message = new Uint8Array(1 + data.length);
      message.set(data, 1);
      this.#push(message, data.length);
    }
    return true;
  }

  resize() {
    if (this.#isConnected) this.#push(JSON.stringify({ type: "resize", ...this.screen.size() }), 0);
  }

  /** Detaches. The job would otherwise keep its output for this page's return. */
  close() {
    if (this.#isConnected) this.#send({ type: "close" });
    this.#isClosed = true;
    this.#drop();
  }

  #connect() {
    if (this.#isClosed) return;
    const socket = (this.#socket = new WebSocket(this.address));
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.#send({ body: { target: { type: "terminal", job: this.job } }, formToken });
    socket.onmessage = ({ data }) => this.#receive(new Uint8Array(data));
    socket.onclose = () => this.#reconnect();
    this.#watchSilence();
  }

  #watchSilence() {
    clearTimeout(this.#silence);
    this.#silence = setTimeout(() => this.#reconnect(), MAX_SILENCE_MS);
  }

  #drop() {
    clearTimeout(this.#silence);
    if (this.#socket) Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
    this.#isConnected = false;
  }

  #reconnect() {
    this.#drop();
    this.screen.connected(false);
    this.#retryMs = Math.min(2 * this.#retryMs, MAX_RETRY_MS);
    setTimeout(() => this.#connect(), this.#retryMs);
  }

  /** @param {Uint8Array} bytes */
  #receive(bytes) {
    this.#watchSilence();
    // A heartbeat is answered, since a tab in the background cannot rely on its timers.
    if (bytes.length === 0) return this.#socket?.send(new Uint8Array());
    if (bytes[0] === 0) return this.#show(bytes.subarray(1), false);
    const { type, offset, error } = JSON.parse(new TextDecoder().decode(bytes));
    if (type === "opened") {
      this.#send({ type: "resume", stream: this.#id, offset: this.#in.received, first: this.#isFirst, size: this.screen.size() });
    } else if (type === "resume") {
      this.#sent = this.#countBefore(offset);
      [this.#isFirst, this.#isConnected, this.#retryMs, this.#in.acked] = [false, true, 50, 0];
      this.screen.connected(true);
      this.#ack(ACK_INTERVAL);
      this.resize();
    } else if (type === "ack") {
      this.#sent -= this.#kept.splice(0, this.#countBefore(offset)).length;
      this.#out.acked = offset;
      this.#flush();
    } else if (type === "end") {
      this.#show(new Uint8Array(), true);
    } else if (type === "close" && error?.retry) {
      this.#reconnect();
    } else if (type === "close") {
      this.#finish(error);
    }
  }

  /**
   * @param {Uint8Array} data
   * @param {boolean} isEnd
   */
  #show(data, isEnd) {
    this.#in.received += data.length + MESSAGE_COST;
    this.screen.write(data, () => {
      this.#in.taken += data.length + MESSAGE_COST;
      this.#ack(isEnd ? 1 : ACK_INTERVAL);
      if (isEnd) this.#finish();
    });
  }

  /** @param {Fault} [fault] */
  #finish(fault) {
    if (this.#isClosed) return;
    this.close();
    this.screen.closed(fault);
  }

  /** @param {number} least how much must have been taken since the last one */
  #ack(least) {
    if (!this.#isConnected || this.#in.taken - this.#in.acked < least) return;
    this.#in.acked = this.#in.taken;
    this.#send({ type: "ack", offset: this.#in.taken });
  }

  /**
   * @param {Uint8Array<ArrayBuffer> | string} message
   * @param {number} dataBytes
   */
  #push(message, dataBytes) {
    this.#kept.push({ start: this.#out.end, message });
    this.#out.end += dataBytes + MESSAGE_COST;
    this.#flush();
  }

  #flush() {
    for (let next; this.#isConnected && (next = this.#kept[this.#sent]) && next.start - this.#out.acked < WINDOW; this.#sent++) {
      this.#socket?.send(next.message);
    }
  }

  /** @param {number} offset */
  #countBefore(offset) {
    return this.#kept.findLastIndex(({ start }) => start < offset) + 1;
  }

  /** @param {object} message */
  #send(message) {
    this.#socket?.send(JSON.stringify(message));
  }
}
