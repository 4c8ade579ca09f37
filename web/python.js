// Python in the browser: the bundle that parity/targets/web/pyodide.py builds. It works in a page and in a worker.

/**
 * Gives Pyodide with numpy and parity's `records`, `judge` and `diagnose`: `python.pyimport("parity.judge.compare")`.
 * @param {string} bundle The URL of the bundle's folder.
 * @param {string[]} more Other packages of the bundle: the HTML report needs jinja2 and markupsafe.
 * @returns {Promise<any>}
 */
export async function loadPython(bundle, more = []) {
  const indexURL = new URL(bundle.replace(/\/?$/, "/"), location.href).href;
  const [{ loadPyodide }, { default: createPyodideModule }] = await Promise.all([
    import(`${indexURL}pyodide.js`),
    import(`${indexURL}pyodide.asm.js`),
  ]);
  const packages = ["numpy", "parity-judge", ...more];
  return loadPyodide({ indexURL, packageBaseUrl: indexURL, createPyodideModule, packages });
}
