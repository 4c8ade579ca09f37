// The weights, the inputs and the outputs of a page's runs, to be judged or captured.

import { appendBytes, awaited, sendBytes, sendOnce, tell } from "./outlet.js";
import { bufferAt, bytesAt, onExport, runtime, wordsAt } from "./runtime.js";
import { readBuffer } from "./usage.js";

/** @typedef {import("./runtime.js").TensorHandle} TensorHandle */
/** @typedef {import("./runtime.js").RunCall} RunCall */

// By ONNX's number for the type. Strings have no entry.
/** @type {Record<number, number>} */
const BITS = { 1: 32, 2: 8, 3: 8, 4: 16, 5: 16, 6: 32, 7: 64, 9: 8, 10: 16, 11: 64, 12: 32, 13: 64, 21: 4, 22: 4 };

const SAMPLED_SHAPES = 4;
const SAMPLED_BYTES = 2 ** 27; // Of each model's inputs and outputs.

/** @param {TensorHandle} tensor */
const lengthOf = ({ type, shape }) => Math.ceil((shape.reduce((count, size) => count * size, 1) * BITS[type]) / 8);

/**
 * Reads at once what lies in the heap, which the next call may reuse.
 * @param {any} module
 * @param {string} name
 * @param {TensorHandle | undefined} tensor
 */
async function sendTensor(module, name, tensor) {
  if (!tensor || !BITS[tensor.type]) throw new Error(`'${name}' is no tensor of numbers`);
  const { type, shape, address, buffer } = tensor;
  const length = lengthOf(tensor);
  if (!length) return { name, type, shape, blob: sendBytes() };
  const bytes = buffer ? await readBuffer(buffer, length) : bytesAt(module, address, length);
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
  return { type, shape, address, buffer: onGpu && !shape.includes(0) && bufferAt(module, address) };
}

/** @param {string} kind @param {Record<string, unknown>} run @param {Promise<unknown>[]} tensors */
function tellTensors(kind, run, tensors) {
  awaited(Promise.all(tensors)).then(
    (sent) => tell({ kind, data: { ...run, tensors: sent } }),
    (error) => tell({ kind: "skipped", text: `A run was not captured in full: ${error.message}.` }),
  );
}

/** Gives what tells whether a run is one of the sample: the first two, each doubling, and a few of new shapes. */
function sampler() {
  /** @type {Set<string>} */
  const shapes = new Set();
  let runs = 0;
  return (/** @type {RunCall} */ { inputs }) => {
    const before = shapes.size;
    if (before < SAMPLED_SHAPES) shapes.add(String(inputs.map(({ tensor }) => tensor?.shape.join("x"))));
    runs++;
    return shapes.size > before || (runs & (runs - 1)) === 0;
  };
}

/**
 * Gives what records one run.
 * @param {{capture: number, judge: boolean, room: number}} settings `capture`: so many runs of each session are kept.
 */
export function recorder({ capture, judge, room }) {
  /** @typedef {{isSampled: ReturnType<typeof sampler>, bytes: number}} Sample */
  /** @type {Map<string, Sample>} By model and options, so that a session made anew for each frame is sampled too. */
  const samples = new Map();
  /** @type {Map<number, {count: number, sample?: Sample}>} */
  const sessions = new Map();
  let [runs, weights, weightBlobs] = [0, 0, ""];
  onExport("_OrtCreateSession", (_module, [, length]) => (session) => {
    const key = runtime.creating + weightBlobs;
    if (!samples.has(key)) samples.set(key, { isSampled: sampler(), bytes: 0 });
    const fits = length + weights <= room;
    if (judge && !fits) tell({ kind: "too-large" });
    sessions.set(session, { count: 0, sample: judge && fits ? samples.get(key) : undefined });
    [weights, weightBlobs] = [0, ""];
  });
  onExport("mountExternalData", (_module, [path, data]) => {
    weights += data.size ?? data.length;
    if (weights > room) return;
    const blob = data instanceof Blob ? sendBytes() : sendOnce(data);
    weightBlobs += ` ${blob}`;
    tell({ kind: "weights", text: path, data: { blob } });
    if (data instanceof Blob) awaited(data.arrayBuffer()).then((buffer) => appendBytes(blob, new Uint8Array(buffer)));
  });

  return (/** @type {any} */ module, /** @type {RunCall} */ call) => {
    const { session, inputs, outputs, results } = call;
    const own = sessions.get(session) ?? { count: 0 };
    const [saved, sample] = [++own.count <= capture, own.sample];
    const sampled = Boolean(sample && sample.bytes < SAMPLED_BYTES && sample.isSampled(call));
    if (capture && own.count === capture + 1) {
      tell({ kind: "skipped", text: `Only a session's first ${capture} runs were captured.` });
    }
    if (!saved && !sampled) return;
    /** @param {string} name @param {TensorHandle | undefined} tensor */
    function send(name, tensor) {
      if (sample && sampled && tensor) sample.bytes += lengthOf(tensor) || 0;
      return sendTensor(module, name, tensor);
    }
    const run = { session, run: runs++ };
    const preallocated = outputs.some(({ tensor }) => tensor && !tensor.buffer);
    tell({ kind: "capturing", data: { ...run, number: own.count, saved, sampled, preallocated } });
    tellTensors("inputs", run, inputs.map(({ name, tensor }) => send(name, tensor)));
    // onnxruntime-web never copies back into a CPU tensor that the page preallocated: the page keeps what was in it.
    const kept = outputs.map(({ name, tensor }) => (tensor && !tensor.buffer ? send(name, tensor) : null));
    kept.forEach((sending) => sending?.catch(() => {})); // Told with the others, if the run ends.
    return (/** @type {boolean} */ ok) => {
      if (!ok) return;
      const handles = wordsAt(module, results, outputs.length);
      const got = outputs.map(
        ({ name, tensor, onGpu = false }, index) =>
          kept[index] ?? send(name, tensor ?? resultTensor(module, handles[index], onGpu)),
      );
      tellTensors("outputs", run, got);
    };
  };
}
