"""The known failures, as data. The most specific come first. docs/reference/codes.md is generated from this."""

from __future__ import annotations

from parity.diagnose.catalogue_of_start import NO_BACKEND, SERVING, STARTING
from parity.diagnose.known_failure import Form, KnownFailure

_HEAP_REFUSED = rf"{NO_BACKEND}([Oo]ut of memory|([Cc]ould not|[Cc]annot|[Ff]ailed to) allocate (\w+ )?memory)"

_LOADING = (
    KnownFailure(
        "model-version",
        "The model is newer than this runtime.",
        "Export it with a lower IR version or opset, or upgrade the runtime.",
        signs=(r"Unsupported model IR version|official support for domain \S+ is till opset",),
        seen_as="`Unsupported model IR version`, `Current official support for domain ai.onnx is till opset`",
    ),
    KnownFailure(
        "external-data",
        "The model keeps weights in another file, which the runtime was not given, or not in full.",
        "Pass externalData: [{path, data}], with `path` exactly as the model names it. Natively, put the file beside "
        "the model.",
        signs=(r"Failed to load external data file|External data path does not exist",),
        seen_as="`Failed to load external data file`, `External data path does not exist`",
    ),
    KnownFailure(
        "unsupported-type",
        "The runtime found no kernel for a node's type or version, or cannot pass a tensor of that type.",
        "Cast to a type that it supports.",
        signs=(
            r"Provider type for .* is not set|Could not find an implementation for",
            r"[Uu]nsupported data type|unsupported type: \w|implemented only for the following types",
            r"Version mismatch\. node_version",
        ),
        seen_as="`Provider type for ... is not set`, `Could not find an implementation for`, `unsupported data type`",
    ),
    KnownFailure(
        "graph-capture",
        "Graph capture needs every node and every input and output on the GPU.",
        "Feed and fetch GPU buffers and remove the CPU nodes, or turn enableGraphCapture off. With "
        'onnxruntime-web/webgpu, name the provider as {name: "webgpu"}, or it is not told.',
        signs=(r"cannot use the graph capture feature|when enableGraphCapture is true",),
        seen_as="`cannot use the graph capture feature`, `External buffer must be provided for input/output index`",
    ),
    KnownFailure(
        "cpu-fallback",
        "Nodes have no GPU kernel, and run on the CPU.",
        "Replace those operators or their types with ones that the provider has kernels for.",
        signs=(r"fallback to CPU EP has been explicitly disabled by the user",),
        severity="warning",
        seen_as="`Some nodes were not assigned to the preferred execution providers`; nothing if all are on the CPU",
    ),
    KnownFailure(
        "load-error",
        "The runtime refused to load the model: its parser, its optimiser or a kernel's set-up threw.",
        "Read the evidence. If the CPU loads the same model, try another release, and report it to ONNX Runtime.",
        last_resort=(
            r"Can't create a session|Load model from .* failed|Failed to load model|Exception during initialization",
            r": (INVALID_GRAPH|INVALID_PROTOBUF|NO_SUCHFILE) :|[/\\]core[/\\](optimizer|graph)[/\\]|qdq_\w+\.cc",
            r"is not a registered function/op",
        ),
        seen_as="`Can't create a session`, `Load model from ... failed`, `Exception during initialization`",
    ),
)

