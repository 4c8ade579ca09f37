// What the runtime waits for outside its wasm module: its own start-up, its threads and its proxy worker.

import { intercept, scope } from "./hooks.js";
import { outlet, tell } from "./outlet.js";
import { onExport } from "./runtime.js";

// A thread answers as soon as it has instantiated a module that is already compiled.
const THREAD_START_MS = 8000;
const PROXY_CALLS = ["init-wasm", "init-ep", "copy-from", "create", "run", "release", "end-profiling"];

/** Gives the function that ends the wait. @param {string} text What is waited for, as a sentence's subject. */
function beginWait(text) {
  outlet.waiting++;
  tell({ kind: "wait", text });
  return () => {
    outlet.waiting--;
    tell({ kind: "wait-end" });
  };
}

/** The loader's first act is to give its module this function, and start-up ends in `_OrtInit`. */
function watchLoader() {
  /** @type {Map<unknown, () => void>} By that function, since older loaders also make a copy of their module. */
  const starting = new Map();
  const name = "unmountExternalData";
  Object.defineProperty(Object.prototype, name, {
    configurable: true,
    set(value) {
      Object.defineProperty(this, name, { value, configurable: true, enumerable: true, writable: true });
      if (!starting.has(value)) starting.set(value, beginWait("The runtime's start-up"));
    },
  });
  onExport("_OrtInit", (module) => {
    starting.get(module[name])?.();
    starting.set(module[name], () => {});
  });
}

/** Under `env.wasm.proxy` each call is a message, which a message of the same type answers. */
function watchProxyWorker() {
  /** @type {WeakMap<object, (() => void)[]>} */
  const unanswered = new WeakMap();
  const isCall = (/** @type {any} */ message) => PROXY_CALLS.includes(message?.type);
  intercept(scope.Worker?.prototype, "postMessage", (call, args, worker) => {
    const result = call(...args);
    if (args[0]?.type === "init-wasm" && args[0].in?.wasm && !unanswered.has(worker)) {
      unanswered.set(worker, []);
      worker.addEventListener("message", (/** @type {MessageEvent} */ { data }) => {
        if (isCall(data)) unanswered.get(worker)?.shift()?.();
      });
    }
    if (isCall(args[0])) unanswered.get(worker)?.push(beginWait("A call to the runtime's proxy worker"));
    return result;
  });
}

export function watchStartUp() {
  watchLoader();
  watchProxyWorker();
}

/** In one of Emscripten's threads. Its timer is its own, so a busy machine delays that as it delays the answer. */
export function watchOwnStart() {
  let answered = false;
  intercept(scope, "postMessage", (call, args) => {
    // The runtime's own answer has this value, under a key that is minified.
    answered ||= Object.values(args[0] ?? {}).includes("loaded");
    return call(...args);
  });
  const text = `A thread of the runtime was told to start, and has not answered in ${THREAD_START_MS / 1000} s.`;
  /** @param {MessageEvent} event */
  function onFirstMessage({ data }) {
    if (!Object.values(data ?? {}).includes("load")) return;
    scope.setTimeout(() => answered || tell({ kind: "timeout", text }), THREAD_START_MS);
  }
  scope.addEventListener("message", onFirstMessage, { once: true });
}
