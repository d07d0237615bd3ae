// Sends the files that a form has chosen to the console, which is given only what it lacks.

import { formToken } from "./dom.js";
import { setPath } from "./fields.js";

/** A browser can take a digest only of what it holds in memory. */
const MAX_FILE_MEBIBYTES = 512;
const PIECE_BYTES = 1 << 20;
const REQUEST_TIMEOUT_MS = 120_000;
/** The console can have removed a file in between, if its room for them is short. */
const MAX_ROUNDS = 3;
const ADVICE = "Send it with `ac-agent console run --file`.";

/** @typedef {{digest: string, size: number, offset: number, stored: boolean}} BlobState */

/** Says why the files cannot be sent. Any other error is a lost connection. */
export class FileError extends Error {}

/**
 * Uploads a form's files, and names them in its body.
 * @param {HTMLFormElement} form
 * @param {Record<string, any>} body
 * @param {(message: string) => void} report
 */
export async function attachFiles(form, body, report) {
  const fields = /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("input[data-files]:enabled")]);
  const files = fields.flatMap((field) => [...(field.files ?? [])]);
  if (files.length === 0) return;
  const entries = [];
  /** @type {Map<string, File>} */
  const sources = new Map();
  for (const file of files) {
    report(`Reading ${file.name}…`);
    const digest = await digestOf(file);
    sources.set(digest, file);
    entries.push({ path: file.webkitRelativePath || file.name, type: "file", digest, size: file.size });
  }
  const manifest = JSON.stringify({ entries });
  for (let round = 0; round < MAX_ROUNDS; round++) {
    /** @type {{files: unknown, missing: BlobState[]}} */
    const { files: name, missing } = await post("files", manifest);
    if (missing.length === 0) return setPath(body, fields[0]?.dataset.files ?? "", () => name);
    for (let state of missing) {
      const file = sources.get(state.digest);
      while (file && !state.stored) {
        report(`Sending ${file.name}… ${Math.floor((100 * state.offset) / (state.size || 1))}%`);
        state = await post(`blobs/${state.digest}-${state.size}?offset=${state.offset}`, file.slice(state.offset, state.offset + PIECE_BYTES));
      }
    }
  }
  throw new FileError("The console does not keep the files. It may be short of room for them.");
}

/** @param {File} file */
async function digestOf(file) {
  if (file.size > MAX_FILE_MEBIBYTES * 2 ** 20) throw new FileError(`${file.name} is over ${MAX_FILE_MEBIBYTES} MiB. ${ADVICE}`);
  if (!isSecureContext) throw new FileError(`A browser can send ${file.name} only over https. ${ADVICE}`);
  const bytes = await file.arrayBuffer().catch(() => {
    throw new FileError(`${file.name} has changed or cannot be read. Choose it again.`);
  });
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return [...digest].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * @param {string} route
 * @param {BodyInit} body
 */
async function post(route, body) {
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const response = await fetch(`api/${route}`, { method: "POST", headers: { "x-form-token": formToken }, body, signal });
  const answer = await response.json();
  if (!response.ok) throw new FileError(`The console refused the files: ${answer.error}.`);
  return answer;
}
