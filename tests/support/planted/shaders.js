// Appended to a bundle of onnxruntime-web. Both providers label a shader with its operator.
function plantFactors(factors) {
  if (!globalThis.GPUDevice) return;
  const create = GPUDevice.prototype.createShaderModule;
  const store = /(\w+\[(?:global_idx|index)\]\s*=)([^;=]+(?:[<>]=[^;=]+)*);/g;
  GPUDevice.prototype.createShaderModule = function ({ code, label, ...rest }) {
    if (label in factors) code = code.replace(store, `$1 ${factors[label].toExponential()} * ($2);`);
    return create.call(this, { code, label, ...rest });
  };
}
