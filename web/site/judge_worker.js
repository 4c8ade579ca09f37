// The worker that runs parity's own check and report under Pyodide. Nothing is decided in JavaScript.

import { loadPython } from "../python.js";
import { answerCalls, askPage, tellPage } from "./worker_calls.js";

const PACKAGES = ["jinja2", "markupsafe", "rich", "onnx", "protobuf", "ml-dtypes"];
const SITE = "/site";

/** @type {any} */
let python;
/** @type {any} */
let check;

// parity/targets/in_page.py is the other end.
const pageCalls = {
  /** @param {number} worker @param {string} runtime @param {any} job Python's bytes. @param {number} timeout */
  exchange: (worker, runtime, job, timeout) => askPage("exchange", worker, runtime, job.toJs().buffer, timeout),
  stop: (/** @type {number} */ worker) => tellPage("stop", worker),
  progress: (/** @type {string} */ text) => tellPage("progress", text),
};

answerCalls({
  /** @param {string} bundle @param {Record<string, string>} copies @param {string} plan @param {string} visit */
  async start(bundle, copies, plan, visit) {
    python = await loadPython(bundle, PACKAGES, copies);
    python.FS.mkdir(SITE);
    const wait = "Suspending" in WebAssembly ? python.pyimport("pyodide.ffi").run_sync : undefined;
    check = python.pyimport("parity.checking.in_page").PageCheck(plan, visit, pageCalls, wait);
  },

  /** @param {number} index @param {{name: string, data: Blob}[]} blobs Python reads them in place. */
  async checkCase(index, blobs) {
    python.FS.mount(python.FS.filesystems.WORKERFS, { blobs }, SITE);
    await check.check_case(index, SITE);
    python.FS.unmount(SITE);
  },

  report: () => JSON.parse(check.report()),
});
