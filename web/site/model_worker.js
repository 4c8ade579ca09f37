// The worker that runs a model, by the same jobs as the page of `parity check`.

import { answerer } from "../worker.js";
import { answerCalls } from "./worker_calls.js";

/** @type {ReturnType<typeof answerer>} */
let answer;

answerCalls({
  /** @param {{bundle: string}} runtime @param {Record<string, string>} wasmPaths */
  async start(runtime, wasmPaths) {
    const handler = new URL("../sessions.js", import.meta.url).href;
    answer = answerer({ handler, runtime, quiet: true }, async (note) => postMessage({ note }));
    (await import(runtime.bundle)).env.wasm.wasmPaths = wasmPaths;
  },

  /** @param {Parameters<typeof answer>[0]} job */
  answer: (job) => answer(job),
});
