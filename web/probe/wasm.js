// Wasm modules: how their instantiation ends, and the errors that they would swallow or garble.

import { intercept, observe, scope } from "./hooks.js";

/** @typedef {import("./hooks.js").Report} Report */

const EXCEPTION_BYTES = 128;
const MESSAGE_BYTES = 4096;
const STARTING_MS = 250;

/** @type {WeakRef<WebAssembly.Memory>[]} */
const memories = [];
let instantiatedAt = -Infinity;

/** @param {Uint8Array} heap @param {number} address */
function printableAt(heap, address) {
  const bytes = heap.slice(address, address + MESSAGE_BYTES);
  const end = bytes.indexOf(0);
  const text = new TextDecoder().decode(end < 0 ? bytes : bytes.subarray(0, end));
  return /^[^\0-\x08\x0e-\x1f\ufffd]{8,}$/.test(text) ? text : "";
}

/**
 * Some builds throw a C++ exception as its address. Its layout depends on its class, but the longest text that one
 * of its words points to is its message.
 * @param {number} address
 */
function messageAt(address) {
  let longest = "";
  for (const memory of memories) {
    const buffer = memory.deref()?.buffer;
    if (!buffer || address % 4 || address + EXCEPTION_BYTES > buffer.byteLength) continue;
    for (const word of new Uint32Array(buffer, address, EXCEPTION_BYTES / 4)) {
      const text = printableAt(new Uint8Array(buffer), word);
      if (text.length > longest.length) longest = text;
    }
  }
  return longest;
}

/** Any value in words. It never throws. @param {any} value */
export function describe(value) {
  try {
    const plain = value && Object.getPrototypeOf(value) === Object.prototype;
    return plain ? JSON.stringify(value).slice(0, MESSAGE_BYTES) : String(value);
  } catch {
    return `[${typeof value}]`;
  }
}

/** @param {any} error */
export function describeThrown(error) {
  const address = typeof error === "number" ? error : error?.excPtr;
  const message = Number.isInteger(address) && messageAt(address >>> 0);
  return message ? `${address}, a C++ exception: ${message}` : describe(error);
}

/** Whether glue code is likely to be wiring up a module just now. */
export const moduleIsStarting = () => performance.now() - instantiatedAt < STARTING_MS;

/**
 * A JSPI build turns an error in one of these imports into `unreachable`, so it is read on its way in.
 * @param {Record<string, any>} imports
 * @param {Report} report
 */
function watchImports(imports, report) {
  for (const [name, value] of Object.entries(imports)) {
    if (typeof value !== "function") continue;
    if (name === "emscripten_has_asyncify") {
      intercept(imports, name, (call) => {
        const answer = call();
        if (!answer) report({ kind: "note", text: `${name}() returned 0` });
        return answer;
      });
    } else if (/ErrorScope/.test(name) || /\.pushErrorScope\(/.test(String(value))) {
      intercept(imports, name, (call, args) => {
        try {
          return call(...args);
        } catch (error) {
          report({ kind: "note", text: describeThrown(error) });
          throw error;
        }
      });
    }
  }
}

/** @param {Record<string, any>} values */
function rememberMemories(values) {
  for (const value of Object.values(values)) if (value instanceof WebAssembly.Memory) memories.push(new WeakRef(value));
}

/** @param {Report} report */
export function watchWasm(report) {
  /** The page's own object stays as it is. @param {any} imports */
  function watched(imports) {
    if (!imports || Object.getPrototypeOf(imports) !== Object.prototype) return imports;
    const copy = { ...imports };
    for (const [name, group] of Object.entries(imports)) {
      if (!["a", "env"].includes(name) || Object.getPrototypeOf(group ?? 0) !== Object.prototype) continue;
      rememberMemories(group);
      watchImports((copy[name] = Object.create(group, Object.getOwnPropertyDescriptors(group))), report);
    }
    return copy;
  }
  for (const name of ["instantiate", "instantiateStreaming"]) {
    intercept(scope.WebAssembly, name, (call, [source, imports, ...rest]) =>
      observe(
        call(source, watched(imports), ...rest),
        (/** @type {any} */ made) => {
          rememberMemories((made.instance ?? made).exports);
          instantiatedAt = performance.now();
        },
        (error) => report({ kind: "note", text: describe(error) }),
      ),
    );
  }
}
