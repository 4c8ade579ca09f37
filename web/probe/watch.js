// The probe of `parity watch`. It runs in each frame and worker of the user's page, before any of their code.

import { watchBuilds } from "./builds.js";
import { recorder } from "./capture.js";
import { watchConsole, watchErrors } from "./errors.js";
import { provoke } from "./faults.js";
import { watchDevices, watchGpuCalls } from "./gpu.js";
import { intercept, scope } from "./hooks.js";
import { outlet, tell } from "./outlet.js";
import { playDevice } from "./play.js";
import { watchRaised } from "./raised.js";
import { runtime, watchRuntime } from "./runtime.js";
import { watchOwnStart, watchStartUp } from "./start.js";
import { usage, watchUsage } from "./usage.js";
import { watchWasm } from "./wasm.js";

/** @typedef {import("./hooks.js").Evidence} Evidence */

const BEAT_MS = 200;
const MAX_LINES = 5000;
const MAX_TEXT = 4000;
const VERBOSE_LINE = /^.{0,60}\[[VI]:onnxruntime/;
const PLACEMENT_LINE = /VerifyEachNodeIsAssignedToAnEp|placed on \[|Node placements|kernel not found in registries/;
// Emscripten leaves main() by throwing the first, and the second is the browser's word for a skipped frame.
const HARMLESS = /^(Uncaught )?unwind\b|^ResizeObserver loop/;

/** Lets through what can matter, and each text a bounded number of times, so that a noisy page costs little. */
function sieve() {
  /** @type {Set<string>} */
  const told = new Set();
  return (/** @type {Evidence} */ event) => {
    const text = event.text?.slice(0, MAX_TEXT);
    if (text === undefined) return tell(event);
    if (event.kind === "console" && PLACEMENT_LINE.test(text)) {
      runtime.placedOnCpu ||= text.includes("placed on [CPU");
      return tell({ kind: "placement", text });
    }
    const chatter = event.kind === "console" && VERBOSE_LINE.test(text);
    if (chatter || HARMLESS.test(text) || told.has(event.kind + text)) return;
    if (told.size < MAX_LINES) told.add(event.kind + text);
    else if (event.kind === "console" && !["warn", "error"].includes(event.data?.level)) return;
    // Outside the runtime, an error scope is how an app tries something that may fail.
    if (event.data?.scoped && !runtime.calls) return tell({ kind: "caught", text });
    tell({ ...event, text });
  };
}

/** @typedef {Parameters<typeof recorder>[0] & {binding: string, fault: string | null, raised: string}} Settings */

/** @param {Settings & {profile?: import("./play.js").Profile}} settings */
export function watchScope(settings) {
  const installed = Symbol.for(settings.binding);
  if (scope[installed] || !scope[settings.binding]) return;
  Object.defineProperty(scope, installed, { value: true });
  outlet.post = scope[settings.binding];
  const report = sieve();

  // A fault edits a module's imports before the probe reads them, and breaks the browser beneath the probe.
  watchWasm(report);
  if (settings.fault) provoke(settings.fault);
  if (settings.profile) playDevice(settings.profile);
  watchBuilds();
  watchConsole(report, (text) => !(runtime.raisedLog && VERBOSE_LINE.test(text)));
  watchErrors(report);
  watchDevices(report);
  watchGpuCalls(report);
  watchUsage(runtime);
  watchRuntime(settings.room, recorder(settings));
  watchRaised(settings.raised);
  const pooled = /^em-pthread/.test(scope.name); // Such a thread blocks while it waits for work.
  if (pooled) watchOwnStart();
  else watchStartUp();
  intercept(scope.CacheStorage?.prototype, "open", (call, args) => {
    if (args[0] === "transformers-cache") report({ kind: "transformers", text: args[0] });
    return call(...args);
  });
  intercept(scope.Worklet?.prototype, "addModule", (call, args, worklet) => {
    tell({ kind: "unseen", text: `${worklet.constructor.name}: ${String(args[0]).slice(0, 200)}` });
    return call(...args);
  });

  const [url, gpu] = [scope.location.href.slice(0, 200), Boolean(scope.navigator.gpu)];
  const [worker, top] = [!scope.document, scope.top === scope];
  tell({ kind: "scope", text: url, data: { worker, top, gpu, secure: scope.isSecureContext, pooled } });
  scope.setInterval(() => tell({ kind: "beat", data: { ...usage, waiting: outlet.waiting } }), BEAT_MS);
}
