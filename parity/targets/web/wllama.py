"""`web` and `web:wasm` for a .gguf: wllama, which is llama.cpp in the browser."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from parity.diagnose.layers import layer_placement
from parity.records.errors import UnavailableError, UsageError, unknown_name
from parity.records.jobs import Job, Loaded, ModelFiles, Run, SessionOptions
from parity.records.limits import GIB, size_text
from parity.records.options import Machine
from parity.records.results import Adapter
from parity.records.serial import from_plain
from parity.targets import npm
from parity.targets.base import CPU_PROVIDER, Worker
from parity.targets.llama import Llama, LlamaTarget, unavailable
from parity.targets.packages import DEFAULT, FETCHED, OWN_BUILD, node_module
from parity.targets.shared import Shared
from parity.targets.spec import Spec
from parity.targets.web.chromium import adapter_choice
from parity.targets.web.page import PageWorker, browser_for, close_browsers
from parity.targets.web.server import Server

if TYPE_CHECKING:
    from parity.model.gguf_file import GgufModel

PACKAGE = "@wllama/wllama"
PINNED_VERSION = "3.13.0"
MAX_FILE_BYTES = 2 * GIB  # wllama's documented limit.
MAX_WASM_BYTES = 4 * GIB  # All the memory that its module may have.
_BUNDLE = "index.js"
_WASM = "wasm/wllama.wasm"
_NEEDED_FILES = r"package\.json|esm/index\.js|esm/wasm/wllama\.wasm"
_PROVIDERS = {"webgpu": "WebGPU", "wasm": CPU_PROVIDER}


class WllamaTarget(LlamaTarget):
    language = "javascript"

    def __init__(self, spec: Spec, machine: Machine, shared: Shared) -> None:
        super().__init__(spec, machine, shared)
        variant = spec.variant or "webgpu"
        if variant not in _PROVIDERS:
            raise unknown_name("web variant for a .gguf", variant, _PROVIDERS)
        self.provider = _PROVIDERS[variant]
        if variant != "wasm":
            self.adapters = adapter_choice(machine)
        self.id = f"web:{variant}@{spec.source or PINNED_VERSION}"
        self.runtime = f'import "{PACKAGE}"'
        try:
            self._folder, origin = _package(spec.source)
        except UnavailableError as error:
            self._unavailable = error
            return
        self.versions[PACKAGE] = version = _version(self._folder)
        self.runtime += f" {version} ({origin})"
        if origin != OWN_BUILD:
            self.id = f"web:{variant}@{version}"

    def start_worker(self) -> Worker:
        opener = browser_for(self.machine, self.shared, self, self.adapter_setup, lambda: self.timeout)
        server = Server.of(self.shared)
        folder = server.add_folder(self._folder / "esm")
        runtime = {"bundle": f"{folder}/{_BUNDLE}", "wasm": f"{folder}/{_WASM}"}
        return PageWorker(server, opener, self.id, "wllama.js", runtime, quiet=not self.machine.headed)

    def renew(self) -> None:
        super().renew()
        close_browsers(self.machine, self.shared, self)

    def survives(self, job: str, failure: Run) -> bool:
        return False

    def refusal(self, model: GgufModel) -> Loaded | None:
        largest = max(model.sizes)
        total = sum(model.sizes)
        if not self.on_gpu and total > MAX_WASM_BYTES:
            message = f"The model is too big for the browser: {size_text(total)}, where wasm has 4 GiB in all."
            return unavailable("wasm-memory", message, "Quantise it further, or check it natively: -t native")
        if largest > MAX_FILE_BYTES:
            message = f"The model is too big for the browser: a file of {size_text(largest)}, where wllama takes 2 GiB."
            fix = "Split it with llama-gguf-split --split-max-size 512M, or check it natively: -t native"
            return unavailable("wasm-memory", message, fix)
        return super().refusal(model)

    def session_for(self, model: GgufModel, context: int) -> tuple[ModelFiles, SessionOptions]:
        from parity.model.gguf_headers import numbered_header

        parts = {str(number): file for number, file in enumerate(model.files)}
        options = SessionOptions(on_cpu=not self.on_gpu, extra={"context": context, "data_offset": model.data_offset})
        return ModelFiles(str(model.path), numbered_header(model), parts), options

    def tokenise(self, llama: Llama, text: str) -> Run:
        from parity.model.gguf_headers import tokeniser_only

        context = 2 * llama.context  # With room for a tokeniser that makes more of the text than it should.
        files = ModelFiles(f"tokeniser of {llama.model.path}", tokeniser_only(llama.model, context))
        job = {"action": "tokenise", "text": text, "plain_token": llama.model.plain_token}
        return self.run_once(Job(files, {}, SessionOptions(on_cpu=True, extra={"context": context}), job))

    def read_adapter(self, loaded: Loaded) -> Adapter | None:
        told = loaded.extra.get("adapter")
        return told and from_plain(Adapter, told)

    def why_no_gpu(self, loaded: Loaded) -> Loaded | None:
        if layer_placement(loaded.events, 0, self.provider).on_provider:
            return None
        if (found := _what_the_browser_lacks(loaded)) is None:
            return None
        code, lack = found
        message = f"{lack}, so wllama dropped to wasm, as it does in an app: with no error."
        return unavailable(code, message, "Run where WebGPU has shader-f16, or check the CPU path: -t web:wasm", loaded)


def _what_the_browser_lacks(loaded: Loaded) -> tuple[str, str] | None:
    """A finding's code, and a clause."""
    if not loaded.extra["webgpu"]:
        return "no-webgpu", "This browser does not offer WebGPU"
    if loaded.adapter is None:
        return "no-adapter", "WebGPU found no usable GPU"
    if "shader-f16" not in loaded.adapter.features:
        return "shader-f16", f"{loaded.adapter.description} lacks the feature shader-f16"
    if not loaded.extra["jspi"]:
        return "jspi-missing", "This browser lacks JSPI"
    return None


def _package(source: str | None) -> tuple[Path, str]:
    if source is None and (installed := node_module(Path.cwd(), PACKAGE)):
        return installed, "node_modules"
    if source and not npm.EXACT_VERSION.fullmatch(source) and Path(source).expanduser().is_dir():
        return Path(source).expanduser().absolute(), OWN_BUILD
    return npm.package(PACKAGE, source or PINNED_VERSION, _NEEDED_FILES), FETCHED if source else DEFAULT


def _version(folder: Path) -> str:
    needed = ("package.json", f"esm/{_BUNDLE}", f"esm/{_WASM}")
    if missing := [name for name in needed if not (folder / name).is_file()]:
        raise UsageError(f"{folder} is no wllama of version 3: it lacks {missing[0]}. Try -t web@{PINNED_VERSION}")
    try:
        return str(json.loads((folder / "package.json").read_bytes())["version"])
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder / 'package.json'} gives no version.") from error
