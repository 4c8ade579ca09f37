// Runs a user's Python function under Pyodide. Frames pass through unread: workflows/pipelines/function/guest.py speaks them.

import { loadPython } from "./python.js";

/** @typedef {import("./wire.js").Frame} Frame */

const MODULES = "/parity-guest";

/** @param {{bundle: string, modules: Record<string, string>}} runtime */
export async function start({ bundle, modules }) {
  const python = await loadPython(bundle);
  python.FS.mkdir(MODULES);
  for (const [name, url] of Object.entries(modules)) {
    python.FS.writeFile(`${MODULES}/${name}.py`, await (await fetch(url)).text());
  }
  python.pyimport("sys").path.append(MODULES);
  const guest = python.pyimport("parity_guest");

  let say = (/** @type {Uint8Array<ArrayBuffer>} */ _data) => {};
  let fail = (/** @type {unknown} */ _error) => {};
  let resume = (/** @type {Uint8Array} */ _data) => {};

  /** What Python says next, once `proceed` has let it go on. @param {() => void} proceed @returns {Promise<Frame>} */
  function next(proceed) {
    return new Promise((resolve, reject) => {
      say = (data) => resolve({ header: {}, blobs: [{ name: "frame", dtype: "uint8", shape: [data.length], data }] });
      fail = reject;
      proceed();
    });
  }

  /** Python waits for this promise in `run_sync`. @param {Uint8Array<ArrayBuffer>} data */
  function exchange(data) {
    say(data);
    return new Promise((resolve) => (resume = resolve));
  }

  return {
    ready: async () => ({ header: {} }),

    /** @param {Required<Frame>} job */
    call: ({ blobs }) =>
      next(() =>
        guest.main.callPromising(blobs[0].data, exchange).then(
          (/** @type {Uint8Array<ArrayBuffer>} */ data) => say(data),
          (/** @type {unknown} */ error) => fail(error),
        ),
      ),

    /** @param {Required<Frame>} job */
    resume: ({ blobs }) => next(() => resume(blobs[0].data)),
  };
}
