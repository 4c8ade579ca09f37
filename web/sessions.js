// The jobs `load`, `run` and `release` on onnxruntime-web. It reports what happened and judges nothing.

import { Binding } from "./binding.js";
import { collectAfter } from "./garbage.js";
import { countBuffers, usage } from "./probe/usage.js";
import { BUFFER_TYPES } from "./tensors.js";

/** @typedef {import("./wire.js").Frame} Frame */
/** @typedef {{bundle: string, provider: "webgpu" | "wasm"}} Runtime */

const VERBOSE = 0;
const WARNING = 2;
const TIMESTAMPS_MS = 200; // JSEP reads its timestamps back after a run, and offers nothing to wait for.

/** On some drivers the first request is answered before the GPU process is ready. */
async function wakeAdapter() {
  const gpu = /** @type {any} */ (navigator).gpu;
  for (let attempt = 0; gpu && attempt < 3; attempt++) {
    if (await gpu.requestAdapter()) return;
    await new Promise((resume) => setTimeout(resume, 200));
  }
}

/**
 * Options in the form of the JavaScript API. The rest can reach the provider as session entries.
 * @param {Record<string, string>} options
 */
function providerOptions({ forceCpuNodeNames, enableMatmulFp32Accumulation, ...rest }) {
  const webgpu = {
    ...rest,
    name: "webgpu",
    forceCpuNodeNames: forceCpuNodeNames?.split("\n"),
    enableMatmulFp32Accumulation: enableMatmulFp32Accumulation ? enableMatmulFp32Accumulation === "1" : undefined,
  };
  const config = Object.entries(rest).map(([key, value]) => [`ep.webgpuexecutionprovider.${key}`, value]);
  return { webgpu, config: Object.fromEntries(config) };
}

/**
 * @param {any} asked
 * @param {Runtime["provider"]} provider
 * @param {Record<string, string>} weights
 */
