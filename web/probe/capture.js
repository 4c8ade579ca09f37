// `--capture`: the weights, the inputs and the outputs of a page's runs.

import { appendBytes, awaited, sendBytes, tell } from "./outlet.js";
import { bytesAt, onExport, wordsAt } from "./runtime.js";
import { readBuffer } from "./usage.js";

/** @typedef {import("./runtime.js").TensorHandle} TensorHandle */
/** @typedef {import("./runtime.js").RunCall} RunCall */

// By ONNX's number for the type. Strings have no entry.
/** @type {Record<number, number>} */
const BITS = { 1: 32, 2: 8, 3: 8, 4: 16, 5: 16, 6: 32, 7: 64, 9: 8, 10: 16, 11: 64, 12: 32, 13: 64, 21: 4, 22: 4 };

/**
 * Reads at once what lies in the heap, which the next call may reuse.
 * @param {any} module
 * @param {string} name
 * @param {TensorHandle | undefined} tensor
 */
async function sendTensor(module, name, tensor) {
  if (!tensor || !BITS[tensor.type]) throw new Error(`'${name}' is no tensor of numbers`);
  const { type, shape, address, onGpu } = tensor;
  const length = Math.ceil((shape.reduce((count, size) => count * size, 1) * BITS[type]) / 8);
  const bufferOf = module.webgpuGetBuffer ?? module.jsepGetBuffer;
  if (!length) return { name, type, shape, blob: sendBytes() };
  const bytes = onGpu ? await readBuffer(bufferOf(address), length) : bytesAt(module, address, length);
  return { name, type, shape, blob: sendBytes(bytes) };
}

/** @param {any} module @param {number} handle @param {boolean} onGpu @returns {TensorHandle | undefined} */
function resultTensor(module, handle, onGpu) {
  const stack = module.stackSave();
  const out = module.stackAlloc(16);
  const failed = module._OrtGetTensorData(handle, out, out + 4, out + 8, out + 12);
  const [type, address, dims, rank] = wordsAt(module, out, 4);
  module.stackRestore(stack);
  if (failed) return undefined;
  const shape = wordsAt(module, dims, rank);
  module._OrtFree(dims);
  if (!BITS[type] && address) module._free(address); // Strings are handed out as a copy.
  return { type, shape, address, onGpu };
}

/** @param {string} kind @param {Record<string, unknown>} run @param {Promise<unknown>[]} tensors */
function tellTensors(kind, run, tensors) {
  awaited(Promise.all(tensors)).then(
    (sent) => tell({ kind, data: { ...run, tensors: sent } }),
    (error) => tell({ kind: "skipped", text: `A run was not captured in full: ${error.message}.` }),
  );
}

/**
 * Gives what records one run.
 * @param {number} limit How many runs of each session are kept.
 */
export function recorder(limit) {
  /** @type {Map<number, number>} */
  const counts = new Map();
  let runs = 0;
  onExport("_OrtCreateSession", () => (session) => void counts.delete(session));
  onExport("mountExternalData", (_module, [path, data]) => {
    const blob = sendBytes();
    tell({ kind: "weights", text: path, data: { blob } });
    if (data instanceof Blob) awaited(data.arrayBuffer()).then((buffer) => appendBytes(blob, new Uint8Array(buffer)));
    else appendBytes(blob, data);
  });

  return (/** @type {any} */ module, /** @type {RunCall} */ { session, inputs, outputs, results }) => {
    const count = (counts.get(session) ?? 0) + 1;
    counts.set(session, count);
    if (count === limit + 1) tell({ kind: "skipped", text: `Only a session's first ${limit} runs were captured.` });
    if (count > limit) return;
    const run = { session, run: runs++ };
    tell({ kind: "capturing", data: run });
    tellTensors("inputs", run, inputs.map(({ name, tensor }) => sendTensor(module, name, tensor)));
    // onnxruntime-web never copies back into a CPU tensor that the page preallocated: the page keeps what was in it.
    const kept = outputs.map(({ name, tensor }) => (tensor && !tensor.onGpu ? sendTensor(module, name, tensor) : null));
    kept.forEach((sending) => sending?.catch(() => {})); // Told with the others, if the run ends.
    return (/** @type {boolean} */ ok) => {
      if (!ok) return;
      const handles = wordsAt(module, results, outputs.length);
      const got = outputs.map(
        ({ name, tensor, onGpu = false }, index) =>
          kept[index] ?? sendTensor(module, name, tensor ?? resultTensor(module, handles[index], onGpu)),
      );
      tellTensors("outputs", run, got);
    };
  };
}
