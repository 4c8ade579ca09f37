"""Every finding code, with its meaning and its properties. The manual and the schema are made from this.

diagnose/catalogue.py says how those of a runtime are recognised, and how each is mended.
"""

from enum import Enum, auto
from functools import cache


class Property(Enum):
    """What the rest of parity needs to know about a finding. Ask with `codes_with`."""

    # A failure of the page, the device or the model as a whole, which no search can pin on a node.
    NO_NODE = auto()
    ONE_NODE = auto()  # A failure that a single node may cause, so that there may be a way around it.
    MACHINE_LACKS = auto()  # It says what this machine lacks, and nothing of the model or the runtime.
    NOT_SUPPORTED = auto()  # The build does not offer what the model needs, which says nothing of its kernels.
    VALID_BUT_REFUSED = auto()  # It explains why a model does not load though it may be valid.
    NOT_INHERITED = auto()  # No earlier case can have caused it, so a fresh worker is not tried.
    OUT_OF_ROOM = auto()  # The tensors are too large for the device or the runtime.
    EXPLAINS_VALUES = auto()  # It says why outputs differ where no node is a culprit.
    MODELS_DOING = auto()  # The graph itself turns right arithmetic into a difference. No kernel is at fault.
    # A reason for `untestable` that lasts, unlike a lost browser, so that a baseline can know it.
    LIES_IN_THE_CASE = auto()
    ALWAYS_RECOGNISED = auto()  # Every release could tell it, so it is never what a baseline recorded as `unknown`.
    PLACEMENT = auto()  # It is about where the nodes ran.
    WAY_OUT = auto()  # It tells what the search for a way out found.
    STOCK_ADVICE = auto()  # Its fix is to find the node or to report it, which the steps for a known node replace.
    FIX_TRIES = auto()  # `parity fix` has rewrites for it, though no node is a culprit.
    WORTH_TELLING = auto()  # The short report shows it even as a mere note.


class Code:
    def __init__(self, meaning: str, *properties: Property) -> None:
        self.meaning = meaning
        self.properties = properties