function sessionOptions(asked, provider, weights) {
  const onGpu = provider === "webgpu" && !asked.on_cpu;
  const { webgpu, config } = providerOptions(onGpu ? asked.ep_options : {});
  /** @type {Record<string, any>} */
  const extra = {};
  for (const [key, value] of Object.entries({ ...config, ...asked.session_config })) {
    const [group, ...name] = key.split(".");
    extra[group] = name.length ? { ...extra[group], [name.join(".")]: value } : value;
  }
  const externalData = Object.entries(weights).map(([path, data]) => ({ path, data }));
  return {
    executionProviders: [onGpu ? webgpu : "wasm"],
    ...(onGpu && asked.ep_options.enableGraphCapture === "1" ? { enableGraphCapture: true } : {}),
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

/** @param {any} session @returns {string[]} The outputs of a type that a GPU buffer can hold. */
function bufferOutputs(session) {
  const outputs = /** @type {{name: string, dtype: string | null}[]} */ (signature(session, "output"));
  return outputs.filter(({ dtype }) => !dtype || BUFFER_TYPES.has(dtype)).map(({ name }) => name);
}

/**
 * Up to `count` runs, and no new one after `seconds`.
 * @param {() => Promise<unknown>} run
 * @param {{count: number, seconds: number}} repeat
 */
async function timed(run, { count, seconds }) {
  const times = [];
  const deadline = performance.now() + seconds * 1e3;
  while (times.length < count && (!times.length || performance.now() < deadline)) {
    const started = performance.now();
    await run();
    times.push(performance.now() - started);
  }
  return times;
}

/** @param {Runtime} runtime */
export async function start({ bundle, provider }) {
  const [ort] = await Promise.all([import(bundle), provider === "webgpu" && wakeAdapter()]);
  return jobsOn(ort, provider);
}

/** @param {any} ort @param {Runtime["provider"]} provider */
export function jobsOn(ort, provider) {
  /** @type {Map<number, {binding: Binding, job: Required<Frame>, onGpu: string[] | "all"}>} */
  const open = new Map();
  /** @type {{kernelName: string, startTime: number, endTime: number}[]} */
  const kernels = [];

  /**
   * Makes the session of a `load` job, in the place of any earlier one.
   * @param {Required<Frame>} job
   * @param {string[] | "all"} onGpu The outputs that stay in GPU buffers, which is fixed when a session is made.
   */
  async function create(job, onGpu) {
    const { options: asked, weights, model, session: number } = job.header;
    /** @type {Record<string, any>} */
    const options = sessionOptions(asked, provider, weights);
    const captures = Boolean(options.enableGraphCapture);
    const settings = { io: asked.io, onGpu: provider === "webgpu" && !asked.on_cpu, captures };
    if (settings.onGpu && onGpu.length) {
      options.preferredOutputLocation =
        onGpu === "all" ? "gpu-buffer" : Object.fromEntries(onGpu.map((name) => [name, "gpu-buffer"]));
    }
    if (asked.extra.profile) {
      options.enableProfiling = true;
      // JSEP tells its GPU times here, and the C++ provider in the trace that ends up on the console.
      ort.env.webgpu.profiling = { mode: "default", ondata: (/** @type {any} */ kernel) => kernels.push(kernel) };
    }
    ort.env.webgpu.powerPreference = asked.ep_options.powerPreference;
    const session = await ort.InferenceSession.create(model ?? job.blobs[0].data, options);
    await open.get(number)?.binding.release();
    open.set(number, { binding: new Binding(ort, session, settings), job, onGpu: settings.onGpu ? onGpu : "all" });
    return session;
  }

  /** @param {number} number @param {string[]} keep */
  async function bindingThatKeeps(number, keep) {
    const { binding, job, onGpu } = /** @type {NonNullable<ReturnType<typeof open.get>>} */ (open.get(number));
    const lacking = bufferOutputs(binding.session).filter((name) => keep.includes(name) && !onGpu.includes(name));
    if (onGpu === "all" || !lacking.length) return binding;
    await create(job, [...onGpu, ...lacking]);
    return /** @type {Binding} */ (open.get(number)?.binding);
  }

  /** @param {any} session */
  async function profiled(session) {
    await new Promise((resume) => setTimeout(resume, TIMESTAMPS_MS));
    session.endProfiling();
    await new Promise((resume) => setTimeout(resume));
    return kernels.splice(0).map(({ kernelName, startTime, endTime }) => [kernelName, (endTime - startTime) / 1e6]);
  }

  return {
    /** @param {Required<Frame>} job @returns {Promise<Frame>} */
    async load(job) {
      const { io, extra } = job.header.options;
      if (extra.memory && !usage.peak) countBuffers();
      const started = performance.now();
      let session = await create(job, io === "gpu" ? "all" : (extra.keep ?? []));
      const ms = performance.now() - started;
      const fit = bufferOutputs(session);
      if (io === "gpu" && fit.length < session.outputNames.length) session = await create(job, fit);
      collectAfter(job.header.size);
      return { header: { ms, inputs: signature(session, "input"), outputs: signature(session, "output") } };
    },

    /** @param {Required<Frame>} job @returns {Promise<Frame>} */
    async run({ header: { session, keep = [], feed_kept: feedKept = {}, repeat, end_profile: endProfile }, blobs }) {
      const binding = await bindingThatKeeps(session, keep);
      const run = await binding.prepare(blobs, keep, feedKept);
      if (repeat) {
        const times = await timed(run, repeat);
        const kernels = endProfile ? await profiled(binding.session) : undefined;
        return { header: { extra: { times, kernels, peak_bytes: usage.peak } } };
      }
      const started = performance.now();
      const outputs = await run();
      return { header: { ms: performance.now() - started }, blobs: outputs };
    },

    /** @param {Required<Frame>} job @returns {Promise<Frame>} */
    async release({ header }) {
      for (const number of header.sessions) {
        await open.get(number)?.binding.release();
        open.delete(number);
      }
      return { header: {} };
    },
  };
}
