// The jobs `load`, `run` and `release` on wllama. parity/targets/llama.py describes them.

import { describeAdapter } from "./probe.js";

/** @typedef {Required<import("./wire.js").Frame>} Job */

const CERTAIN = 1e4; // A bias that no logit outweighs.

/** @param {{bundle: string, wasm: string}} runtime */
export async function start({ bundle, wasm }) {
  const { Wllama } = await import(bundle);
  /** @type {Map<number, any>} */
  const sessions = new Map();
  /** @type {string[]} */
  const complaints = [];
  const logger = {
    ...console,
    error(/** @type {unknown[]} */ ...parts) {
      complaints.push(parts.join(" "));
      console.error(...parts);
    },
  };

  /**
   * What wllama throws says little, and the cause is in its log.
   * @template T
   * @param {() => Promise<T>} work
   */
  async function explained(work) {
    complaints.length = 0;
    try {
      return await work();
    } catch (error) {
      throw new Error([...complaints.slice(0, 2), error].join("\n"));
    }
  }

  return {
    /** @param {Job} job */
    async load({ header, blobs }) {
      const { on_cpu: onCpu, extra } = header.options;
      const offered = onCpu ? {} : await gpuOnOffer();
      const wllama = new Wllama({ default: wasm }, { logger });
      wllama.setCompat(null); // The default is a CDN.
      const files = await modelFiles(blobs[0].data, Object.values(header.weights), extra.data_offset);
      await explained(async () => {
        await wllama.loadModel(files, { n_ctx: extra.context, n_parallel: 1, n_gpu_layers: onCpu ? 0 : undefined });
        if (!wllama.getModelMetadata().hparams.nVocab) throw new Error("wllama did not load the model.");
      });
      sessions.set(header.session, wllama);
      return { header: { extra: { ...offered, versions: { "wllama's llama.cpp": Wllama.getLibllamaVersion() } } } };
    },

    /** @param {Job} job */
    run(job) {
      const action = job.header.action === "tokenise" ? tokenise : score;
      return explained(() => action(sessions.get(job.header.session), job));
    },

    /** @param {Job} job */
    async release({ header }) {
      for (const number of header.sessions) {
        await sessions.get(number)?.exit();
        sessions.delete(number);
      }
      return { header: {} };
    },
  };
}

/** wllama asks in a worker of its own, where the probe does not see it. */
async function gpuOnOffer() {
  const { gpu } = /** @type {any} */ (navigator);
  // The first request after the browser starts can come back empty.
  const adapter = (await gpu?.requestAdapter()) ?? (await gpu?.requestAdapter());
  return { webgpu: Boolean(gpu), jspi: "Suspending" in WebAssembly, adapter: adapter && describeAdapter(adapter) };
}

/**
 * The model's files, with the first one's header replaced.
 * @param {Uint8Array<ArrayBuffer>} header
 * @param {string[]} urls
 * @param {number} dataOffset
 */
async function modelFiles(header, urls, dataOffset) {
  const [first, ...rest] = await Promise.all(urls.map(async (url) => (await fetch(url)).blob()));
  return [new Blob(first ? [header, first.slice(dataOffset)] : [header]), ...rest];
}

/**
 * @param {any} wllama
 * @param {Job} job
 * @returns {Promise<import("./wire.js").Frame>}
 */
async function score(wllama, { header, blobs: [{ data, shape }] }) {
  const tokens = new Int32Array(data.buffer, data.byteOffset, shape[0]);
  const answer = await wllama.createCompletion({
    prompt: Array.from(tokens, (token) => `<${token}>`).join(""),
    max_tokens: 1,
    n_probs: header.candidates,
    temperature: 0,
    cache_prompt: true,
  });
  if (answer.usage.prompt_tokens !== tokens.length) {
    throw new Error(`wllama read ${tokens.length} numbered tokens as ${answer.usage.prompt_tokens}.`);
  }
  /** @type {{id: number, logprob: number | null}[]} */
  const top = answer.choices[0].logprobs.content[0].top_logprobs;
  const ids = Int32Array.from(top, ({ id }) => id);
  const logprobs = Float32Array.from(top, ({ logprob }) => logprob ?? NaN);
  return {
    header: {},
    blobs: [
      { name: "ids", dtype: "int32", shape: [top.length], data: new Uint8Array(ids.buffer) },
      { name: "logprobs", dtype: "float32", shape: [top.length], data: new Uint8Array(logprobs.buffer) },
    ],
  };
}

/**
 * wllama has no call for this. But it tokenises a text that is given a bias, and a verbose answer lists the biases.
 * @param {any} wllama
 * @param {Job} job
 * @returns {Promise<import("./wire.js").Frame>}
 */
async function tokenise(wllama, { header }) {
  const answer = await wllama.createCompletion({
    prompt: header.text,
    max_tokens: 1,
    temperature: 0,
    verbose: true,
    logit_bias: [
      [header.text, 0],
      [header.plain_token, CERTAIN], // It fails on a token that is part of a character.
    ],
  });
  /** @type {{token: number, bias: number}[]} */
  const biases = answer.__verbose.generation_settings.logit_bias;
  const literal = biases.filter(({ bias }) => bias === 0).map(({ token }) => token);
  return { header: { extra: { literal, count: answer.usage.prompt_tokens } } };
}