_CALLING = (
    KnownFailure(
        "input-transferred",
        "A buffer was used after it had moved to a worker. With env.wasm.proxy, each call takes its inputs' buffers.",
        "Give each run a copy: new ort.Tensor(type, data.slice(), dims). Do the same with a model's bytes.",
        last_resort=(
            r"ArrayBuffer (at index \d+ )?is (already )?detached|on a detached (or out-of-bounds )?ArrayBuffer",
            r"Tensor's size\([1-9]\d*\) does not match data length\(0\)",
        ),
        seen_as="`DataCloneError`, `ArrayBuffer at index 0 is already detached`, `does not match data length(0)`",
    ),
    KnownFailure(
        "tensor-location",
        "A tensor's data was not where the page used it: it is in a GPU buffer, on the CPU, or disposed of.",
        "Read a GPU tensor with await tensor.getData(), not with .data. Call dispose() only after a tensor's last "
        "use. With env.wasm.proxy, keep every tensor on the CPU.",
        signs=(
            r"The data is not (on CPU|stored as a Web)|The tensor is disposed|invalid data location: ",
            r"The current tensor is (being downloaded|not created with)|Cannot reshape a tensor that owns GPU",
            r"(preferredOutputLocation\"|tensor on GPU|output tensor) is not supported for proxy",
            r"ocation \"(gpu-buffer|ml-tensor)\" is not supported without using",
        ),
        fix_in_transformers="Read a GPU tensor with await tensor.ort_tensor.getData(), or leave "
        "preferredOutputLocation out of session_options. Call dispose() only after a tensor's last use.",
        seen_as="`The data is not on CPU`, `The tensor is disposed`, `invalid data location: none`",
    ),
    KnownFailure(
        "bad-call",
        "The runtime refused a call's arguments: an input's name, type or shape, an option, or a released session.",
        "Hold the call against session.inputNames and session.inputMetadata. The evidence says what does not fit.",
        last_resort=(
            r"is missing in 'feeds'|Error: '(feeds|fetches|options)' |invalid (in|out)put '|invalid session id",
            r"Got invalid dimensions for input|Invalid rank for input|Unexpected input data type",
            r"Missing the following inputs|Tensor's size\(|tensor's d(ata|ims) must be|Unsupported tensor type",
            r"dims\[\d+\] must be|tensor from number array|unsupported (graph optimization level|execution mode)",
        ),
        forms=(
            Form(
                "float16 tensor's data must be|Creating a float16 tensor from number array",
                "A float16 tensor was given data of another type.",
                "Pass a Float16Array, or a Uint16Array that holds the values' bits.",
            ),
        ),
        seen_as="`input 'x' is missing in 'feeds'`, `Got invalid dimensions for input`, `invalid session id`",
    ),
)

