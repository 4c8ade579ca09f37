// Adapters, devices, and the errors that they report.

import { intercept, observe, scope } from "./hooks.js";

/** @typedef {import("./hooks.js").Report} Report */

// Taken before `--as` has the adapter give another name.
const realInfo = Object.getOwnPropertyDescriptor(scope.GPUAdapter?.prototype ?? {}, "info")?.get;

/** Its own name, and the limits and features that it offers. @param {any} adapter */
export function describeAdapter(adapter) {
  const info = realInfo?.call(adapter) ?? {};
  const { vendor = "", architecture = "", description = "", isFallbackAdapter } = info;
  const hasSubgroups = adapter.features.has("subgroups") && info.subgroupMinSize;
  const name = description || `${vendor} ${architecture}`.trim() || "unnamed adapter";
  /** @type {Record<string, number>} */
  const limits = {};
  for (const key in adapter.limits) if (typeof adapter.limits[key] === "number") limits[key] = adapter.limits[key];
  return {
    description: /swiftshader/i.test(name) ? "SwiftShader" : name,
    software: Boolean(isFallbackAdapter || adapter.isFallbackAdapter || /swiftshader|llvmpipe/i.test(name)),
    features: [...adapter.features].sort(),
    vendor: /^llvmpipe/.test(name) ? "mesa" : vendor, // Chromium takes lavapipe only under SwiftShader's ids.
    architecture: /^llvmpipe/.test(name) ? "" : architecture,
    limits,
    subgroup_sizes: hasSubgroups ? [info.subgroupMinSize, info.subgroupMaxSize] : [],
  };
}

/** @param {any} error */
const gpuErrorText = (error) => `${error.constructor.name}: ${error.message}`;

/** Costs nothing once a device exists. @param {Report} report */
export function watchDevices(report) {
  intercept(scope.GPUAdapter?.prototype, "requestDevice", (call, args, adapter) =>
    observe(
      call(...args),
      (/** @type {any} */ device) => {
        report({ kind: "adapter", data: describeAdapter(adapter) });
        device.addEventListener("uncapturederror", (/** @type {any} */ event) =>
          report({ kind: "gpu-error", text: gpuErrorText(event.error) }),
        );
        device.lost.then((/** @type {any} */ { reason, message }) => {
          // The runtime destroys its device after the last release, which is no fault.
          if (reason !== "destroyed") report({ kind: "device-lost", text: `The device was lost: ${message}` });
        });
      },
      (error) => report({ kind: "caught", text: `requestDevice() failed: ${error}` }),
    ),
  );
}

/** The errors that only their caller would see. @param {Report} report */
export function watchGpuCalls(report) {
  const device = scope.GPUDevice?.prototype;
  intercept(device, "popErrorScope", (call) =>
    observe(call(), (error) => {
      if (error) report({ kind: "gpu-error", text: gpuErrorText(error), data: { scoped: true } });
    }),
  );
  // Destroying a device is a fault only where a result was still on its way.
  let destroyedAt = -Infinity;
  intercept(device, "destroy", (call) => ((destroyedAt = performance.now()), call()));
  intercept(scope.GPUBuffer?.prototype, "mapAsync", (call, args) => {
    const began = performance.now();
    return observe(call(...args), undefined, (error) => {
      if (destroyedAt >= began) report({ kind: "note", text: `The device was lost to destroy() in mid-use: ${error}` });
    });
  });
  intercept(device, "createShaderModule", (call, args) => {
    const shader = call(...args);
    shader.getCompilationInfo().then(
      (/** @type {any} */ { messages }) => {
        const error = messages.find((/** @type {any} */ each) => each.type === "error");
        if (!error) return;
        const text = `Shader "${shader.label}" does not compile, at line ${error.lineNum}: ${error.message}`;
        report({ kind: "note", text });
      },
      () => {}, // The device is gone, which is told elsewhere.
    );
    return shader;
  });
}
