import { env, pipeline } from "@huggingface/transformers";

// Everything comes from the app's own folder: the runtime's files as Vite bundled them, and the model.
env.backends.onnx.wasm.wasmPaths = undefined;
Object.assign(env, { allowLocalModels: true, allowRemoteModels: false, localModelPath: "/models/" });

// options.js is not bundled, so that a test can paste advice into it.
const { default: options } = await import(/* @vite-ignore */ `${location.origin}/options.js`);
const embed = await pipeline("feature-extraction", "Xenova/all-MiniLM-L6-v2", { device: "webgpu", ...options });
self.onmessage = async ({ data: sentences }) => {
  for (const sentence of sentences) postMessage(String((await embed(sentence, { pooling: "mean" })).dims));
};
postMessage("ready");
