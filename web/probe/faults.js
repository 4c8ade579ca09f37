// `--fault`: each breaks the browser or the wasm module, so that the runtime fails by itself. None reports anything.

import { intercept, scope } from "./hooks.js";

/** @param {(imports: Record<string, any>) => void} edit */
function editImports(edit) {
  /** @param {any} imports */
  function editAll(imports) {
    const group = imports?.env ?? imports?.a;
    if (group && findImport(group, /ErrorScope/, /\.pushErrorScope\(/)) edit(group);
  }
  for (const name of ["instantiate", "instantiateStreaming"]) {
    intercept(scope.WebAssembly, name, (call, args) => (editAll(args[1]), call(...args)));
  }
  scope.WebAssembly.Instance = new Proxy(scope.WebAssembly.Instance, {
    construct: (Instance, args) => (editAll(args[1]), new Instance(...args)),
  });
}

/**
 * By its name, or by its source where names are minified.
 * @param {any} imports
 * @param {RegExp} name
 * @param {RegExp} source
 */
function findImport(imports, name, source) {
  const keys = Object.keys(imports).filter((key) => typeof imports[key] === "function");
  return keys.find((key) => name.test(key)) ?? keys.find((key) => source.test(String(imports[key])));
}

/** @type {Record<string, () => void>} */
const FAULTS = {
  "asyncify-missing": () =>
    editImports((imports) => {
      const name = findImport(imports, /^emscripten_has_asyncify$/, /^\(\)\s*=>\s*[12]$/);
      if (name) imports[name] = () => 0;
    }),

  // The device leaves the table just before its use, as if the call came from a thread that never had it.
  "error-scope-device": () =>
    editImports((imports) => {
      const pushName = findImport(imports, /PushErrorScope$/, /\.pushErrorScope\(/);
      const dropName = findImport(imports, /^emwgpuDelete$/, /\{\s*delete [\w$.]+\[[\w$]+(\s*>>>\s*0)?\];?\s*\}$/);
      if (!pushName || !dropName) return;
      const [push, drop] = [imports[pushName], imports[dropName]];
      imports[pushName] = (/** @type {number} */ device, /** @type {number} */ filter) => {
        drop(device);
        push(device, filter);
      };
    }),

  "no-webgpu": () => delete Object.getPrototypeOf(scope.navigator).gpu,

  "no-adapter": () => intercept(scope.GPU?.prototype, "requestAdapter", async () => null),

  "jspi-missing": () => delete scope.WebAssembly.Suspending,

  // Once, while the first computed result is read back, so that an app can recover.
  "device-lost": () => {
    /** @type {any} */
    let computing;
    let spent = false;
    for (const name of ["createComputePipeline", "createComputePipelineAsync"]) {
      intercept(scope.GPUDevice?.prototype, name, (call, args, device) => ((computing = device), call(...args)));
    }
    intercept(scope.GPUBuffer?.prototype, "mapAsync", (call, args) => {
      if (computing && !spent) computing.destroy();
      spent ||= Boolean(computing);
      return call(...args);
    });
  },

  "shader-compile": () =>
    intercept(scope.GPUDevice?.prototype, "createShaderModule", (call, [descriptor]) =>
      call({ ...descriptor, code: `${descriptor.code}\nnot WGSL` }),
    ),

  "validation-error": () =>
    intercept(scope.GPUDevice?.prototype, "createBuffer", (call, [descriptor]) =>
      call({ ...descriptor, usage: descriptor.usage & ~scope.GPUBufferUsage.STORAGE }),
    ),

  "wasm-memory": () =>
    intercept(scope.WebAssembly.Memory.prototype, "grow", () => {
      throw new RangeError("WebAssembly.Memory.grow(): Maximum memory size exceeded");
    }),
};

/** @param {string} code */
export const provoke = (code) => FAULTS[code]();
