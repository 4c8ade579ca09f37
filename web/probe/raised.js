// What onnxruntime-web's JavaScript throws at the app, which may catch it and tell nobody.

import { intercept, observe, scope } from "./hooks.js";
import { guarded, tell } from "./outlet.js";
import { onExport } from "./runtime.js";
import { describeThrown } from "./wasm.js";

/** @param {unknown} error */
const tellThrown = (error) => tell({ kind: "thrown", text: describeThrown(error) });

/** Errors are read as they are made, and known by their words. @param {RegExp} wanted */
function watchMadeErrors(wanted) {
  /** @param {Error} error @param {Function | false} frame The probe's own, which is cut from the stack. */
  function seen(error, frame) {
    if (frame) scope.Error.captureStackTrace(error, frame);
    if (wanted.test(error.message)) tellThrown(error);
    return error;
  }
  for (const name of ["Error", "TypeError", "RangeError"]) {
    /** @type {Required<Pick<ProxyHandler<ErrorConstructor>, "apply" | "construct">>} */
    const traps = {
      apply: (Made, _self, args) => seen(Made(...args), traps.apply),
      construct: (Made, args, target) =>
        seen(Reflect.construct(Made, args, target), target === proxy && traps.construct),
    };
    const proxy = new Proxy(scope[name], traps);
    scope[name] = scope[name].prototype.constructor = proxy;
  }
}

/** Whatever `run()` rejects with counts, the browser's own errors too. @param {any} prototype */
function watchRunMethod(prototype) {
  const known = new WeakSet();
  intercept(prototype, "run", (call, args, session) => {
    // transformers.js leaves its choice of file on each of its sessions.
    if (session?.config?.dtype && !known.has(session)) {
      known.add(session);
      guarded(() => tell({ kind: "transformers", data: { dtype: String(session.config.dtype) } }));
    }
    return observe(Promise.resolve(call(...args)), undefined, tellThrown);
  });
}

/** A bundler hides InferenceSession, but its constructor assigns `handler` in the task that made the session. */
function watchSessionClass() {
  const watched = new WeakSet();
  const disarm = () => delete (/** @type {any} */ (Object.prototype).handler);
  onExport("_OrtCreateSession", () => (session) => {
    if (!session) return;
    scope.setTimeout(disarm);
    Object.defineProperty(Object.prototype, "handler", {
      configurable: true,
      set(value) {
        Object.defineProperty(this, "handler", { value, configurable: true, enumerable: true, writable: true });
        if (!value?.loadModel) return;
        disarm();
        const prototype = Object.getPrototypeOf(this);
        if (!watched.has(prototype)) watchRunMethod(prototype);
        watched.add(prototype);
      },
    });
  });
}

/** Under `env.wasm.proxy` a call fails on its way to the worker if its buffers are gone. */
function watchProxyCalls() {
  intercept(scope.Worker?.prototype, "postMessage", (call, args) => {
    try {
      return call(...args);
    } catch (error) {
      if (["create", "run", "copy-from"].includes(args[0]?.type) && args[0].in) tellThrown(error);
      throw error;
    }
  });
}

/** @param {string} wanted How the runtime's own errors begin. */
export function watchRaised(wanted) {
  watchMadeErrors(new RegExp(wanted));
  watchSessionClass();
  watchProxyCalls();
}
