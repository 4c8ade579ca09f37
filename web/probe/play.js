// `--as`: the adapter shows another device's limits, features and name. The runtime then asks for no more than those,
// and the browser itself enforces them. A reproduction carries this file, so it imports nothing.

/** @typedef {{limits: Record<string, number>, without: string[], info: Record<string, string>}} Profile */

// A device is raised to the highest of these that it is asked for, so each is held to the limit that it is part of.
/** @type {Record<string, string>} */
const PART_OF = {
  maxStorageBufferBindingSize: "maxBufferSize",
  maxStorageBuffersInFragmentStage: "maxStorageBuffersPerShaderStage",
  maxStorageBuffersInVertexStage: "maxStorageBuffersPerShaderStage",
};

/** Whether one value of a limit allows more than another. Of an alignment, less is better. */
const allowsMore = (/** @type {string} */ limit, /** @type {number} */ value, /** @type {number} */ other) =>
  limit.startsWith("min") ? value < other : value > other;

/**
 * Makes an attribute give `change` of its real value.
 * @param {object} prototype @param {string} name @param {(real: any) => any} change
 */
function changeAttribute(prototype, name, change) {
  const real = Object.getOwnPropertyDescriptor(prototype, name);
  if (!real?.get) return;
  Object.defineProperty(prototype, name, {
    ...real,
    get() {
      return change(real.get?.call(this));
    },
  });
}

/** The object, with what `valueOf` gives in place of each attribute. */
const viewOf = (/** @type {any} */ real, /** @type {(key: string, value: any) => any} */ valueOf) =>
  new Proxy(real, { get: (_, key) => (typeof key === "string" && key in real ? valueOf(key, real[key]) : real[key]) });

/** Call it before the runtime asks for an adapter. @param {Profile} profile */
export function playDevice({ limits, without, info }) {
  const { GPUAdapter, GPUDevice } = /** @type {any} */ (globalThis);
  if (!GPUAdapter) return;

  /** @param {string} limit @param {number} own */
  function lowered(limit, own) {
    const values = [limits[limit], limits[PART_OF[limit]]].filter((value) => typeof value === "number");
    return values.reduce((least, value) => (allowsMore(limit, least, value) ? value : least), own);
  }
  /** @param {string} feature */
  const isKept = (feature) =>
    !without.includes(feature) && !(without.includes("subgroups") && feature.includes("subgroup"));
  /** @param {any} real */
  const renamed = (real) => viewOf(real, (key, own) => (Object.hasOwn(info, key) ? info[key] : own));

  changeAttribute(GPUAdapter.prototype, "limits", (real) => viewOf(real, lowered));
  changeAttribute(GPUAdapter.prototype, "features", (real) => new Set([...real].filter(isKept)));
  changeAttribute(GPUAdapter.prototype, "info", renamed);
  changeAttribute(GPUDevice.prototype, "adapterInfo", renamed);

  // An app that asks for more without looking is refused, as it is on the device.
  const { requestDevice } = GPUAdapter.prototype;
  GPUAdapter.prototype.requestDevice = function (/** @type {any} */ wanted) {
    const lacking = [...(wanted?.requiredFeatures ?? [])].find((feature) => !isKept(feature));
    if (lacking) return Promise.reject(new TypeError(`Unsupported feature: ${lacking}`));
    for (const [limit, value] of Object.entries(wanted?.requiredLimits ?? {})) {
      if (!allowsMore(limit, Number(value), this.limits[limit])) continue;
      const text = `Required limit ${limit} (${value}) is past the supported limit (${this.limits[limit]}).`;
      return Promise.reject(new DOMException(text, "OperationError"));
    }
    return requestDevice.call(this, wanted);
  };
}
