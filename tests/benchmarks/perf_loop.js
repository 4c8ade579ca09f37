// The timing loop that a user would write in a page.

/** @param {{bundle: string, model: string, shape: number[], warmup: number, runs: number}} settings */
export async function time({ bundle, model, shape, warmup, runs }) {
  await /** @type {any} */ (navigator).gpu.requestAdapter(); // On some drivers the first request finds nothing.
  const ort = await import(bundle);
  const session = await ort.InferenceSession.create(model, { executionProviders: ["webgpu"] });
  const values = Float32Array.from({ length: shape.reduce((a, b) => a * b) }, () => Math.random() - 0.5);
  const feeds = { x: new ort.Tensor("float32", values, shape) };
  const times = [];
  for (let run = 0; run < warmup + runs; run++) {
    const started = performance.now();
    await session.run(feeds);
    times.push(performance.now() - started);
  }
  return times.slice(warmup);
}
