const here = (path) => new URL(path, import.meta.url).href;

function onGpu(ort, device, values, usage) {
  const buffer = device.createBuffer({ size: values.byteLength, usage });
  device.queue.writeBuffer(buffer, 0, values);
  return ort.Tensor.fromGpuBuffer(buffer, { dataType: "float32", dims: [2, 4] });
}

export async function infer({ bundle = "ort.webgpu.min.mjs", options = { executionProviders: ["webgpu"] }, ...app }) {
  const ort = await import(here(`ort/${bundle}`));
  Object.assign(ort.env.wasm, { numThreads: 1, ...app.wasm });
  const session = await ort.InferenceSession.create(here("model.onnx"), options);

  async function run(number) {
    const values = Float32Array.from({ length: 8 }, (_, index) => index - 3 + number);
    const { STORAGE, COPY_SRC, COPY_DST } = globalThis.GPUBufferUsage ?? {};
    const usage = { sound: STORAGE | COPY_SRC | COPY_DST, unbindable: COPY_DST }[app.gpuInput];
    const x = usage ? onGpu(ort, await ort.env.webgpu.device, values, usage) : new ort.Tensor(values, [2, 4]);
    const fetches = app.preallocate ? [{ y: new ort.Tensor(new Float32Array(8), [2, 4]) }] : [];
    const { y } = await session.run({ x }, ...fetches);
    if (usage) x.gpuBuffer.destroy();
    await y.getData(true);
  }

  if (app.together) await Promise.all([run(0), run(1)]);
  for (let number = 0; number < (app.runs ?? 1); number++) await run(number);
  if (app.release) await session.release();
  while (app.freeze);
}
