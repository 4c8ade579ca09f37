// The calls that onnxruntime-web makes into its wasm module. Their names outlive every bundler.

import { scope } from "./hooks.js";
import { guarded, outlet, sendOnce, tell } from "./outlet.js";
import { usage } from "./usage.js";
import { describeThrown } from "./wasm.js";

/** @typedef {(result: any) => void} After Gets what the call returned, or undefined if it threw. */
/** @typedef {(module: any, args: any[]) => After | void} Listener It may change `args`. */
/** @typedef {{type: number, shape: number[], address: number, buffer: any}} TensorHandle `buffer` if on the GPU. */
/** @typedef {{name: string, tensor?: TensorHandle, onGpu?: boolean}} Bound An output has a tensor if preallocated. */
/** @typedef {{session: number, inputs: Bound[], outputs: Bound[], results: number}} RunCall */

const LOG_SEVERITY_ARGUMENT = 7;
const LOCATION_GPU = 4;
const MAX_MODEL_BYTES_FOR_PLACEMENT = 2 ** 29;

export const runtime = {
  inUse: false,
  calls: 0, // Creations and runs that are under way.
  raisedLog: false,
  placedOnCpu: false,
  creating: "", // The model and options of the latest session.
};

/** @type {Map<string, Listener[]>} */
const listeners = new Map();
const ownWrappers = new WeakSet();

/** @param {any} module @param {string} name @param {Function} method @param {{depth: number}} nesting */
function wrapExport(module, name, method, nesting) {
  const wrapper = (/** @type {any[]} */ ...args) => {
    // The glue wraps its exports again, ours among them. Only the outermost sees the whole call.
    if (nesting.depth) return method(...args);
    const afters = (listeners.get(name) ?? []).map((listener) => guarded(() => listener(module, args)));
    const end = (/** @type {any} */ result) => (afters.forEach((after) => guarded(() => after?.(result))), result);
    const fail = (/** @type {unknown} */ error) => {
      tell({ kind: "thrown", text: describeThrown(error) });
      end(undefined);
      throw error;
    };
    nesting.depth++;
    try {
      const result = method(...args);
      return result instanceof Promise ? result.then(end, fail) : end(result);
    } catch (error) {
      return fail(error);
    } finally {
      nesting.depth--;
    }
  };
  ownWrappers.add(wrapper);
  return wrapper;
}

/**
 * Listens to a function of any module to come. Glue code assigns it to a plain object, which meets this setter.
 * @param {string} name
 * @param {Listener} listener
 */
export function onExport(name, listener) {
  const known = listeners.has(name);
  listeners.set(name, [...(listeners.get(name) ?? []), listener]);
  if (known) return;
  Object.defineProperty(Object.prototype, name, {
    configurable: true,
    set(first) {
      const nesting = { depth: 0 };
      /** @type {unknown} */
      let current;
      const set = (/** @type {any} */ value) => {
        const wanted = typeof value === "function" && !ownWrappers.has(value);
        current = wanted ? wrapExport(this, name, value, nesting) : value;
      };
      Object.defineProperty(this, name, { configurable: true, enumerable: true, get: () => current, set });
      set(first);
    },
  });
}

/** @param {any} module @returns {ArrayBuffer} */
function heapOf(module) {
  module.getValue?.(0); // Makes the glue renew its views, if another thread has grown the heap.
  return module.HEAPU8.buffer;
}

/** @param {any} module @param {number} address @param {number} count @returns {number[]} */
export function wordsAt(module, address, count) {
  return Array.from(new Uint32Array(heapOf(module), address >>> 0, count));
}

/** @param {any} module @param {number} address @param {number} length @returns {Uint8Array} */
export const bytesAt = (module, address, length) => new Uint8Array(heapOf(module), address >>> 0, length >>> 0);

/** One that is not found cannot be read, and is still no place in the heap. @param {any} module @param {number} at */
export const bufferAt = (module, at) => (module.webgpuGetBuffer ?? module.jsepGetBuffer)(at) ?? {};

/** @param {string} kind @param {Record<string, unknown>} data @returns {(data: Record<string, unknown>) => void} */
function beginCall(kind, data) {
  if (runtime.calls++) tell({ kind: "note", text: "A call into the runtime began before the last had ended." });
  outlet.waiting++;
  tell({ kind, data });
  return (outcome) => {
    runtime.calls--;
    outlet.waiting--;
    tell({ kind: `${kind}-end`, data: { ...data, ...outcome } });
  };
}

/** Gives what returns the options of the session that is being made. */
function watchOptions() {
  const fresh = (/** @type {number} */ level) => ({ provider: "", level, ep_options: {}, session_config: {} });
  /** @type {{provider: string, level: number} & Record<"ep_options" | "session_config", Record<string, string>>} */
  let options = fresh(0);
  /** @param {any} module @param {string} name @param {number[]} table The keys, the values, and their count. */
  function ask(module, name, [keys, values, count = 0]) {
    tell({ kind: "provider", text: name });
    options.provider ||= name;
    const textsAt = (/** @type {number} */ at) => wordsAt(module, at, count).map((text) => module.UTF8ToString(text));
    const texts = textsAt(values);
    textsAt(keys).forEach((key, index) => (options.ep_options[key] = texts[index]));
  }
  onExport("_OrtCreateSessionOptions", (_module, args) => {
    options = fresh(args[0]);
    runtime.raisedLog ||= args[LOG_SEVERITY_ARGUMENT] > 0;
    args[LOG_SEVERITY_ARGUMENT] = 0; // Placement is told in the verbose log only.
  });
  onExport("_OrtAppendExecutionProvider", (module, [, name, ...rest]) => ask(module, module.UTF8ToString(name), rest));
  onExport("_OrtAppendExecutionProviderV2", (module, [, , , ...table]) => ask(module, "WebGPU", table));
  onExport("_OrtAddSessionConfigEntry", (module, [, key, value]) => {
    options.session_config[module.UTF8ToString(key)] = module.UTF8ToString(value);
  });
  return () => options;
}