_RUNNING = (
    KnownFailure(
        "concurrent-run",
        "Two calls into the runtime overlapped, and it is not re-entrant.",
        "Queue every create() and run(), across all sessions, so that each is awaited before the next begins.",
        signs=(r"Session already started|Session mismatch|another WebGPU EP inference session is being created",),
        hints=(r"^A call into the runtime began before the last had ended",),
        warnings=(r"^A call into the runtime began before the last had ended",),
        explains=("kernel-error", "validation-error", "error-scope-device"),
        seen_as="A frozen page, `memory access out of bounds`, `Session already started`",
    ),
    KnownFailure(
        "shader-f16",
        "The model needs float16 in shaders, and the adapter lacks the feature shader-f16.",
        "Check on a GPU that has it, and ship a float32 model too for devices that do not. On Linux with no GPU, "
        "lavapipe has it: --adapter lavapipe",
        signs=(
            r"requires f16 but the device does not support it|'f16' type used without|extension 'f16' is not allowed",
            r"does not support fp16|Unsupported feature: shader-f16",
        ),
        explains=("shader-compile",),
        fix_in_transformers='Use dtype: "fp32" or dtype: "q4" unless adapter.features.has("shader-f16").',
        seen_as="`requires f16 but the device does not support it`; on JSEP, zeros; in wllama, a silent drop to wasm",
    ),
    KnownFailure(
        "storage-buffers",
        "One node has more inputs and outputs than a shader may bind on this device.",
        "Divide the node, such as a wide Split or Concat, into several.",
        signs=(r"Too many storage buffers in shader|number of storage buffers \(\d+\) in the Compute stage exceeds",),
        explains=("shader-compile",),
        seen_as="`Too many storage buffers in shader`; on JSEP, zeros",
    ),
    KnownFailure(
        "buffer-limit",
        "A tensor is larger than the device allows for one buffer, or than its free memory.",
        "Shrink the input, or run it in tiles.",
        signs=(
            r"exceeds the max buffer size limit|larger than the maximum (storage buffer )?binding size",
            r"VK_ERROR_OUT_OF_DEVICE_MEMORY|E_OUTOFMEMORY|^GPUOutOfMemoryError",
        ),
        explains=("device-lost",),
        seen_as="`Buffer size (...) exceeds the max buffer size limit`; on JSEP, zeros",
    ),
    KnownFailure(
        "wasm-memory",
        "The runtime ran out of memory. In the browser its heap is 32 bits wide, so it ends at 4 GB.",
        "Use a smaller model or input, or keep the weights as external data.",
        signs=(
            r"std::bad_alloc|[Ff]ailed to allocate a buffer of size|Cannot enlarge memory|Aborted\(OOM\)",
            _HEAP_REFUSED,
        ),
        forms=(
            Form(
                _HEAP_REFUSED,
                "The browser refused to reserve the runtime's heap, so it never started. No choice of provider helps.",
                "Load the runtime once, in one page or worker, as each copy reserves up to 4 GB. On a phone, close "
                "other tabs and restart the browser. If it still fails, use a build that is linked with a lower "
                "-sMAXIMUM_MEMORY, or run the model on a server for such devices.",
            ),
        ),
        seen_as="`std::bad_alloc`, `failed to allocate a buffer of size`; at start-up, `RangeError: Out of memory`",
    ),
    KnownFailure(
        "device-lost",
        "The GPU device was lost: the GPU was reset, or the device destroyed while in use.",
        "Release the session and create it again; with JSEP, reload the page. If one long run causes it, make the "
        "input smaller.",
        signs=(r"[Dd]evice\]? (was|is) lost|VK_ERROR_DEVICE_LOST|DXGI_ERROR_DEVICE_(REMOVED|HUNG)",),
        seen_as="`The Device was lost before mapping was resolved`; on JSEP, a run() that never ends",
    ),
    KnownFailure(
        "shader-compile",
        "The runtime generated a shader that does not compile, which is a bug in the runtime.",
        "Try another release, and report it to ONNX Runtime. `parity check` names the node, and tries ways around it.",
        signs=(r"Error while parsing WGSL|\[Invalid ShaderModule|^Shader \S.* does not compile",),
        seen_as="`Failed to create a WebGPU compute pipeline: [Invalid ShaderModule`; on JSEP, zeros",
    ),
    KnownFailure(
        "kernel-error",
        "A kernel threw.",
        "If the CPU runs the same inputs, the kernel lacks this case or has a bug: `parity check` names the node, and "
        "tries ways around it.",
        signs=(
            r"Non-zero status code returned while running|Kernel \"\[.*failed",
            r"not yet implemented in the WebGPU \w+ kernel|is not yet supported for \w+Pool",
            r"failed to call OrtRun\(\)\..*(/providers/(?!webgpu/webgpu_context)|Shape mismatch attempting to re-use)",
        ),
        last_resort=(
            r"failed to call OrtRun|\[ONNXRuntimeError\]|\bonnxruntime::|Name:'.*' Status Message",
            r"onnxruntime[/\\](core|contrib_ops)[/\\]|Failed to run JSEP kernel",
        ),
        vague=True,
        seen_as='`Non-zero status code returned while running`, `[WebGPU] Kernel "..." failed`',
    ),
    KnownFailure(
        "validation-error",
        "The device refused a WebGPU call, so the outputs cannot be trusted.",
        "Make your own buffers on the runtime's device, with STORAGE, COPY_SRC and COPY_DST usage. Read it after "
        "create(), as await ort.env.webgpu.device: a device that you assign there is ignored. If you make no "
        "buffers, report the first error to ONNX Runtime.",
        signs=(
            r"^GPUValidationError|WebGPU (validation failed|error scope failed|device error\()",
            r"doesn't match expected usage|cannot be used with \[Device|is invalid due to a previous error",
        ),
        vague=True,
        seen_as="`WebGPU validation failed`, `WebGPU error scope failed`; on JSEP, zeros",
    ),
)

