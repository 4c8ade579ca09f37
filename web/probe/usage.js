// How much a page uses the GPU: its requests, its compute dispatches, and the buffers that it holds.

import { describeAdapter } from "./gpu.js";
import { intercept, observe, scope } from "./hooks.js";
import { awaited, tell } from "./outlet.js";

export const usage = { dispatches: 0, workgroups: 0, tensors: 0, bytes: 0, peak: 0, runtime_bytes: 0 };

// Taken before any hook, so that the probe's own copies are neither counted nor diagnosed.
const createUncounted = scope.GPUDevice?.prototype.createBuffer;
const mapUnwatched = scope.GPUBuffer?.prototype.mapAsync;
/** @type {WeakMap<object, any>} */
const deviceOfBuffer = new WeakMap();

/** A copy of a GPU buffer as it is now. @param {any} buffer @param {number} length @returns {Promise<Uint8Array>} */
export async function readBuffer(buffer, length) {
  const { COPY_SRC, COPY_DST, MAP_READ } = scope.GPUBufferUsage;
  const [device, size] = [deviceOfBuffer.get(buffer), Math.ceil(length / 4) * 4];
  if (!device || !(buffer.usage & COPY_SRC) || size > buffer.size) throw new Error("a GPU buffer cannot be copied");
  const staging = createUncounted.call(device, { size, usage: COPY_DST | MAP_READ });
  const encoder = device.createCommandEncoder();
  encoder.copyBufferToBuffer(buffer, 0, staging, 0, size);
  device.queue.submit([encoder.finish()]);
  await mapUnwatched.call(staging, scope.GPUMapMode.READ);
  const bytes = new Uint8Array(staging.getMappedRange().slice(0, length));
  staging.destroy();
  return bytes;
}

/** @param {() => boolean} runtimeIsAtWork A buffer that is made meanwhile counts as the runtime's. */
export function countBuffers(runtimeIsAtWork = () => false) {
  /** @typedef {{size: number, ofRuntime: boolean}} Held */
  /** @type {WeakMap<object, Held>} */
  const held = new WeakMap();
  const free = (/** @type {Held | undefined} */ entry) => {
    if (!entry) return;
    usage.bytes -= entry.size;
    if (entry.ofRuntime) usage.runtime_bytes -= entry.size;
    entry.size = 0;
  };
  const collected = new FinalizationRegistry(free);
  /** @type {WeakMap<object, Set<Held>>} */
  const ofDevice = new WeakMap();
  intercept(scope.GPUDevice?.prototype, "createBuffer", (call, args, device) => {
    const buffer = call(...args);
    const entry = { size: buffer.size, ofRuntime: runtimeIsAtWork() };
    usage.bytes += entry.size;
    if (entry.ofRuntime) usage.runtime_bytes += entry.size;
    usage.peak = Math.max(usage.peak, usage.bytes);
    held.set(buffer, entry);
    deviceOfBuffer.set(buffer, device);
    ofDevice.set(device, (ofDevice.get(device) ?? new Set()).add(entry));
    collected.register(buffer, entry);
    return buffer;
  });
  intercept(scope.GPUBuffer?.prototype, "destroy", (call, _args, buffer) => {
    const entry = held.get(buffer);
    free(entry);
    if (entry) ofDevice.get(deviceOfBuffer.get(buffer))?.delete(entry);
    return call();
  });
  intercept(scope.GPUDevice?.prototype, "destroy", (call, _args, device) => {
    ofDevice.get(device)?.forEach(free);
    return call();
  });
}

/**
 * On some drivers a browser that was just launched answers before its GPU process is ready. A user's is awake.
 * @param {() => Promise<any>} request
 */
async function askPatiently(request) {
  let adapter = await request();
  for (let attempt = 0; !adapter && attempt < 3; attempt++) {
    await new Promise((resume) => scope.setTimeout(resume, 200));
    adapter = await request();
  }
  return adapter;
}

/** @param {{inUse: boolean, calls: number}} runtime Where it is not in use, a result that is read back is a run. */
export function watchUsage(runtime) {
  intercept(scope.GPU?.prototype, "requestAdapter", (call, args) =>
    observe(awaited(askPatiently(() => call(...args))), (adapter) =>
      tell({ kind: "adapter-request", data: { adapter: adapter && describeAdapter(adapter) } }),
    ),
  );
  for (const name of ["dispatchWorkgroups", "dispatchWorkgroupsIndirect"]) {
    intercept(scope.GPUComputePassEncoder?.prototype, name, (call, args) => {
      const [x, y = 1, z = 1] = args;
      usage.workgroups += x * y * z || 1;
      if (!usage.dispatches++) tell({ kind: "usage", data: usage });
      return call(...args);
    });
  }
  let workgroupsRead = 0;
  intercept(scope.GPUBuffer?.prototype, "mapAsync", (call, args) => {
    if (!runtime.inUse && usage.workgroups > workgroupsRead) {
      tell({ kind: "read-back", data: { ...usage, work: String(usage.workgroups - workgroupsRead) } });
      workgroupsRead = usage.workgroups;
    }
    return awaited(call(...args));
  });
  intercept(scope.GPUAdapter?.prototype, "requestDevice", (call, args) => awaited(call(...args)));
  intercept(scope.GPUDevice?.prototype, "createComputePipelineAsync", (call, args) => awaited(call(...args)));
  intercept(scope.GPUQueue?.prototype, "onSubmittedWorkDone", (call) => awaited(call()));
  countBuffers(() => runtime.calls > 0);
}
