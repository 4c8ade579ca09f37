"""The check that `polygraphy debug reduce` runs on each trial: exits 1 if native WebGPU differs from the CPU."""

import sys

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_webgpu as webgpu

ort.register_execution_provider_library("webgpu", webgpu.get_library_path())
options = ort.SessionOptions()
options.add_provider_for_devices([each for each in ort.get_ep_devices() if each.ep_name == webgpu.get_ep_name()], {})
gpu, cpu = ort.InferenceSession(sys.argv[1], options), ort.InferenceSession(sys.argv[1])
random = np.random.default_rng(0)
feeds = {
    each.name: np.ones(each.shape, "i8") if "int64" in each.type else random.standard_normal(each.shape, "f4")
    for each in cpu.get_inputs()
}
pairs = zip(gpu.run(None, feeds), cpu.run(None, feeds), strict=True)
sys.exit(not all(np.allclose(got, expected, 1e-3, 1e-3) for got, expected in pairs))
