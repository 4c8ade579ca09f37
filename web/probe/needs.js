// What a job asks of the device: features, the sizes of buffers, and how many of them one shader binds.

import { intercept, observe, scope } from "./hooks.js";

const STORAGE = 0x80;
const FEATURE_USES = { "shader-f16": /\b(f16|vec\dh)\b/, subgroups: /\bsubgroup[A-Z]\w*\(/ };

const nothingNeeded = () => ({
  /** @type {Set<string>} */
  features: new Set(),
  largestBuffer: 0,
  largestBinding: 0,
  /** By shader: the most storage buffers that it bound. @type {Map<string, number>} */
  storageBuffers: new Map(),
  // The runtime keeps a pool of buffers for all its sessions, so only those that this job binds count as its memory.
  /** @type {WeakSet<object>} */
  bound: new WeakSet(),
  bytes: 0,
  peak: 0,
});
let needed = nothingNeeded();

/** JSEP enables float16 in every shader, and so only the code says whether it is used. @param {string} code */
function featuresIn(code) {
  const body = code.replace(/\/\/.*|\benable [^;]*;/g, "");
  return Object.entries(FEATURE_USES).flatMap(([feature, use]) => (use.test(body) ? [feature] : []));
}

/** @param {any[]} entries @returns {{buffer: any, size: number}[]} */
function storageBindings(entries) {
  const resources = entries.map(({ resource }) => (resource.buffer ? resource : { buffer: resource }));
  return resources
    .filter(({ buffer }) => buffer instanceof scope.GPUBuffer && buffer.usage & STORAGE)
    .map(({ buffer, offset = 0, size = buffer.size - offset }) => ({ buffer, size }));
}

/** @param {{buffer: any, size: number}} binding */
function countBinding({ buffer, size }) {
  needed.largestBinding = Math.max(needed.largestBinding, size);
  needed.largestBuffer = Math.max(needed.largestBuffer, buffer.size);
  if (needed.bound.has(buffer)) return;
  needed.bound.add(buffer);
  needed.bytes += buffer.size;
  needed.peak = Math.max(needed.peak, needed.bytes);
}

/** @returns {WeakMap<object, {name: string, features: string[]}>} Each shader module and pipeline that is made. */
function watchShaders() {
  const shaders = new WeakMap();
  const device = scope.GPUDevice?.prototype;
  intercept(device, "createShaderModule", (call, args) => {
    const module = call(...args);
    shaders.set(module, { name: module.label, features: featuresIn(String(args[0].code)) });
    return module;
  });
  intercept(device, "createComputePipeline", (call, args) => {
    const pipeline = call(...args);
    shaders.set(pipeline, shaders.get(args[0].compute.module));
    return pipeline;
  });
  intercept(device, "createComputePipelineAsync", (call, args) =>
    observe(call(...args), (/** @type {object} */ made) => void shaders.set(made, shaders.get(args[0].compute.module))),
  );
  return shaders;
}

export function watchNeeds() {
  const shaders = watchShaders();
  const device = scope.GPUDevice?.prototype;
  /** @type {WeakMap<object, number>} */
  const sizeOfGroup = new WeakMap();
  /** @type {WeakMap<object, {shader?: string, buffers?: number}>} */
  const stateOfPass = new WeakMap();

  intercept(device, "createBuffer", (call, args) => {
    needed.largestBuffer = Math.max(needed.largestBuffer, Number(args[0].size));
    return call(...args);
  });
  intercept(scope.GPUBuffer?.prototype, "destroy", (call, _args, buffer) => {
    if (needed.bound.delete(buffer)) needed.bytes -= buffer.size;
    return call();
  });
  intercept(device, "createBindGroup", (call, args) => {
    const group = call(...args);
    const bindings = storageBindings([...args[0].entries]);
    bindings.forEach(countBinding);
    sizeOfGroup.set(group, bindings.length);
    return group;
  });

  const pass = scope.GPUComputePassEncoder?.prototype;
  intercept(pass, "setPipeline", (call, args, encoder) => {
    const shader = shaders.get(args[0]);
    shader?.features.forEach((feature) => needed.features.add(feature));
    stateOfPass.set(encoder, { ...stateOfPass.get(encoder), shader: shader?.name });
    return call(...args);
  });
  intercept(pass, "setBindGroup", (call, args, encoder) => {
    stateOfPass.set(encoder, { ...stateOfPass.get(encoder), buffers: sizeOfGroup.get(args[1]) });
    return call(...args);
  });
  for (const name of ["dispatchWorkgroups", "dispatchWorkgroupsIndirect"]) {
    intercept(pass, name, (call, args, encoder) => {
      const { shader = "", buffers = 0 } = stateOfPass.get(encoder) ?? {};
      needed.storageBuffers.set(shader, Math.max(needed.storageBuffers.get(shader) ?? 0, buffers));
      return call(...args);
    });
  }
}

/** All that was needed since the last call, or null if the GPU was not used. parity/diagnose/needs.py reads it. */
export function takeNeeds() {
  const { features, largestBuffer, largestBinding, storageBuffers, peak } = needed;
  needed = nothingNeeded();
  if (!largestBuffer && !storageBuffers.size) return null;
  return {
    features: [...features],
    largest_buffer: largestBuffer,
    largest_binding: largestBinding,
    storage_buffers: Object.fromEntries(storageBuffers),
    peak_bytes: peak,
  };
}
