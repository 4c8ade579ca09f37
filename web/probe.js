// Records what the runtime and the device do in this scope, and changes none of it.

/** @typedef {{kind: string, text?: string, data?: Record<string, unknown>}} Evidence */

/** @param {any} adapter */
export function describeAdapter(adapter) {
  const { vendor = "", architecture = "", description = "", isFallbackAdapter } = adapter.info ?? {};
  const name = description || `${vendor} ${architecture}`.trim() || "unnamed adapter";
  /** @type {Record<string, number>} */
  const limits = {};
  for (const key in adapter.limits) if (typeof adapter.limits[key] === "number") limits[key] = adapter.limits[key];
  return {
    description: /swiftshader/i.test(name) ? "SwiftShader" : name,
    software: Boolean(isFallbackAdapter || adapter.isFallbackAdapter || /swiftshader|llvmpipe/i.test(name)),
    features: [...adapter.features].sort(),
    vendor,
    limits,
  };
}

/**
 * @param {(event: Evidence) => void} report
 * @param {{quiet?: boolean}} settings With `quiet`, console lines are recorded and not shown, which is faster.
 */
export function installProbe(report, { quiet = false } = {}) {
  const scope = /** @type {any} */ (globalThis);
  for (const level of ["debug", "log", "info", "warn", "error"]) {
    const show = scope.console[level].bind(console);
    scope.console[level] = (/** @type {unknown[]} */ ...parts) => {
      report({ kind: "console", text: parts.map(String).join(" "), data: { level } });
      if (!quiet) show(...parts);
    };
  }
  scope.addEventListener("error", (/** @type {any} */ event) => report({ kind: "uncaught", text: event.message }));
  scope.addEventListener("unhandledrejection", (/** @type {any} */ event) =>
    report({ kind: "uncaught", text: String(event.reason) }),
  );
  if (!scope.GPUAdapter) return;
  const { requestDevice } = scope.GPUAdapter.prototype;
  scope.GPUAdapter.prototype.requestDevice = async function (/** @type {unknown[]} */ ...args) {
    const device = await requestDevice.apply(this, args);
    report({ kind: "adapter", data: describeAdapter(this) });
    device.addEventListener("uncapturederror", (/** @type {any} */ event) =>
      report({ kind: "gpu-error", text: event.error.message }),
    );
    device.lost.then((/** @type {any} */ { reason, message }) => {
      // The runtime destroys its device after the last release, which is no fault.
      if (reason !== "destroyed") report({ kind: "device-lost", text: `The device was lost: ${message}` });
    });
    return device;
  };
}