_FROM_FACTS = (
    KnownFailure(
        "wrong-values",
        "What the page computed differs from the CPU's result, and rounding does not explain it.",
        "Paste the option that the finding gives, or ship the model that `parity fix` writes.",
        seen_as="An app that shows garbage, with no error",
    ),
    KnownFailure(
        "values-not-judged",
        "What the page computed could not be judged.",
        "Check the model by itself: parity check MODEL",
        severity="info",
    ),
    KnownFailure(
        "provider-not-requested",
        "The build has the WebGPU provider, but the page never asked for it, so it runs on the CPU.",
        'In JavaScript, create the session with {executionProviders: ["webgpu"]}. '
        'In C++, call session_options.AppendExecutionProvider("WebGPU"). To make any fallback to the CPU an error, '
        'set the session entry session.disable_cpu_ep_fallback to "1".',
        severity="warning",
        fix_in_transformers='Pass device: "webgpu" to pipeline() or from_pretrained(), unless you chose "wasm".',
        seen_as="Correct outputs, slowly",
    ),
    KnownFailure(
        "memory-growth",
        "GPU buffer memory keeps rising over repeated runs. The likely cause is tensors that are never disposed of.",
        "Call dispose() on each output that stays in a GPU buffer, destroy() buffers that you made, and release() "
        "sessions that you no longer use.",
        severity="warning",
        fix_in_transformers="Call dispose() on the past_key_values that generate() or the model returns, and on "
        "models that you no longer use.",
        seen_as="A page that slows down, and at last loses its device",
    ),
    KnownFailure(
        "memory-kept",
        "The runtime still holds GPU buffers after its last session was released.",
        'Import "onnxruntime-web/webgpu" 1.31.1 or later, which gives them back. Else keep one session for all runs, '
        "or run the model in a worker and terminate that.",
        severity="warning",
        fix_in_transformers="Upgrade transformers.js, or run the model in a worker and terminate that.",
        seen_as="GPU memory that release() does not give back",
    ),
    KnownFailure(
        "software-adapter",
        "Shaders ran on the CPU, and a GPU may differ.",
        "Run on a GPU too, and ignore these timings.",
        severity="info",
    ),
    KnownFailure(
        "thread-bound-device",
        "This build has threads, and a WebGPU device belongs to the thread that made it.",
        "Create and run each session on one thread. On another, it fails with \"reading 'pushErrorScope'\".",
        severity="info",
    ),
    KnownFailure(
        "unseen-scope",
        "The page runs code in a scope that parity cannot see into.",
        "WebGPU is not offered in an AudioWorklet or any other worklet, so a model there runs on the CPU. To use the "
        "GPU, run it in a Worker and pass the samples through a MessagePort or SharedArrayBuffer.",
        severity="info",
    ),
    KnownFailure(
        "no-inference",
        "No inference was seen.",
        "If the page waits for its user, add --click SELECTOR, or drive it with --headed. If it starts late, add "
        "--wait SECONDS.",
        severity="info",
    ),
    KnownFailure(
        "fault-not-provoked",
        "The failure that --fault asked for did not happen.",
        "Each fault needs a page or target that uses what it breaks.",
        severity="warning",
    ),
    KnownFailure(
        "network",
        "A download of an exported site broke off or stalled again and again, so the visitor's device was not tested.",
        "Ask them to open the link again on a better connection.",
        seen_as="The status `untestable`, in a visitor's file",
    ),
    KnownFailure(
        "no-browser",
        "No browser was found, or it did not start.",
        "Install one: playwright install --with-deps --no-shell chromium",
        seen_as="The status `untestable`",
    ),
    KnownFailure(
        "no-provider",
        "The runtime or provider that a target names is not on this machine, and could not be fetched.",
        "Install it as the finding says.",
        seen_as="The status `untestable`",
    ),
    KnownFailure(
        "timeout",
        "The page or worker did not answer in time.",
        "Raise --timeout if the model is only slow.",
        seen_as="A frozen page, or a call that never ends",
    ),
    KnownFailure("crash", "The page or worker process died.", "Run it again.", seen_as="A tab or process that is gone"),
    KnownFailure(
        "unknown",
        "It failed in a way that parity does not know.",
        "Read the evidence, which is as the runtime or the page gave it.",
        forms=(
            Form(
                NO_BACKEND,
                "The runtime did not start, for a reason that parity does not know.",
                "Read the evidence after `ERR:`. The words before it are the same for every failure to start, and do "
                "not mean that a provider is missing.",
            ),
        ),
    ),
)

SECTIONS = {
    "Serving the files": SERVING,
    "Starting WebGPU": STARTING,
    "Loading a model": _LOADING,
    "Calling the runtime": _CALLING,
    "Running": _RUNNING,
    "Found without an error message": _FROM_FACTS,
}
CATALOGUE = {known.code: known for section in SECTIONS.values() for known in section}
