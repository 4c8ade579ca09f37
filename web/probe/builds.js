// Which build a page loads: each wasm module's strings, and the release of onnxruntime-web's JavaScript.

import { intercept, scope } from "./hooks.js";
import { awaited, guarded, sendBytes, tell } from "./outlet.js";

const HEADER_BYTES = 8;
const DATA_SECTION = 11;
const MAX_DATA_BYTES = 2 ** 25;

/** The data section is enough to tell the runtime, and far smaller than the code. @param {Uint8Array} bytes */
function sendData(bytes) {
  for (let start = HEADER_BYTES; bytes[0] === 0 && start < bytes.length; ) {
    let [end, size] = [start + 1, 0];
    for (let shift = 0; shift < 35; shift += 7) {
      size += (bytes[end] & 0x7f) * 2 ** shift;
      if (bytes[end++] < 0x80) break;
    }
    if (bytes[start] === DATA_SECTION && size <= MAX_DATA_BYTES) {
      const blob = sendBytes(bytes.subarray(0, HEADER_BYTES), bytes.subarray(start, end + size));
      tell({ kind: "build", data: { blob } });
    }
    start = end + size;
  }
}

/** @param {any} source */
function readSource(source) {
  if (source instanceof ArrayBuffer) sendData(new Uint8Array(source));
  if (ArrayBuffer.isView(source)) sendData(new Uint8Array(source.buffer, source.byteOffset, source.byteLength));
}

export function watchBuilds() {
  const wasm = scope.WebAssembly;
  for (const name of ["compile", "instantiate"]) {
    intercept(wasm, name, (call, args) => (guarded(() => readSource(args[0])), awaited(call(...args))));
    intercept(wasm, `${name}Streaming`, (call, args) => {
      const bytes = Promise.resolve(args[0]).then((response) => response.clone().arrayBuffer());
      awaited(bytes.then(readSource)).catch(() => {}); // The page meets the same error.
      return awaited(call(...args));
    });
  }
  wasm.Module = new Proxy(wasm.Module, {
    construct: (Module, args, target) => (guarded(() => readSource(args[0])), Reflect.construct(Module, args, target)),
  });
  let suspends = false;
  intercept(wasm, "promising", (call, args) => {
    if (!suspends) tell({ kind: "jspi" });
    suspends = true;
    return call(...args);
  });
  // A bundler hides `ort.env`, but the release is still put there by this call.
  intercept(Object, "defineProperty", (call, args) => {
    const [owner, key, { value = undefined } = {}] = args[1] === "web" ? args : [];
    if (key && typeof value === "string" && Object.hasOwn(owner, "common")) tell({ kind: "release", text: value });
    return call(...args);
  });
}
