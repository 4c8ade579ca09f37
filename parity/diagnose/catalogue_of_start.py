"""The first part of the catalogue: what fails before a model is loaded."""

from __future__ import annotations

from parity.diagnose.known_failure import Form, KnownFailure

_NEEDED = r"\S*\.(wasm|m?js|onnx|ort|onnx_data\w*|data|gguf)\b\S*"  # The URL of a file that inference needs.
_TWO_RELEASES = r"^The JavaScript is of release \S+, and the wasm file of"

# The runtime wraps every error of its start-up in these words, and then gives each provider's as "[webgpu] ...".
NO_BACKEND = r"no available backend found\..*"
_LACKING = r"backend not found|(WebNN|SIMD) is not supported in"
_NO_OTHER_ERROR = rf"no available backend found\.(?!.*(ERR:|,) \[\w+\] (?![^\[]*({_LACKING}|previous call to)))"
_WASM_ALLOWED = r"(?s)\A(?!.*(WebAssembly|wasm-eval)).*"  # The policy blocked something, but not wasm itself.

SERVING = (
    KnownFailure(
        "service-worker-import",
        "The runtime loads part of itself with import() or a Worker, and a service worker may use neither.",
        "Import a build that holds its loader, such as ort.webgpu.bundle.min.mjs. Leave env.wasm.wasmPaths unset, or "
        "name only the wasm file in it, as {wasm: URL}. Keep env.wasm.numThreads at 1.",
        signs=(
            r"import\(\) is disallowed on ServiceWorkerGlobalScope",
            rf"{NO_BACKEND}(Worker is not defined|URL\.createObjectURL is not a function)",
        ),
        seen_as="`import() is disallowed on ServiceWorkerGlobalScope`, in a browser extension too",
    ),
    KnownFailure(
        "csp",
        "The page's Content Security Policy blocks the runtime.",
        "Add 'wasm-unsafe-eval' to script-src, and allow the runtime's files and workers in script-src, connect-src "
        "and worker-src.",
        signs=(r"WebAssembly.{0,400}(is not an allowed source of script|Content Security [Pp]olicy)",),
        hints=(rf"^Content Security Policy: (worker-src|child-src|\S+ blocked (wasm-eval|blob|{_NEEDED}))",),
        explains=("asset-missing",),
        forms=(
            Form(
                rf"{_WASM_ALLOWED} blocked https?://\S*\.(wasm|m?js)\b",
                "The page's Content Security Policy blocks the runtime's files at their present address.",
                "Ship the runtime's .mjs and .wasm files with the app, and point env.wasm.wasmPaths at them (in "
                "transformers.js, env.backends.onnx.wasm.wasmPaths). A browser extension must: it may not allow remote "
                "code. A site can also add that origin to script-src, worker-src and connect-src.",
            ),
            Form(
                rf"{_WASM_ALLOWED} blocked blob",
                "The page's Content Security Policy blocks a script that the runtime made as a blob: URL.",
                "Ship the runtime's .mjs and .wasm files on the page's own origin, point env.wasm.wasmPaths at them, "
                "and turn env.wasm.proxy off. A browser extension must: it may not allow blob:. A site can also add "
                "blob: to script-src and worker-src.",
            ),
            Form(
                rf"{_WASM_ALLOWED}connect-src blocked",
                "The page's Content Security Policy blocks the download of the model.",
                "Add the model's origin to connect-src, or ship the model with the app.",
            ),
        ),
        seen_as="`'unsafe-eval' is not an allowed source of script`; for a blocked worker, `[webgpu] [object Event]`",
    ),
    KnownFailure(
        "cross-origin-worker",
        "The runtime starts its threads from a script on another origin, which browsers forbid.",
        "Set env.wasm.numThreads = 1, with env.wasm.proxy off. To keep threads, serve the runtime's .mjs file from the "
        "page's own origin, and point env.wasm.wasmPaths at it.",
        signs=(
            rf"{NO_BACKEND}cannot be accessed from origin",
            r"Script at '\S*/ort[\w.-]*\.m?js\S*' cannot be accessed from origin",
        ),
        fix_in_transformers="Set env.backends.onnx.wasm.numThreads = 1. To keep threads, serve the runtime's .mjs file "
        "from the page's own origin, and point env.backends.onnx.wasm.wasmPaths at it.",
        seen_as="`Failed to construct 'Worker': Script at ... cannot be accessed from origin`",
    ),
    KnownFailure(
        "html-as-wasm",
        "The server answered with an HTML page in place of a file: a catch-all route hides that the file is missing.",
        "Deploy the file at that URL, or correct the URL (env.wasm.wasmPaths for the runtime's files).",
        signs=(r"expected magic word 00 61 73 6d, found (3c|0a 3c|ef bb bf 3c)", r"^The model is an HTML page"),
        hints=(rf"^GET {_NEEDED} was answered with text/html",),
        explains=("mime-type", "asset-missing", "external-data"),
        seen_as="`expected magic word 00 61 73 6d, found 3c 21`; for a model, `protobuf parsing failed`",
    ),
    KnownFailure(
        "mime-type",
        "The server gives one of the runtime's files the wrong Content-Type.",
        "Serve .wasm as application/wasm, and .js and .mjs as text/javascript.",
        signs=(r"Expected a JavaScript(-or-Wasm)? module script",),
        warnings=(r"Incorrect response MIME type",),
        explains=("asset-missing",),
        seen_as="`Expected a JavaScript-or-Wasm module script`; as a warning, `Incorrect response MIME type`",
    ),
    KnownFailure(
        "asset-missing",
        "A file that the page needs could not be downloaded.",
        "Deploy the file, or correct its URL (env.wasm.wasmPaths for the runtime's .mjs and .wasm).",
        signs=(
            r"Failed to fetch dynamically imported module|error loading dynamically imported module",
            r"both async and sync fetching of the wasm failed",
            r"failed to load external data file: ",
            r"Could not locate file: |and file was not found locally at",
        ),
        hints=(rf"^GET {_NEEDED} failed",),
        explains=("mime-type",),
        seen_as="`Failed to fetch dynamically imported module`, `both async and sync fetching of the wasm failed`, "
        "`failed to load external data file:`",
    ),
    KnownFailure(
        "wasm-variant",
        "The JavaScript and the wasm file come from different builds of the runtime.",
        "Serve the pair that the import asks for, from its own dist/: ort-wasm-simd-threaded.asyncify.* for "
        "onnxruntime-web/webgpu, .jspi.* for /jspi, and .jsep.* for the default import.",
        signs=(
            r"not built with JSEP support|webgpuInit is not a function",
            r"function import requires a callable|Import #\d+ .{0,80}module is not an object or function",
        ),
        hints=(r"is not a function.*\(while the wasm module started\)",),
        seen_as="`not built with JSEP support`, `webgpuInit is not a function`, `function import requires a callable`",
    ),
    KnownFailure(
        "wasm-version",
        "The JavaScript and the wasm files come from different releases of the runtime.",
        "Take all of them from one release: copy them again after each upgrade, and check a CDN URL's version.",
        signs=(r"_Ort\w+ is not a function",),
        hints=(r"(null function|function signature mismatch).*\(while the wasm module started\)", _TWO_RELEASES),
        warnings=(_TWO_RELEASES,),
        explains=("wasm-variant",),
        seen_as="`_OrtGetEpDevices is not a function`, `null function`, or nothing",
    ),
    KnownFailure(
        "not-isolated",
        "The page asks for threads but is not cross-origin isolated, so it has only one.",
        "Send Cross-Origin-Opener-Policy: same-origin and Cross-Origin-Embedder-Policy: require-corp.",
        signs=(r"SharedArrayBuffer transfer requires self\.crossOriginIsolated|SharedArrayBuffer is not defined",),
        warnings=(r"will not work unless you enable crossOriginIsolated mode",),
        severity="warning",
        seen_as="`will not work unless you enable crossOriginIsolated mode`",
    ),
)

