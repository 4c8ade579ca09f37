import { work } from "./worker.js";

// The runtime prints even its verbose log as errors, which would bury the real ones in DevTools.
const { debug, error } = console;
console.error = (...parts) => (/\[[VIW]:onnxruntime/.test(String(parts[0])) ? debug : error)(...parts);

// In a browser that parity launched, the page around this one may have the runtime compiled: see host.js.
const { compileOnce } = /** @type {any} */ (parent);
const { instantiate } = WebAssembly;
if (compileOnce) {
  WebAssembly.instantiateStreaming = async (source, imports) => {
    // A clone shares the code, and is this realm's: Pyodide tells a module by `instanceof`.
    /** @type {WebAssembly.Module} */
    const module = structuredClone(await compileOnce(await source));
    return { module, instance: await instantiate(module, imports) };
  };
}

work(JSON.parse(document.getElementById("settings")?.textContent ?? "{}"));
