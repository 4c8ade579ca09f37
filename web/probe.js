// Records what the runtime and the device do in this scope, and changes none of it.

import { watchConsole, watchErrors } from "./probe/errors.js";
import { watchDevices, watchGpuCalls } from "./probe/gpu.js";
import { watchNeeds } from "./probe/needs.js";
import { watchWasm } from "./probe/wasm.js";

export { describeAdapter } from "./probe/gpu.js";
export { takeNeeds } from "./probe/needs.js";
export { describeThrown } from "./probe/wasm.js";

/** @typedef {import("./probe/hooks.js").Evidence} Evidence */

/**
 * The part that adds nothing to a run's time.
 * @param {(event: Evidence) => void} report
 * @param {{quiet?: boolean}} settings With `quiet`, console lines are recorded and not shown, which is faster.
 */
export function installProbe(report, { quiet = false } = {}) {
  watchConsole(report, () => !quiet);
  watchErrors(report);
  watchDevices(report);
}

/**
 * The part that stands between the runtime and the browser's calls, which a timed run does without.
 * @param {(event: Evidence) => void} report
 */
export function installCallProbe(report) {
  watchGpuCalls(report);
  watchNeeds();
  watchWasm(report);
}
