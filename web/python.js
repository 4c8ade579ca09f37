// Python in the browser: the bundle that parity/targets/web/pyodide.py builds. It works in a page and in a worker.

/**
 * Gives Pyodide with numpy and parity's `records`, `judge` and `diagnose`: `python.pyimport("parity.judge.compare")`.
 * @param {string} bundle The URL of the bundle's folder.
 * @param {string[]} more Other packages of the bundle.
 * @param {Record<string, string>} [copies] For files that have been downloaded: each copy's URL, by the file's own.
 * @returns {Promise<any>}
 */
export async function loadPython(bundle, more = [], copies) {
  const indexURL = new URL(bundle.replace(/\/?$/, "/"), location.href).href;
  const located = (/** @type {any} */ url) => copies?.[String(url)] ?? url;
  if (copies) {
    const { fetch } = globalThis;
    globalThis.fetch = (url, options) => fetch(located(url), options);
  }
  const [{ loadPyodide }, { default: createPyodideModule }] = await Promise.all([
    import(located(`${indexURL}pyodide.js`)),
    import(located(`${indexURL}pyodide.asm.js`)),
  ]);
  const packages = ["numpy", "parity-judge", ...more];
  return whileWasmLoads(() => loadPyodide({ indexURL, packageBaseUrl: indexURL, createPyodideModule, packages }));
}

/** Where its wasm file does not load, Pyodide only logs that and waits for ever. @param {() => Promise<any>} start */
function whileWasmLoads(start) {
  const { instantiateStreaming } = WebAssembly;
  return new Promise((resolve, reject) => {
    WebAssembly.instantiateStreaming = (...given) =>
      instantiateStreaming(...given).catch((error) => {
        reject(new Error(`Python's WebAssembly did not load: ${error.message}`));
        throw error;
      });
    start().then(resolve, reject);
  }).finally(() => (WebAssembly.instantiateStreaming = instantiateStreaming));
}
