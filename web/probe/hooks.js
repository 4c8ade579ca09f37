// What every part of the probe is made with.
//
// `parity watch` joins the modules of this folder into one script, so their top-level names must differ, and each
// import must stand on one line.

/** @typedef {{kind: string, text?: string, data?: Record<string, any>}} Evidence */
/** @typedef {(event: Evidence) => void} Report */

export const scope = /** @type {any} */ (globalThis);

/**
 * Puts `around` in place of a method, if there is one. Its name, length and source still read as before.
 * @param {any} owner
 * @param {string} name
 * @param {(call: (...args: any[]) => any, args: any[], self: any) => any} around
 */
export function intercept(owner, name, around) {
  if (typeof owner?.[name] !== "function") return;
  owner[name] = new Proxy(owner[name], {
    apply: (method, self, args) => around((...given) => Reflect.apply(method, self, given), args, self),
  });
}

/**
 * The same promise to its user, with a look at how it ends. A rejection that nobody handles stays unhandled.
 * @template T
 * @param {Promise<T>} promise
 * @param {(value: T) => void} resolved
 * @param {(error: unknown) => void} rejected
 */
export function observe(promise, resolved = () => {}, rejected = () => {}) {
  return promise.then(
    (value) => (resolved(value), value),
    (error) => {
      rejected(error);
      throw error;
    },
  );
}