STARTING = (
    KnownFailure(
        "runtime-too-old",
        "This release of the runtime uses a part of WebGPU that the browser has since removed.",
        "Upgrade onnxruntime-web, or the library that brings it, and serve the new release's wasm files.",
        signs=(
            r"requestAdapterInfo is not a function",
            r"'requestDevice'.*(limit \S+ (with a non-undefined value )?is not recognized|not a valid enum value)",
        ),
        forms=(
            Form(
                "Float16Array",
                "The browser has gained Float16Array, and a release before 1.21 then takes nothing else for float16.",
                "Upgrade onnxruntime-web to 1.21 or later, or the library that brings it. Or pass a Float16Array where "
                "the browser has one: new Float16Array(bits.buffer, bits.byteOffset, bits.length).",
            ),
        ),
        seen_as="`requestAdapterInfo is not a function`, `The limit ... is not recognized`, `A float16 tensor's data "
        "must be type of function Float16Array`",
    ),
    KnownFailure(
        "threads-never-start",
        "The runtime waits for its threads, which never answer, so create() never ends. The likely cause is that it "
        "starts them from a bundle whose own self.onmessage replaces theirs.",
        "Set env.wasm.numThreads = 1. To keep threads, listen with addEventListener in your worker, or keep the "
        "runtime's .mjs file out of the bundle and point env.wasm.wasmPaths at it.",
        signs=(r"^A thread of the runtime was told to start, and has not answered",),
        fix_in_transformers="Set env.backends.onnx.wasm.numThreads = 1. To keep threads, listen with addEventListener "
        "in your worker, and not with self.onmessage.",
        seen_as="A create() that never ends, with no error",
    ),
    KnownFailure(
        "device-released",
        "The GPU device went with the last session that was released, and this build cannot make another.",
        "Create the next session before you release the last one, or keep a small one alive. Or upgrade "
        "onnxruntime-web: 1.31 makes a new device.",
        fix_in_transformers="Load the next model before you dispose() of the last, or upgrade transformers.js.",
        seen_as="A bare number or `Failed to get a WebGPU adapter` from the first create() after a release()",
    ),
    KnownFailure(
        "no-webgpu",
        "This browser does not offer WebGPU to the page.",
        "Update the browser, and serve the page over HTTPS or from localhost.",
        signs=(r"WebGPU is not supported in current environment",),
        explains=("no-adapter",),
        seen_as="`WebGPU is not supported in current environment`",
    ),
    KnownFailure(
        "shader-compiler",
        "Direct3D 12 has no shader compiler: the provider could not load dxil.dll or dxcompiler.dll.",
        "Put both beside the provider's library, in a folder whose path the system's code page can spell.",
        signs=(r"DynamicLib\.Open: \S*(dxil|dxcompiler|d3dcompiler_47)\.dll",),
        explains=("no-adapter",),
        seen_as="`DynamicLib.Open: dxil.dll Windows Error: 87`",
    ),
    KnownFailure(
        "no-adapter",
        "WebGPU found no usable GPU.",
        "Install the GPU's driver, or allow a software adapter.",
        signs=(r"Failed to get (a Web)?GPU adapter|No supported adapters|Must provide one or more OrtEpDevice",),
        seen_as="`Failed to get GPU adapter`, `No supported adapters`",
    ),
    KnownFailure(
        "jspi-missing",
        "This build needs JavaScript Promise Integration (JSPI), which the browser lacks.",
        'Use the Asyncify build: import "onnxruntime-web/webgpu", or link with -sASYNCIFY.',
        signs=(r"WebAssembly JSPI is not supported|WebAssembly\.Suspending is not a constructor|JSPI not supported",),
        seen_as="`WebAssembly JSPI is not supported`",
    ),
    KnownFailure(
        "asyncify-missing",
        "The wasm module cannot wait for the browser's WebGPU calls: it was linked with neither Asyncify nor JSPI.",
        "Link it with -sASYNCIFY (and a larger -sASYNCIFY_STACK_SIZE, such as 65536) or -sJSPI, and await the "
        "exported functions that create or run a session.",
        signs=(
            r"Failed to create wgpu::Instance|TimedWaitAny requested, but requires Asyncify",
            r"has the WebGPU provider, and neither Asyncify nor JSPI",
        ),
        hints=(r"^emscripten_has_asyncify\(\) returned 0",),
        seen_as="`Failed to create wgpu::Instance`; in some builds a bare number, or `RuntimeError: unreachable`",
    ),
    KnownFailure(
        "error-scope-device",
        "The WebGPU device is not in this thread's table of objects. The likely cause is that the session was created "
        "on one thread and run on another: a device belongs to the thread that made it.",
        "Create and run the session on one thread, and pass data to it from the others. An audio thread cannot be "
        "that thread, as an AudioWorklet has no WebGPU.",
        signs=(r"(undefined|null) \(reading '(push|pop)ErrorScope'\)|access property \"(push|pop)ErrorScope\"",),
        seen_as="`Cannot read properties of undefined (reading 'pushErrorScope')`",
    ),
    KnownFailure(
        "backend-unavailable",
        "A provider that the page asked for is missing from this browser, or from the bundle that it imports.",
        'Name one that both have: executionProviders: ["webgpu"] with import "onnxruntime-web/webgpu", or ["wasm"]. '
        'WebNN needs a browser that has navigator.ml, and WebGL the import "onnxruntime-web/all".',
        signs=(
            rf"{_NO_OTHER_ERROR}.*({_LACKING})",
            r"not supported execution provider: |Unsupported device: \S+ Should be one of",
        ),
        warnings=(r'removing requested execution provider "(?!webgpu)',),
        fix_in_transformers='Use device: "webgpu" where navigator.gpu gives an adapter, and device: "wasm" elsewhere. '
        'Name the dtype too, since on wasm it is "q8" by default.',
        seen_as="`no available backend found`, with `backend not found` or `WebNN is not supported`",
    ),
    KnownFailure(
        "provider-dropped",
        "WebGPU was asked for, but the runtime dropped it and ran everything on the CPU.",
        'Import a build that has it, such as "onnxruntime-web/webgpu", and name only executionProviders: ["webgpu"], '
        "so that this is an error. Natively, register the plugin and set enable_fallback=False.",
        signs=(
            r'removing requested execution provider "webgpu"',
            r"is not in available provider names|Falling back to \['CPUExecutionProvider'\] and retrying",
        ),
        consequence=True,
        seen_as='`removing requested execution provider "webgpu"`, with correct outputs',
    ),
)
