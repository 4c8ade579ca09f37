// One target on one case: its data sets in order on one loaded model, under a time limit kept outside the worker.

import { CalledWorker } from "./worker_calls.js";

/** @typedef {import("../wire.js").Frame} Frame */

const SPOILS_WORKER = new Set(["thrown", "timeout", "crash", "gpu-error", "device-lost", "uncaught"]);
const NOT_RUN = { header: { ok: false, events: [] } };

/** The worker has another base URL. @param {string} url */
const absolute = (url) => new URL(url, location.href).href;
/** @param {Record<string, string>} urls */
const allAbsolute = (urls) => Object.fromEntries(Object.entries(urls).map(([name, url]) => [name, absolute(url)]));
/** @param {Frame} frame @returns {string[]} */
const kindsIn = ({ header }) => header.events.map((/** @type {{kind: string}} */ event) => event.kind);

export class TargetRunner {
  /** @type {CalledWorker | null} */
  #worker = null;
  /** @type {unknown[]} */
  #early = [];
  /** @type {Frame} */
  #loaded = NOT_RUN;
  /** @type {Frame | null} What stands for the later runs too: a load that failed, or one hang. */
  #stopped = null;

  /** @param {any} target @param {any} own The case. */
  constructor(target, own) {
    this.target = target;
    this.own = own;
  }

  /** Headers go on as JSON, in which Python finds None for null. @param {Frame["blobs"]} feeds */
  async run(feeds) {
    if (!this.#worker && !this.#stopped) await this.#load();
    const reply = this.#stopped ?? (await this.#ask({ header: { job: "run", session: 0 }, blobs: feeds }));
    if (kindsIn(reply).includes("timeout")) this.#stopped = reply;
    if (kindsIn(reply).some((kind) => SPOILS_WORKER.has(kind))) this.end();
    return { load: JSON.stringify(this.#loaded.header), run: JSON.stringify(reply.header), blobs: reply.blobs ?? [] };
  }

  get hasLoaded() {
    return this.#loaded.header.ok;
  }

  end() {
    this.#worker?.end();
    this.#worker = null;
  }

  async #load() {
    const { bundle, wasm_paths: wasmPaths, provider } = this.target;
    const { load } = this.own;
    const script = new URL("model_worker.js", import.meta.url);
    this.#worker = new CalledWorker(script, (events) => this.#early.push(...events));
    const runtime = { bundle: absolute(bundle), provider: provider === "CPUExecutionProvider" ? "wasm" : "webgpu" };
    await this.#worker.call("start", runtime, allAbsolute(wasmPaths));
    const header = { ...load, model: absolute(load.model), weights: allAbsolute(load.weights) };
    this.#loaded = await this.#ask({ header, blobs: [] });
    if (!this.#loaded.header.ok) this.#stopped = NOT_RUN;
  }

  /** @param {Frame} job @returns {Promise<Frame>} */
  async #ask(job) {
    const { timeout } = this.own;
    const failed = (/** @type {string} */ kind, /** @type {string} */ text) => ({
      header: { ok: false, events: [{ kind, text }] },
    });
    const late = failed("timeout", `No answer to \`${job.header.job}\` in ${timeout} s.`);
    let timer;
    const reply = await Promise.race([
      this.#worker?.call("answer", job).catch((error) => failed("crash", error.message)),
      new Promise((resolve) => (timer = setTimeout(resolve, timeout * 1000, late))),
    ]);
    clearTimeout(timer);
    reply.header.events = [...this.#early.splice(0), ...reply.header.events];
    return reply;
  }
}
