// V8 is in no hurry to free large buffers. A browser that parity launched lets the page ask for it.

const WORTH_COLLECTING = 2 ** 28;

/** @param {number} bytes Of the buffers that have just gone out of use. */
export function collectAfter(bytes) {
  if (bytes > WORTH_COLLECTING) /** @type {any} */ (globalThis).gc?.();
}
