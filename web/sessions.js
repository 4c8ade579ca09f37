// The jobs `load`, `run` and `release` on onnxruntime-web. It reports what happened and judges nothing.

import { toRaw, toTensor } from "./tensors.js";

/** @typedef {import("./wire.js").Frame} Frame */
/** @typedef {{bundle: string, provider: "webgpu" | "wasm"}} Runtime */

const VERBOSE = 0;
const WARNING = 2;

/** On some drivers the first request is answered before the GPU process is ready. */
async function wakeAdapter() {
  const gpu = /** @type {any} */ (navigator).gpu;
  for (let attempt = 0; gpu && attempt < 3; attempt++) {
    if (await gpu.requestAdapter()) return;
    await new Promise((resume) => setTimeout(resume, 200));
  }
}

/**
 * @param {any} asked
 * @param {Runtime["provider"]} provider
 * @param {Record<string, string>} weights
 */
function sessionOptions(asked, provider, weights) {
  const { forceCpuNodeNames, ...rest } = asked.ep_options;
  const webgpu = { name: "webgpu", ...rest, forceCpuNodeNames: forceCpuNodeNames?.split("\n") };
  /** @type {Record<string, any>} */
  const extra = {};
  for (const [key, value] of Object.entries(asked.session_config)) {
    const [group, ...name] = key.split(".");
    extra[group] = name.length ? { ...extra[group], [name.join(".")]: value } : value;
  }
  const externalData = Object.entries(weights).map(([path, data]) => ({ path, data }));
  return {
    executionProviders: [provider === "wasm" || asked.on_cpu ? "wasm" : webgpu],
    graphOptimizationLevel: asked.opt_level,
    // Placement is told in the verbose log only.
    logSeverityLevel: asked.placement ? VERBOSE : WARNING,
    extra,
    ...(externalData.length ? { externalData } : {}),
  };
}

/** @param {any} session @param {"input" | "output"} side */
function signature(session, side) {
  return session[`${side}Names`].map((/** @type {string} */ name, /** @type {number} */ index) => {
    const known = session[`${side}Metadata`]?.[index];
    return { name, dtype: known?.type ?? null, shape: known?.shape ?? null };
  });
}

/** @param {Runtime} runtime */
export async function start({ bundle, provider }) {
  const [ort] = await Promise.all([import(bundle), provider === "webgpu" && wakeAdapter()]);
  /** @type {Map<number, any>} */
  const open = new Map();
  return {
    /** @param {Required<Frame>} job @returns {Promise<Frame>} */
    async load({ header, blobs }) {
      const options = sessionOptions(header.options, provider, header.weights);
      const session = await ort.InferenceSession.create(header.model ?? blobs[0].data, options);
      open.set(header.session, session);
      return { header: { inputs: signature(session, "input"), outputs: signature(session, "output") } };
    },

    /** @param {Required<Frame>} job @returns {Promise<Frame>} */
    async run({ header, blobs }) {
      const feeds = Object.fromEntries(blobs.map((blob) => [blob.name, toTensor(ort, blob)]));
      const started = performance.now();
      const outputs = await open.get(header.session).run(feeds, { logSeverityLevel: WARNING });
      const raw = [];
      for (const [name, tensor] of Object.entries(outputs)) raw.push(await toRaw(name, tensor));
      return { header: { ms: performance.now() - started }, blobs: raw };
    },

    /** @param {Required<Frame>} job @returns {Promise<Frame>} */
    async release({ header }) {
      await open.get(header.session)?.release();
      open.delete(header.session);
      return { header: {} };
    },
  };
}
