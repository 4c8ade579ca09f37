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
_JSEP_OPTIONS = ("preferredLayout", "enableGraphCapture")  # JSEP takes its provider options as session entries.
# What onnxruntime-web sets by itself, and handles that mean nothing outside the page.
_INTERNAL_OPTIONS = ("session.use_ort_model_bytes_directly", "deviceId", "webgpuInstance", "webgpuDevice")


@dataclass(frozen=True)
class Build:
    """A wasm module that the page loaded, and that holds ONNX Runtime or llama.cpp."""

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
    """One run whose tensors the page sent out. Each tensor is {name, type, shape, blob}."""

    number: int = 0  # Among its session's runs, from 1.
    saved: bool = False  # One of those that --capture keeps.
    sampled: bool = False  # One of those that are judged.
    preallocated: bool = False  # The page gave an output's CPU tensor.
    inputs: list[dict[str, Any]] | None = None
    outputs: list[dict[str, Any]] | None = None


@dataclass
class PageSession:
    """An inference session that the page created."""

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
    """The events of one visit. A scope is the page, a frame or a worker. `blobs` holds the files that events name."""

    def __init__(self, events: Sequence[Event], blobs: Path) -> None:
        self.events = events
        self._blobs = blobs
        self.scopes = {event.data["scope"]: event for event in self.of("scope")}
        self.builds = list(filter(None, map(self._build, self.of("build"))))
        self.library: Terms = "transformers.js" if self.of("transformers") else "onnxruntime-web"
        by_scope: dict[str, list[Event]] = defaultdict(list)
        for event in events:
            by_scope[event.data.get("scope", "")].append(event)
        self.sessions = [session for scope, own in by_scope.items() for session in self._sessions(scope, own)]
        self.dispatches = sum(max(e.data.get("dispatches", 0) for e in own) for own in by_scope.values())

    def of(self, *kinds: str, scope: str | None = None) -> list[Event]:
        """The events of these kinds, in one scope or in all."""
        return [event for event in self.events if event.kind in kinds and scope in (None, event.data.get("scope"))]

    def scope_name(self, scope: str) -> str:
        event = self.scopes[scope]
        if event.data["top"]:
            return "page"
        kind = "worker" if event.data["worker"] else "frame"
        return f"{kind} {event.text}"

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
        reader = _SessionReader(scope, self._blobs)
        for event in events:
            reader.read(event)
        return reader.sessions

    def _sessions_in_log(self, scope: str, events: Sequence[Event]) -> list[PageSession]:
        """The sessions of a build of the user's own, which show only in its verbose log."""
        provider = GPU_PROVIDERS[0] if self.of("adapter") else CPU
        sessions: list[PageSession] = []
        for event in events:
            if event.kind != "placement":
                continue
            if not sessions or _begins_next_placement(event, sessions[-1].log):
                sessions.append(PageSession(scope, provider, runs=None, loaded=True))
            sessions[-1].log.append(event)
        return sessions


def _begins_next_placement(event: Event, log: Sequence[Event]) -> bool:
    so_far = "\n".join(line.text for line in log)
    return "All nodes placed" in so_far or ("placed on" in so_far and "placements" in event.text)


class _SessionReader:
    """Builds the sessions of one scope from the events of onnxruntime-web, taken in order."""

    def __init__(self, scope: str, blobs: Path) -> None:
        self.sessions: list[PageSession] = []
        self._scope = scope
        self._blobs = blobs
        self._by_handle: dict[int, PageSession] = {}
        self._runs: dict[int, CapturedRun] = defaultdict(CapturedRun)
        self._next_weights: dict[str, Path] = {}  # Mounted for a session that is yet to be created.
        self._next_dtype: str | None = None  # transformers.js reports it as a session's first run begins.

    def read(self, event: Event) -> None:
        data = event.data
        match event.kind:
            case "weights":
                self._add_weights(event.text, self._blobs / data["blob"])
            case "create":
                self._create(data)
            case "placement" | "create-end" | "too-large" if self.sessions:
                self._update(self.sessions[-1], event)
            case "transformers":
                self._next_dtype = data.get("dtype")
            case "capturing":
                self._begin_capture(data)
            case "inputs":
                self._runs[data["run"]].inputs = data["tensors"]
            case "outputs":
                self._runs[data["run"]].outputs = data["tensors"]
            case "run-end":
                self._end_run(data)
        if data.get("model"):
            self.sessions[-1].model = self._blobs / data["model"]

    def _add_weights(self, name: str, path: Path) -> None:
        still_loading = self.sessions and not self.sessions[-1].loaded
        if still_loading:
            self.sessions[-1].weights[name] = path
        else:
            self._next_weights[name] = path

    def _create(self, data: Mapping[str, Any]) -> None:
        provider = _PROVIDERS.get(data["provider"], data["provider"])
        self.sessions.append(PageSession(self._scope, provider, _options(data), weights=self._next_weights))
        self._next_weights = {}

    def _update(self, session: PageSession, event: Event) -> None:
        if event.kind == "placement" and not session.loaded:
            session.log.append(event)
        elif event.kind == "create-end":
            session.loaded = True
            self._by_handle[event.data["session"]] = session
        elif event.kind == "too-large":
            session.too_large = True

    def _begin_capture(self, data: Mapping[str, Any]) -> None:
        session = self._by_handle.get(data["session"])
        if session is None:
            return
        run = CapturedRun(data["number"], data["saved"], data["sampled"], data["preallocated"])
        self._runs[data["run"]] = run
        session.captured.append(run)

    def _end_run(self, data: Mapping[str, Any]) -> None:
        session = self._by_handle.get(data["session"])
        if session is None:
            return
        if data["ok"]:
            session.runs = (session.runs or 0) + 1
        session.dispatches += data["own"]
        session.dtype = session.dtype or self._next_dtype
        self._next_dtype = None


def _options(created: Mapping[str, Any]) -> SessionOptions:
    """The options of a `create` event in the form that `check` takes, whichever way the page passed each."""
    ep_options = dict(created["ep_options"])
    config = {}
    for key, value in created["session_config"].items():
        if key.lower().startswith(_PROVIDER_PREFIX):
            ep_options.setdefault(key[len(_PROVIDER_PREFIX) :], value)
        elif key in _JSEP_OPTIONS and created["provider"] == "JS":
            ep_options[key] = {"true": "1", "false": "0"}.get(value, value)
        elif key not in (*_JSEP_OPTIONS, *_INTERNAL_OPTIONS):
            config[key] = value
    ep_options = {key: value for key, value in ep_options.items() if key not in _INTERNAL_OPTIONS}
    return SessionOptions(_LEVELS.get(created["level"], "all"), ep_options, config)
