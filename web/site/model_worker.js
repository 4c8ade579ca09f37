// The worker that runs a model, by the same jobs as the page of `parity check`.

import { decode, encode, joined } from "../wire.js";
import { answerer } from "../worker.js";
import { answerCalls, tellPage } from "./worker_calls.js";

/** @type {ReturnType<typeof answerer>} */
let answer;

answerCalls({
  /** @param {string} handler @param {{bundle: string}} runtime @param {Record<string, string>} wasmPaths */
  async start(handler, runtime, wasmPaths) {
    answer = answerer({ handler, runtime, quiet: true }, async (events) => tellPage("evidence", events));
    (await import(runtime.bundle)).env.wasm.wasmPaths = wasmPaths;
  },

  /** @param {any} header In place of the frame's own. @param {ArrayBuffer} frame */
  async answer(header, frame) {
    return joined(encode(await answer({ header, blobs: decode(frame).blobs }))).buffer;
  },
});