/** @param {number} room */
function watchSessions(room) {
  const optionsNow = watchOptions();
  onExport("_OrtInit", () => ((runtime.inUse = true), tell({ kind: "runtime" })));
  onExport("_OrtReleaseSession", (_module, [session]) => tell({ kind: "released", data: { session } }));
  onExport("_OrtCreateSession", (module, [address, length]) => {
    const head = String.fromCharCode(...bytesAt(module, address, Math.min(length, 64)));
    if (/^\W{0,8}<(!doctype|html)/i.test(head)) tell({ kind: "note", text: `The model is an HTML page: ${head}` });
    const send = () => sendOnce(bytesAt(module, address, length));
    const [options, wanted] = [optionsNow(), length <= room];
    const asked = { ...options, size: length, model: wanted ? send() : undefined };
    const end = beginCall("create", asked);
    runtime.creating = JSON.stringify(asked);
    runtime.placedOnCpu = false;
    return (session) => {
      // Only the graph can tell shape arithmetic, which belongs on the CPU, from a real fallback.
      const needed = !wanted && options.provider && runtime.placedOnCpu && length <= MAX_MODEL_BYTES_FOR_PLACEMENT;
      end({ session: session || null, ...(needed ? { model: send() } : {}) });
    };
  });
}

/** @param {(module: any, call: RunCall) => ((ok: boolean) => void) | void} record */
function watchRuns(record) {
  /** @type {Map<number, TensorHandle>} */
  const tensors = new Map();
  /** @type {Map<number, {inputs: Map<string, Bound>, outputs: Map<string, Bound>}>} */
  const bindings = new Map();
  onExport("_OrtCreateTensor", (module, [type, address, , dims, rank, location]) => {
    // A captured graph stays bound to the buffer after its address has been given up.
    const buffer = location === LOCATION_GPU && bufferAt(module, address);
    const tensor = { type, address, shape: wordsAt(module, dims, rank), buffer };
    return (handle) => void tensors.set(handle >>> 0, tensor);
  });
  /** @type {Map<number, number>} The outputs in GPU buffers that the page holds, each with its session. */
  const held = new Map();
  onExport("_OrtReleaseTensor", (_module, [handle]) => {
    tensors.delete(handle >>> 0);
    held.delete(handle >>> 0);
    usage.tensors = held.size;
  });
  onExport("_OrtCreateBinding", () => (handle) => void bindings.set(handle, { inputs: new Map(), outputs: new Map() }));
  onExport("_OrtClearBoundOutputs", (_module, [handle]) => bindings.get(handle)?.outputs.clear());
  for (const [call, side] of /** @type {const} */ ([["_OrtBindInput", "inputs"], ["_OrtBindOutput", "outputs"]])) {
    onExport(call, (module, [binding, text, handle, location]) => {
      const name = module.UTF8ToString(text);
      const bound = { name, tensor: tensors.get(handle >>> 0), onGpu: location === LOCATION_GPU };
      bindings.get(binding)?.[side].set(name, bound);
    });
  }

  /** @param {any} module @param {RunCall} call @returns {After} */
  function run(module, call) {
    const recorded = guarded(() => record(module, call));
    const before = usage.dispatches;
    const work = `${call.session}:${call.inputs.map(({ tensor }) => tensor?.shape.join("x"))}`;
    const kept = [...held.values()].filter((owner) => owner === call.session).length;
    const end = beginCall("run", { session: call.session, work, kept });
    return (code) => {
      const handles = code === 0 ? wordsAt(module, call.results, call.outputs.length) : [];
      handles.forEach((handle, index) => call.outputs[index].onGpu && handle && held.set(handle, call.session));
      usage.tensors = held.size;
      end({ ...usage, ok: code === 0, own: usage.dispatches - before });
      recorded?.(code === 0);
    };
  }
  onExport("_OrtRun", (module, [session, inputNames, inputs, inputCount, outputNames, outputCount, results]) => {
    /** @param {number} names @param {number} handles @param {number} count */
    const bound = (names, handles, count) =>
      wordsAt(module, handles, count).map((handle, index) => ({
        name: module.UTF8ToString(wordsAt(module, names, count)[index]),
        tensor: tensors.get(handle),
      }));
    const outputs = bound(outputNames, results, outputCount);
    return run(module, { session, inputs: bound(inputNames, inputs, inputCount), outputs, results });
  });
  onExport("_OrtRunWithBinding", (module, [session, binding, , results]) => {
    const { inputs, outputs } = bindings.get(binding) ?? { inputs: new Map(), outputs: new Map() };
    return run(module, { session, inputs: [...inputs.values()], outputs: [...outputs.values()], results });
  });
}

/**
 * @param {number} room The most bytes that a model may have to be sent for its own sake.
 * @param {Parameters<typeof watchRuns>[0]} record
 */
export function watchRuntime(room, record) {
  watchSessions(room);
  watchRuns(record);
}
