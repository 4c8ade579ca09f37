"""A watched page's events, sorted into its builds and its sessions. It judges nothing."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from parity.diagnose.builds import providers_of, version_of
from parity.diagnose.fallbacks import Terms
from parity.diagnose.placement import CPU
from parity.diagnose.wasm import WasmError, read_module
from parity.records.jobs import Event, SessionOptions

GPU_PROVIDERS = ("WebGpuExecutionProvider", "JsExecutionProvider")
_PROVIDERS = {"": CPU, "WebGPU": GPU_PROVIDERS[0], "JS": GPU_PROVIDERS[1], "WEBNN": "WebNNExecutionProvider"}
_LEVELS = {0: "disabled", 1: "basic", 2: "extended"}
_PROVIDER_PREFIX = "ep.webgpuexecutionprovider."
_OF_JSEP = ("preferredLayout", "enableGraphCapture")  # It takes its options as session entries.
# What onnxruntime-web sets by itself, and handles that mean nothing outside the page.
_NOT_THE_APPS = ("session.use_ort_model_bytes_directly", "deviceId", "webgpuInstance", "webgpuDevice")


@dataclass(frozen=True)
class Build:
    scope: str
    providers: tuple[str, ...]  # Of ONNX Runtime.
    version: str | None
    llama: bool  # llama.cpp with its WebGPU backend, which is what wllama is.

    @property
    def offers_webgpu(self) -> bool:
        return bool({"webgpu", "jsep"} & set(self.providers))

    @property
    def name(self) -> str:
        if self.llama:
            return "llama.cpp (wllama)"
        return f"ONNX Runtime {self.version or 'of an unknown version'} ({', '.join(self.providers)})"


@dataclass
class CapturedRun:
    """Each tensor is {name, type, shape, blob}."""

    number: int = 0  # Among its session's runs, from 1.
    saved: bool = False  # One of those that --capture keeps.
    sampled: bool = False  # One of those that are judged.
    preallocated: bool = False  # The page gave an output's CPU tensor.
    inputs: list[dict[str, Any]] | None = None
    outputs: list[dict[str, Any]] | None = None


@dataclass
class PageSession:
    scope: str
    provider: str
    options: SessionOptions = field(default_factory=SessionOptions)
    dtype: str | None = None  # Of transformers.js.
    runs: int | None = 0
    dispatches: int = 0
    loaded: bool = False
    too_large: bool = False  # To be sent out of the page for judging.
    log: list[Event] = field(default_factory=list)
    model: Path | None = None
    weights: dict[str, Path] = field(default_factory=dict)
    captured: list[CapturedRun] = field(default_factory=list)


class PageLog:
    def __init__(self, events: Sequence[Event], blobs: Path) -> None:
        self.events, self._blobs = events, blobs
        self.scopes = {event.data["scope"]: event for event in self.of("scope")}
        self.builds = [build for event in self.of("build") if (build := self._build(event))]
        self.library: Terms = "transformers.js" if self.of("transformers") else "onnxruntime-web"
        by_scope: dict[str, list[Event]] = defaultdict(list)
        for event in events:
            by_scope[event.data.get("scope", "")].append(event)
        self.sessions = [session for scope, own in by_scope.items() for session in self._sessions(scope, own)]
        self.dispatches = sum(max(e.data.get("dispatches", 0) for e in own) for own in by_scope.values())

    def of(self, *kinds: str, scope: str | None = None) -> list[Event]:
        return [event for event in self.events if event.kind in kinds and scope in (None, event.data.get("scope"))]

    def scope_name(self, scope: str) -> str:
        told = self.scopes[scope]
        return "page" if told.data["top"] else f"{'worker' if told.data['worker'] else 'frame'} {told.text}"

    def runtime_of(self, session: PageSession) -> tuple[str, str] | None:
        """The variant of onnxruntime-web that made the session, as `-t web:VARIANT` names it, and its release."""
        cpp = "jspi" if self.of("jspi", scope=session.scope) else "webgpu"
        variant = {CPU: "wasm", GPU_PROVIDERS[0]: cpp, GPU_PROVIDERS[1]: "jsep"}.get(session.provider)
        releases = [event.text for event in self.of("release", scope=session.scope) or self.of("release")]
        # A page may load several, so the one that fits the session's wasm file is taken.
        built = tuple(each.version for each in self.builds if each.scope == session.scope and each.version)
        fitting = [release for release in releases if release.startswith(built)] or releases
        return (variant, fitting[-1]) if variant and fitting else None

    def _build(self, event: Event) -> Build | None:
        with contextlib.suppress(WasmError):  # The browser says what is wrong with it.
            module = read_module((self._blobs / event.data["blob"]).read_bytes())
            build = Build(event.data["scope"], providers_of(module), version_of(module), b"ggml_webgpu" in module.data)
            return build if build.providers or build.llama else None
        return None

    def _sessions(self, scope: str, events: Sequence[Event]) -> list[PageSession]:
        if not any(event.kind == "create" for event in events):
            return self._sessions_in_log(scope, events)
        sessions: list[PageSession] = []
        by_handle: dict[int, PageSession] = {}
        runs: dict[int, CapturedRun] = defaultdict(CapturedRun)
        weights: dict[str, Path] = {}
        dtype = None
        for event in events:
            data, last = event.data, sessions[-1] if sessions else None
            if event.kind == "weights":  # They are mounted just before the session is made, or read meanwhile.
                (last.weights if last and not last.loaded else weights)[event.text] = self._blobs / data["blob"]
            elif event.kind == "create":
                provider = _PROVIDERS.get(data["provider"], data["provider"])
                sessions.append(PageSession(scope, provider, _options(data), weights=weights))
                weights = {}
            elif last and event.kind == "placement" and not last.loaded:
                last.log.append(event)
            elif last and event.kind == "create-end":
                last.loaded, by_handle[data["session"]] = True, last
            elif event.kind == "run-end" and (session := by_handle.get(data["session"])):
                session.runs = (session.runs or 0) + data["ok"]
                session.dispatches += data["own"]
                session.dtype, dtype = session.dtype or dtype, None
            elif last and event.kind == "too-large":
                last.too_large = True
            elif event.kind == "transformers":  # Told as a session's first run begins.
                dtype = data.get("dtype")
            elif event.kind == "capturing" and (session := by_handle.get(data["session"])):
                runs[data["run"]] = CapturedRun(data["number"], data["saved"], data["sampled"], data["preallocated"])
                session.captured.append(runs[data["run"]])
            elif event.kind in ("inputs", "outputs"):
                setattr(runs[data["run"]], event.kind, data["tensors"])
            if data.get("model"):
                sessions[-1].model = self._blobs / data["model"]
        return sessions

    def _sessions_in_log(self, scope: str, events: Sequence[Event]) -> list[PageSession]:
        """A build of the user's own shows its sessions only if it logs verbosely."""
        provider = GPU_PROVIDERS[0] if self.of("adapter") else CPU
        sessions: list[PageSession] = []
        for event in (event for event in events if event.kind == "placement"):
            so_far = "\n".join(line.text for line in sessions[-1].log) if sessions else ""
            if not sessions or "All nodes placed" in so_far or ("placed on" in so_far and "placements" in event.text):
                sessions.append(PageSession(scope, provider, runs=None, loaded=True))
            sessions[-1].log.append(event)
        return sessions


def _options(told: Mapping[str, Any]) -> SessionOptions:
    """As `check` takes them, whichever way the page or its build passed each."""
    ep_options, config = dict(told["ep_options"]), {}
    for key, value in told["session_config"].items():
        if key.lower().startswith(_PROVIDER_PREFIX):
            ep_options.setdefault(key[len(_PROVIDER_PREFIX) :], value)
        elif key in _OF_JSEP and told["provider"] == "JS":
            ep_options[key] = {"true": "1", "false": "0"}.get(value, value)
        elif key not in (*_OF_JSEP, *_NOT_THE_APPS):
            config[key] = value
    ep_options = {key: value for key, value in ep_options.items() if key not in _NOT_THE_APPS}
    return SessionOptions(_LEVELS.get(told["level"], "all"), ep_options, config)
