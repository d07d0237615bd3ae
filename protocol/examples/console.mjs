// A console that pairs one machine, runs one job on it, and exits with the job's code.
//
//   npm ci
//   node console.mjs --port 8080 -- uname -a
//   ac-agent pair --console http://127.0.0.1:8080 --allow agent.exec.command \
//     --max-permission full_access --no-browser
//   ac-agent serve
//
// It survives a lost link and a restart of the agent. Its own state is in memory, so it does not
// survive its own restart: a real console stores requests and output durably (see ../README.md).

import { Buffer } from "node:buffer";
import { randomBytes, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import process from "node:process";
import { createInterface } from "node:readline";
import { clearTimeout, setTimeout } from "node:timers";
import { URLSearchParams } from "node:url";
import { parseArgs } from "node:util";
import { WebSocketServer } from "ws";

/**
 * The frames and fields that this console reads.
 *
 * @import { IncomingMessage } from "node:http"
 * @import { AddressInfo } from "node:net"
 * @import { WebSocket } from "ws"
 * @typedef {{ code: string, error: string }} Fault
 * @typedef {{ status: string, exitCode: number | null, signal?: { number: number },
 *   error?: Fault }} Job
 * @typedef {{ type: "hello", protocol: { min: number, max: number }, machine: string,
 *   journal: string, heartbeatMs: number }} Hello
 * @typedef {{ type: "events", seq: number, offset: number, end: number,
 *   events: { kind: string, data?: string }[] }} Events
 * @typedef {Hello | Events
 *   | { type: "ping" }
 *   | { type: "part", seq: number, data: string }
 *   | { type: "answer", body: string, code?: string, replayed?: boolean }
 *   | { type: "result", job: Job }
 *   | { type: "missing" }} Frame
 */

const VERSION = 1;
const SUBPROTOCOL = "ac.v1.json";
const MAX_FRAME_BYTES = 1 << 20;
const MAX_PIECE_BYTES = 256 << 10;
const MISSED_HEARTBEATS = 3;
const HELLO_TIMEOUT_MS = 10_000;
const MAX_FORM_BYTES = 64 << 10;
const CODE_LIFETIME_S = 600;
const PLUGIN = "console";
const GRANTS = { revision: "1", grants: { [PLUGIN]: ["agent.exec.command"] } };

const { port, body } = readArguments();
const consoleId = randomUUID();
const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

/** @type {Map<string, { name: string, expiresAt: number, approved?: boolean }>} By device code. */
const applications = new Map();
/** @type {{ id: string, name: string, token: string } | undefined} */
let machine;
/** @type {{ socket: WebSocket, journal: string } | undefined} */
let link;

const job = {
  id: randomUUID(),
  /** @type {{ issuedAt: number, journal: string } | undefined} The same in every resend. */
  firstSent: undefined,
  accepted: false,
  ended: false,
  /** The `end` of the last events taken. */
  offset: 0,
  /** @type {Promise<unknown>} Settles once all output so far is written. */
  written: Promise.resolve(),
};

function readArguments() {
  try {
    const { values, positionals: command } = parseArgs({
      options: { port: { type: "string", default: "0" } },
      allowPositionals: true,
    });
    const spec = Buffer.from(JSON.stringify({ command }));
    if (!/^\d+$/.test(values.port) || Number(values.port) > 65535) throw new Error("no such port");
    if (command.length === 0) throw new Error("no program is named");
    if (spec.length > MAX_PIECE_BYTES) throw new Error("the command is too long for one frame");
    return { port: Number(values.port), body: spec.toString("base64") };
  } catch (error) {
    note(`${error}\nusage: node console.mjs [--port N] -- PROGRAM ARG...`);
    process.exit(2);
  }
}

/** @param {string} line */
function note(line) {
  process.stderr.write(`${line}\n`);
}

// Pairing. Each handler gives the JSON to answer with, in which `error` marks a refusal.

/** @param {URLSearchParams} form */
function apply(form) {
  if (machine) return { error: "access_denied", error_description: "a machine is paired already" };
  const name = form.get("name") ?? "";
  // The name goes to a terminal.
  if (!/^\P{C}{1,64}$/u.test(name)) return { error: "invalid_request" };
  const deviceCode = randomBytes(32).toString("base64url");
  const userCode = randomBytes(4).toString("hex").toUpperCase();
  const application = { name, expiresAt: Date.now() + CODE_LIFETIME_S * 1000 };
  applications.set(deviceCode, application);
  note(`${name} asks to pair with the code ${userCode}; approve? [y/N]`);
  void answers.next().then(({ value }) => {
    applications.set(deviceCode, { ...application, approved: value?.trim() === "y" });
  });
  return {
    device_code: deviceCode,
    user_code: userCode,
    verification_uri: origin(),
    expires_in: CODE_LIFETIME_S,
    interval: 1,
  };
}

/** @param {URLSearchParams} form */
function redeem(form) {
  const deviceCode = form.get("device_code") ?? "";
  const application = applications.get(deviceCode);
  if (!application) return { error: "invalid_grant" };
  if (Date.now() >= application.expiresAt) return { error: "expired_token" };
  if (application.approved === undefined) return { error: "authorization_pending" };
  applications.delete(deviceCode);
  if (!application.approved || machine) return { error: "access_denied" };
  machine = { id: randomUUID(), name: application.name, token: randomBytes(32).toString("hex") };
  return {
    access_token: machine.token,
    token_type: "Bearer",
    console_id: consoleId,
    machine_id: machine.id,
    machine_name: machine.name,
  };
}

/** @param {URLSearchParams} form */
function revoke(form) {
  if (form.get("token") === machine?.token) void finish(1, "the machine has unpaired");
  return {};
}

/** @type {Record<string, ((form: URLSearchParams) => object) | undefined>} */
const endpoints = {
  "POST /oauth/device_authorization": apply,
  "POST /oauth/token": redeem,
  "POST /oauth/revoke": revoke,
};

/** @param {IncomingMessage} request */
async function readForm(request) {
  let text = "";
  for await (const chunk of request) {
    text += chunk;
    if (text.length > MAX_FORM_BYTES) throw new Error("the form is too long");
  }
  return new URLSearchParams(text);
}

// The link.

/** @param {WebSocket | undefined} socket @param {object} frame */
function send(socket, frame) {
  socket?.send(JSON.stringify(frame));
}

/** @param {WebSocket} socket @param {string} code @param {string} error */
function bye(socket, code, error) {
  send(socket, { type: "bye", code, error });
  socket.close();
}

/** @param {WebSocket} socket @param {{ id: string, name: string }} identity */
function serve(socket, identity) {
  /** @type {Buffer[]} With one request open, every piece belongs to its answer. */
  const pieces = [];
  let silence = setTimeout(() => socket.terminate(), HELLO_TIMEOUT_MS);

  socket.on("error", () => socket.terminate());
  socket.on("close", () => {
    clearTimeout(silence);
    if (link?.socket === socket) link = undefined;
  });
  socket.on("message", (message) => {
    // A connection that was replaced can still deliver what its successor will send again.
    if (socket.readyState !== socket.OPEN || job.ended) return;
    silence.refresh();
    const frame = decode(message.toString());
    if (link?.socket === socket) {
      receive(socket, frame, pieces);
    } else if (frame?.type !== "hello" || frame.machine !== identity.id) {
      bye(socket, "protocol", "the first frame must be this machine's hello");
    } else {
      clearTimeout(silence);
      silence = setTimeout(() => socket.terminate(), frame.heartbeatMs * MISSED_HEARTBEATS);
      greet(socket, frame, identity.name);
    }
  });
}

/** @param {string} text @returns {Frame | undefined} */
function decode(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** @param {WebSocket} socket @param {Hello} hello @param {string} name */
function greet(socket, { protocol, machine: id, journal }, name) {
  if (protocol.min > VERSION || protocol.max < VERSION) {
    return bye(socket, "unsupported_version", `this console speaks version ${VERSION}`);
  }
  // No probe is needed: a dead connection times out, and the refused agent dials again.
  if (link && link.journal !== journal) {
    return bye(socket, "identity_conflict", "another agent is connected as this machine");
  }
  if (link) bye(link.socket, "replaced", "a newer connection has taken this one's place");
  link = { socket, journal };

  send(socket, { type: "welcome", protocol: VERSION, machine: id, name, time: Date.now() });
  send(socket, { type: "grants", ...GRANTS });
  if (job.accepted) return resume(socket);
  job.firstSent ??= { issuedAt: Date.now(), journal };
  const request = { id: job.id, plugin: PLUGIN, verb: "jobs.start", body, ...job.firstSent };
  send(socket, { type: "request", ...request, grantsRevision: GRANTS.revision });
}

/** @param {WebSocket} socket */
function resume(socket) {
  send(socket, { type: "resume", jobs: [{ job: job.id, offset: job.offset }] });
}

/**
 * The console's id is new on each run, so the agent has no other job to tell it of.
 *
 * @param {WebSocket} socket @param {Frame | undefined} frame @param {Buffer[]} pieces
 */
function receive(socket, frame, pieces) {
  switch (frame?.type) {
    case "ping":
      send(socket, { type: "pong" });
      break;
    case "part":
      send(socket, { type: "credit", seq: frame.seq });
      pieces.push(Buffer.from(frame.data, "base64"));
      break;
    case "answer":
      if (frame.code) {
        const refusal = Buffer.concat([...pieces, Buffer.from(frame.body, "base64")]);
        void finish(1, `the machine refused: ${refusal}`);
      } else {
        job.accepted = true;
        if (frame.replayed) resume(socket);
      }
      break;
    case "events":
      send(socket, { type: "credit", seq: frame.seq });
      takeEvents(frame);
      break;
    case "result":
      takeResult(frame.job);
      break;
    case "missing":
      void finish(1, "the machine no longer has any record of the job");
      break;
  }
}

/** @param {Events} frame */
function takeEvents({ offset, end, events }) {
  if (offset !== job.offset) return void finish(1, "the machine sent output out of place");
  job.offset = end;
  // Writing is this console's only storage, so an ack waits for it.
  job.written = job.written.then(async () => {
    for (const { kind, data = "" } of events) {
      const bytes = Buffer.from(data, "base64");
      if (kind === "gap") note(`output is missing: ${bytes}`);
      if (kind === "stdout" || kind === "stderr") {
        await new Promise((done) => process[kind].write(bytes, done));
      }
    }
    send(link?.socket, { type: "ack", job: job.id, offset: end });
  });
}

/** @param {Job} result */
function takeResult({ status, exitCode, signal, error }) {
  job.written = job.written.then(() => {
    send(link?.socket, { type: "ack", job: job.id, offset: job.offset, result: true });
  });
  const remark = exitCode === null ? `the job ended: ${error?.error ?? status}` : undefined;
  void finish(exitCode ?? (signal ? 128 + signal.number : 1), remark);
}

/**
 * Closes everything rather than calling `exit`, so that the output and the last ack get out.
 *
 * @param {number} exitCode @param {string} [remark]
 */
async function finish(exitCode, remark) {
  if (job.ended) return;
  job.ended = true;
  await job.written;
  if (remark) note(remark);
  process.exitCode = exitCode;
  process.stdin.destroy();
  server.close();
  for (const socket of sockets.clients) socket.close();
}

function origin() {
  return `http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`;
}

const sockets = new WebSocketServer({
  noServer: true,
  maxPayload: MAX_FRAME_BYTES,
  handleProtocols: (offered) => offered.has(SUBPROTOCOL) && SUBPROTOCOL,
});

const server = createServer(async (request, response) => {
  const endpoint = endpoints[`${request.method} ${request.url}`];
  if (!endpoint) return void response.writeHead(404).end("Approve in the console's terminal.\n");
  const answer = await readForm(request).then(endpoint, () => ({ error: "invalid_request" }));
  response.writeHead("error" in answer ? 400 : 200, { "content-type": "application/json" });
  response.end(JSON.stringify(answer));
});

server.on("upgrade", (request, stream, head) => {
  const paired = machine;
  const { url, headers } = request;
  if (paired && url === "/link" && headers.authorization === `Bearer ${paired.token}`) {
    sockets.handleUpgrade(request, stream, head, (socket) => serve(socket, paired));
  } else {
    stream.on("error", () => stream.destroy());
    stream.end("HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n");
  }
});

server.listen(port, "127.0.0.1", () => note(`listening on ${origin()}`));
