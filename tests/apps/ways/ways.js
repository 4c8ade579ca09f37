// Mistakes from public bug reports. With `mended`, each does what its finding advises.

const create = (ort, options) =>
  ort.InferenceSession.create("model.onnx", { executionProviders: ["webgpu"], ...options });
const values = (first = -3) => Float32Array.from({ length: 8 }, (_, index) => first + index);
const input = (ort, data = values()) => new ort.Tensor("float32", data, [2, 4]);
const ON_GPU = { preferredOutputLocation: "gpu-buffer" };

export async function feedTwiceByProxy(ort, { mended }) {
  ort.env.wasm.proxy = true;
  const [session, x] = [await create(ort), input(ort)];
  for (let run = 0; run < 2; run++) await session.run({ x: mended ? input(ort, x.data.slice()) : x });
}

export async function feedWhatWasTransferred(ort) {
  const [session, x] = [await create(ort), input(ort)];
  structuredClone(x.data, { transfer: [x.data.buffer] });
  await session.run({ x });
}

export async function readGpuData(ort, { mended }) {
  const { y } = await (await create(ort, ON_GPU)).run({ x: input(ort) });
  return mended ? y.getData() : y.data;
}

export async function feedDisposed(ort) {
  const [session, x] = [await create(ort), input(ort)];
  await session.run({ x });
  x.dispose();
  await session.run({ x });
}

export async function feedWrongShape(ort) {
  await (await create(ort)).run({ x: new ort.Tensor(values(), [4, 2]) });
}

export async function createAfterRelease(ort, { mended }) {
  const first = await create(ort);
  await first.run({ x: input(ort) });
  if (!mended) await first.release();
  await new Promise((resume) => setTimeout(resume, 200));
  const second = await create(ort);
  if (mended) await first.release();
  await second.run({ x: input(ort) });
}

export async function bringOwnDevice(ort, { mended }) {
  const own = await (await navigator.gpu.requestAdapter()).requestDevice();
  if (!mended) ort.env.webgpu.device = own;
  const session = await create(ort);
  const device = mended ? await ort.env.webgpu.device : own;
  const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
  const buffer = device.createBuffer({ size: 32, usage: STORAGE | COPY_SRC | COPY_DST });
  device.queue.writeBuffer(buffer, 0, values());
  await session.run({ x: ort.Tensor.fromGpuBuffer(buffer, { dataType: "float32", dims: [2, 4] }) });
}

export async function askFor(ort, { providers, wasmPaths }) {
  ort.env.wasm.wasmPaths = wasmPaths;
  await (await create(ort, { executionProviders: providers })).run({ x: input(ort) });
}

export async function useServiceWorker(_ort, { mended }) {
  await navigator.serviceWorker.register(mended ? "bundled.js" : "unbundled.js", { type: "module" });
  (await navigator.serviceWorker.ready).active.postMessage("run");
}

/** The model's output is its next input, as a decoder's cache is. */
export async function generate(ort, { generations, steps, leak }) {
  const session = await create(ort, ON_GPU);
  for (let generation = 0; generation < generations; generation++) {
    let past = input(ort);
    for (let step = 0; step < steps; step++) {
      const { y } = await session.run({ x: past });
      if (leak !== "step") past.dispose();
      past = y;
    }
    if (!leak) past.dispose();
  }
}

export async function runOnFrames(ort, { frames }) {
  const session = await create(ort);
  for (let frame = 0; frame < frames; frame++) await session.run({ x: input(ort, values(frame)) });
}

export async function replayCapturedGraph(ort) {
  const options = { executionProviders: [{ name: "webgpu" }], enableGraphCapture: true, ...ON_GPU };
  const [session, device] = [await create(ort, options), await ort.env.webgpu.device];
  const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
  const onGpu = () => {
    const buffer = device.createBuffer({ size: 32, usage: STORAGE | COPY_SRC | COPY_DST });
    return ort.Tensor.fromGpuBuffer(buffer, { dataType: "float32", dims: [2, 4] });
  };
  const [x, y] = [onGpu(), onGpu()];
  for (let frame = 0; frame < 8; frame++) {
    device.queue.writeBuffer(x.gpuBuffer, 0, values(-frame));
    await session.run({ x }, { y });
  }
}

/** options.js is where a test pastes advice. */
export async function runWithOptions(ort) {
  const session = await create(ort, (await import("./options.js")).default);
  await session.run({ x: input(ort) });
}
