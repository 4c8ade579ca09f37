// The workers that run models for the judge. Time limits are kept out here, and begin once all files have come.

import { decode, encode, joined } from "../wire.js";
import { CalledWorker } from "./worker_calls.js";

/** @typedef {import("./downloads.js").Downloads} Downloads */
/** @typedef {{provider: string, files: {bundle: string, wasm: string, loader: string | null}}} Runtime */

const TICK_MS = 250;

/** @param {string} kind @param {string} text */
const failed = (kind, text) => joined(encode({ header: { ok: false, events: [{ kind, text }] } })).buffer;

/** Counts ticks and not the clock, since a phone suspends the page while its owner is in another app. */
function countdown(/** @type {number} */ seconds) {
  let ticks = (seconds * 1000) / TICK_MS;
  let timer = 0;
  const over = new Promise((resume) => (timer = setInterval(() => --ticks <= 0 && resume(null), TICK_MS)));
  return { over, cancel: () => clearInterval(timer) };
}

export class ModelWorkers {
  /** @type {Map<number, {worker: CalledWorker, early: unknown[]}>} */
  #workers = new Map();

  /** @param {Downloads} downloads @param {(job: string) => void} onJob */
  constructor(downloads, onJob) {
    this.downloads = downloads;
    this.onJob = onJob;
  }

  /**
   * Gives the answer's frame, and as JSON the events that came ahead of it. Only a download makes it throw.
   * @param {number} number @param {string} runtime As JSON. @param {ArrayBuffer} frame @param {number} timeout
   */
  async exchange(number, runtime, frame, timeout) {
    const { worker, early } = this.#workers.get(number) ?? (await this.#start(number, JSON.parse(runtime)));
    const { header } = decode(frame);
    const located = header.job === "load" ? await this.#located(header) : header;
    this.onJob(header.job);
    const limit = countdown(timeout);
    const answer = await Promise.race([
      worker.call("answer", located, frame).catch((error) => failed("crash", error.message)),
      limit.over.then(() => failed("timeout", `No answer to \`${header.job}\` in ${timeout} s.`)),
    ]);
    limit.cancel();
    return [answer, JSON.stringify(early.splice(0))];
  }

  /** @param {number} number */
  stop(number) {
    this.#workers.get(number)?.worker.end();
    this.#workers.delete(number);
  }

  stopAll() {
    for (const number of this.#workers.keys()) this.stop(number);
  }

  /** @param {string} name */
  async #urlOf(name) {
    return (await this.downloads.get(name)).url;
  }

  /** @param {number} number @param {Runtime} runtime */
  async #start(number, { provider, files }) {
    const [script, handler, bundle, wasm, mjs] = await Promise.all([
      this.downloads.script("scripts/site/model_worker.js"),
      this.downloads.script("scripts/sessions.js"),
      this.#urlOf(files.bundle),
      this.#urlOf(files.wasm),
      files.loader ? this.#urlOf(files.loader) : undefined,
    ]);
    /** @type {unknown[]} */
    const early = [];
    const worker = new CalledWorker(script, { evidence: (events) => void early.push(...events) });
    worker.call("start", handler, { bundle, provider }, { wasm, mjs }).catch(() => {}); // Its first job then fails.
    this.#workers.set(number, { worker, early });
    return { worker, early };
  }

  /** A `load` job's header, with URLs in place of the names of files. @param {any} header */
  async #located(header) {
    /** @type {Record<string, string>} */
    const weights = {};
    for (const [location, name] of Object.entries(header.weights)) weights[location] = await this.#urlOf(name);
    return { ...header, weights, model: header.model && (await this.#urlOf(header.model)) };
  }
}
