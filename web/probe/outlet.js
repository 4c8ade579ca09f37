// The way out of a watched scope. Evidence leaves at once, as the page may freeze the next moment.

import { observe, scope } from "./hooks.js";

/** @typedef {import("./hooks.js").Evidence} Evidence */

const CHUNK_BYTES = 3 * 2 ** 16;
// Taken now, since the page may replace them.
const { stringify } = JSON;
const scopeId = scope.crypto.getRandomValues(new Uint32Array(2)).join("-");

export const outlet = {
  /** @type {(message: string) => void} */
  post: () => {},
  /** How many things the scope is waiting for. While there are any, it is not quiet. */
  waiting: 0,
  blobs: 0,
};

/** @param {Evidence} event */
export function tell(event) {
  outlet.post(stringify({ ...event, data: { ...event.data, scope: scopeId } }));
}

/** @param {Uint8Array} bytes */
function base64(bytes) {
  const own = /** @type {any} */ (bytes.slice()); // Shared memory cannot be encoded.
  return own.toBase64?.() ?? btoa(Array.from(own, (/** @type {any} */ byte) => String.fromCharCode(byte)).join(""));
}

/** @param {string} blob @param {Uint8Array} bytes */
export function appendBytes(blob, bytes) {
  for (let start = 0; start < bytes.length; start += CHUNK_BYTES) {
    outlet.post(`${blob} ${base64(bytes.subarray(start, start + CHUNK_BYTES))}`);
  }
}

/** Sends bytes ahead, and gives the name by which an event can refer to them. @param {Uint8Array[]} parts */
export function sendBytes(...parts) {
  const blob = `${scopeId}-${outlet.blobs++}`;
  outlet.post(`${blob} `);
  for (const bytes of parts) appendBytes(blob, bytes);
  return blob;
}

/** @type {Map<string, string>} */
const sentBlobs = new Map();

/** As `sendBytes`, for a model or weights that a page may load again and again. @param {Uint8Array} bytes */
export function sendOnce(bytes) {
  let hash = 0;
  for (let index = 0; index < bytes.length; index++) hash = Math.imul(hash ^ bytes[index], 0x01000193);
  const key = `${bytes.length} ${hash}`;
  const blob = sentBlobs.get(key) ?? sendBytes(bytes);
  sentBlobs.set(key, blob);
  return blob;
}

/** @template T @param {Promise<T>} promise */
export function awaited(promise) {
  const done = () => void outlet.waiting--;
  outlet.waiting++;
  return observe(promise, done, done);
}

/** The probe's own work must never break the page. @template T @param {() => T} work */
export function guarded(work) {
  try {
    return work();
  } catch (error) {
    tell({ kind: "skipped", text: `The probe could not follow a call: ${error}` });
  }
}