SECTIONS: dict[str, dict[str, Code]] = {
    "The verdict": {
        "needs-context": Code(
            "The fault shows only among other nodes: fusion, a copy or buffer reuse is at fault.",
            Property.EXPLAINS_VALUES,
            Property.STOCK_ADVICE,
        ),
        "order-dependent": Code("The result is wrong only after earlier runs.", Property.FIX_TRIES),
        "overflow": Code(
            "A node made an infinity that the reference does not.",
            Property.EXPLAINS_VALUES,
            Property.MODELS_DOING,
            Property.FIX_TRIES,
        ),
        "nan": Code(
            "A weight, an input or a node brings NaN in, and what a GPU makes of that is unspecified.",
            Property.EXPLAINS_VALUES,
            Property.MODELS_DOING,
            Property.LIES_IN_THE_CASE,
        ),
        "amplified": Code(
            "No node is at fault, but the model turns rounding into a large difference.",
            Property.EXPLAINS_VALUES,
            Property.MODELS_DOING,
        ),
        "unexplained": Code(
            "Outputs differ by more than rounding explains, and no node is shown to be at fault.",
            Property.EXPLAINS_VALUES,
        ),
        "imprecise": Code("A half-precision node is past its limit, and that changes no output."),
        "exposed-run": Code(
            "The run with inner tensors exposed goes wrong, and the model's own outputs do not show it."
        ),
        "cpu-saturates": Code("This processor saturates 8-bit sums, so the reference is off."),
        "invalid-model": Code(
            "The model breaks the rules of ONNX or of an operator, and no runtime loads it.",
            Property.NO_NODE,
            Property.NOT_INHERITED,
        ),
        "incomplete": Code("A step hung, died or had to be stopped, so nothing can pass."),
        "flaky": Code("A worker died, and its replacement passed."),
        "random-operator": Code(
            "Outputs depend on a random node, so replay decides on their values.",
            Property.LIES_IN_THE_CASE,
            Property.WORTH_TELLING,
        ),
        "reference-differs": Code("The CPU contradicts the stored outputs."),
        "reference-unstable": Code("The reference is wrong until its inner tensors are exposed, so that run counts."),
        "nothing-runs": Code("A trivial model fails under the same options too, so no node is named."),
        "no-reference": Code("The reference cannot run the model.", Property.LIES_IN_THE_CASE),
        "is-reference": Code("The target is the reference itself, so it cannot pass."),
        "needs-inputs": Code("Made-up inputs test nothing here.", Property.LIES_IN_THE_CASE),
        "no-replay": Code("The nodes could not be judged one by one.", Property.LIES_IN_THE_CASE),
        "no-placement": Code("The runtime does not tell where the nodes ran.", Property.PLACEMENT),
        "unreadable-case": Code("A case in a folder cannot be read.", Property.ALWAYS_RECOGNISED),
        "way-out": Code("The mildest cure that was run and passed.", Property.WAY_OUT),
        "no-way-out": Code("Nothing that was tried cures it. The message says what was.", Property.WAY_OUT),
        "newer-release": Code("The target is an old release, and the default one was run and passed."),
        "repro": Code("What `--repro` saved."),
        "faithful-export": Code("The export is as near to its original as the limits ask.", Property.WORTH_TELLING),
        "unfaithful-export": Code("The export is too far from its original, on the CPU. No target is to blame."),
        "export-scale": Code(
            "The export meets the cosine asked for, but has lost its original's mean, spread or pattern."
        ),
    },
    "Targets and options": {
        "project-build": Code("`web` stands for the build that the project imports.", Property.WORTH_TELLING),
        "other-adapter": Code(
            "The usual software adapter has no room for the model, or a known fault, so it ran on another.",
            Property.WORTH_TELLING,
        ),
        "not-played": Code("What this target and adapter could not play of a device that `--as` names."),
        "no-lavapipe": Code("Lavapipe cannot be had, so SwiftShader serves and float16 is untested."),
        "other-version": Code("A package here or below uses another release than the one checked."),
        "preallocated-outputs": Code("onnxruntime-web leaves outputs that the caller allocated on the host at zero."),
        "float16-input": Code("From Node 24 on, onnxruntime-node throws at a float16 input."),
        "unknown-option": Code("The target does not know an option."),
        "ignored-option": Code("The target does not heed an option."),
        "stage-placement": Code("Windows ML tells where a whole stage ran, not each node."),
    },
    "Pipelines and generation": {
        "masked-prompt": Code("onnxruntime-genai took a token of the prompt for padding."),
        "bad-step": Code("The step at which a run on the target's own outputs went wrong."),
        "raised": Code("The function raised on this target's outputs."),
        "not-repeatable": Code("The function differs from run to run on the same outputs."),
        "pyodide-differs": Code("The function behaves otherwise under Pyodide."),
        "tokeniser-differs": Code("The two sides tokenise the prompt differently."),
        "loose-limits": Code("The limits for quantised weights are loose."),
    },
    "doctor, analyze and compile": {
        "adapters-differ": Code("The browser and the native provider have different adapters."),
        "features-differ": Code("The browser and the native provider have different features."),
        "windows-version": Code("This Windows is too old for Windows ML's providers."),
        "int8-model": Code("An int8 model is rarely faster on WebGPU than its float export."),
        "nothing-compiled": Code("The provider compiles nothing of the model."),
        "compiled-unusable": Code("The provider cannot run what it compiled."),
    },
    "Runtimes, browsers and pages": {
        "service-worker-import": Code("A service worker cannot load the runtime's parts."),
        "csp": Code("A Content Security Policy blocks the runtime."),
        "cross-origin-worker": Code("The runtime's threads cannot start from another origin."),
        "html-as-wasm": Code("The server sent a page in place of a file."),
        "mime-type": Code("A file of the runtime has the wrong Content-Type."),
        "asset-missing": Code("A file could not be downloaded."),
        "network": Code("The visitor's connection failed, so an exported site could not test their device."),
        "wasm-variant": Code("The script and the wasm file are of different builds."),
        "wasm-version": Code("The script and the wasm file are of different releases."),
        "not-isolated": Code("Threads need a cross-origin isolated page."),
        "runtime-too-old": Code("The browser has changed in a way that this release does not know."),
        "threads-never-start": Code("The runtime waits for threads that never answer."),
        "device-released": Code("The device went with the last session."),
        "no-webgpu": Code("The browser has no WebGPU.", Property.MACHINE_LACKS),
        "shader-compiler": Code("Direct3D 12 lacks its shader compiler.", Property.MACHINE_LACKS),
        "no-adapter": Code("There is no usable GPU.", Property.MACHINE_LACKS),
        "jspi-missing": Code("The browser lacks JSPI.", Property.MACHINE_LACKS),
        "asyncify-missing": Code("The wasm module has neither Asyncify nor JSPI.", Property.NO_NODE),
        "error-scope-device": Code("The device belongs to another thread.", Property.NO_NODE),
        "backend-unavailable": Code("The browser or the bundle lacks a provider."),
        "provider-dropped": Code("The runtime dropped WebGPU, and ran on the CPU."),
        "model-version": Code(
            "The model is newer than the runtime.",
            Property.NO_NODE,
            Property.NOT_SUPPORTED,
            Property.VALID_BUT_REFUSED,
            Property.NOT_INHERITED,
        ),
        "external-data": Code(
            "The runtime was not given the model's weights.",
            Property.NO_NODE,
            Property.VALID_BUT_REFUSED,
            Property.NOT_INHERITED,
        ),
        "unsupported-type": Code(
            "A type has no kernel, or cannot be fed.",
            Property.NOT_SUPPORTED,
            Property.VALID_BUT_REFUSED,
            Property.NOT_INHERITED,
            Property.LIES_IN_THE_CASE,
        ),
        "graph-capture": Code("Graph capture needs everything on the GPU.", Property.NO_NODE),
        "cpu-fallback": Code("Nodes ran on the CPU.", Property.PLACEMENT),
        "load-error": Code("The runtime refused to load the model.", Property.STOCK_ADVICE),
        "input-transferred": Code("An input was used after it had moved to a worker."),
        "tensor-location": Code("A tensor's data was not where the page used it."),
        "bad-call": Code("The runtime refused a call's arguments."),
        "concurrent-run": Code("Two calls into the runtime overlapped."),
        "shader-f16": Code("The adapter has no float16.", Property.MACHINE_LACKS, Property.LIES_IN_THE_CASE),
        "storage-buffers": Code("A node binds more buffers than a shader may.", Property.ONE_NODE),
        "buffer-limit": Code("A tensor is too large for the device.", Property.OUT_OF_ROOM),
        "wasm-memory": Code("The runtime ran out of memory.", Property.OUT_OF_ROOM),
        "device-lost": Code("The device was lost.", Property.NO_NODE),
        "shader-compile": Code("A shader does not compile.", Property.ONE_NODE, Property.STOCK_ADVICE),
        "kernel-error": Code("A kernel threw.", Property.ONE_NODE, Property.STOCK_ADVICE),
        "validation-error": Code("The device refused a call.", Property.STOCK_ADVICE),
        "wrong-values": Code("The page computed wrong values."),
        "values-not-judged": Code("The page's values could not be judged.", Property.WORTH_TELLING),
        "provider-not-requested": Code("The page never asked for WebGPU."),
        "memory-growth": Code("GPU memory keeps rising."),
        "memory-kept": Code("GPU memory is still held after the last release."),
        "software-adapter": Code("Shaders ran on the CPU."),
        "thread-bound-device": Code("A build with threads ties its device to one."),
        "unseen-scope": Code("The page runs code where it cannot be watched.", Property.WORTH_TELLING),
        "no-inference": Code("No inference was seen.", Property.WORTH_TELLING),
        "fault-not-provoked": Code("The failure that `--fault` asked for did not happen."),
        "no-browser": Code("No browser was found, or it did not start.", Property.MACHINE_LACKS),
        "no-provider": Code("A target's runtime is not on this machine.", Property.MACHINE_LACKS),
        "timeout": Code(
            "A worker did not answer in time.", Property.NO_NODE, Property.NOT_INHERITED, Property.ALWAYS_RECOGNISED
        ),
        "crash": Code("A worker died.", Property.ALWAYS_RECOGNISED),
        "unknown": Code("It failed in a way that parity does not know.", Property.STOCK_ADVICE),
    },
}
CODES = {name: code for section in SECTIONS.values() for name, code in section.items()}


@cache
def codes_with(*properties: Property) -> frozenset[str]:
    """The codes that have any of these properties."""
    return frozenset(name for name, code in CODES.items() if not set(properties).isdisjoint(code.properties))
