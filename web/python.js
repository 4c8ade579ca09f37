// Python in the browser: the bundle that parity/targets/web/pyodide.py builds. It works in a page and in a worker.

/**
 * Gives Pyodide with numpy and parity's `records`, `judge` and `diagnose`: `python.pyimport("parity.judge.compare")`.
 * @param {string} bundle The URL of the bundle's folder.
 * @returns {Promise<any>}
 */
export async function loadPython(bundle) {
  const indexURL = new URL(bundle.replace(/\/?$/, "/"), location.href).href;
  const [{ loadPyodide }, { default: createPyodideModule }] = await Promise.all([
    import(`${indexURL}pyodide.js`),
    import(`${indexURL}pyodide.asm.js`),
  ]);
  return loadPyodide({ indexURL, packageBaseUrl: indexURL, createPyodideModule, packages: ["numpy", "parity-judge"] });
}
