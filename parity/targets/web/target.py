from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from parity.diagnose.builds import inspect_file, release_mismatch
from parity.diagnose.playing import not_played_in_browser
from parity.records import file_list
from parity.records.errors import UnavailableError, UsageError, unknown_name
from parity.records.jobs import Event, Job, Loaded, ModelFiles, Run, SessionOptions
from parity.records.limits import MAX_BROWSER_MODEL_BYTES, size_text
from parity.records.options import Machine
from parity.records.profiles import Profile
from parity.records.results import Adapter, Finding
from parity.targets import ep_options
from parity.targets.base import Target, Worker
from parity.targets.npm import version_order
from parity.targets.packages import OWN_BUILD
from parity.targets.shared import Shared
from parity.targets.software import kind_of, may_have_gpu
from parity.targets.spec import Spec
from parity.targets.web.chromium import adapter_choice
from parity.targets.web.faults import FAULTS, require_fault
from parity.targets.web.page import Opener, PageWorker, browser_for, close_browsers
from parity.targets.web.runtime import PACKAGE, PINNED_VERSION, RUNTIME, VARIANTS, WebRuntime, resolve
from parity.targets.web.server import Server

# Most builds catch a C++ exception only at their API, and unwind nothing: a run's lock then stays held, and the next
# run freezes the page. A kernel's error is worded so only where it came back as a status, with every lock given up.
# JSEP catches what its JavaScript kernels throw, and returns such a status too.
_ORDERLY = {
    "load": r"Can't create a session",
    "run": r'ERROR_MESSAGE: Non-zero status code returned while running|\[WebGPU\] Kernel ".*" failed\.',
}
_NO_MEMORY = re.compile(r"bad_alloc|failed to allocate|out of memory", re.IGNORECASE)
_BINDS_IN_PARTS_FROM = "1.24.0-0"


class _Players(set[Target]):
    """The targets that have pages in one browser. Those that play devices share theirs."""

    def close(self) -> None:
        self.clear()


class WebTarget(Target):
    language = "javascript"
    keeps_memory = True  # Wasm's memory never shrinks, nor does that through which a page uploads to the GPU.
    unfed_types = (*Target.unfed_types, "bfloat16", "float8", "float4", "int2", "uint2")

    def __init__(self, spec: Spec, machine: Machine, shared: Shared, opener: Opener | None = None) -> None:
        super().__init__(spec, machine, shared)
        if spec.variant and spec.variant not in VARIANTS:
            raise unknown_name("web variant", spec.variant, VARIANTS)
        require_fault(machine.fault)
        self.build: WebRuntime | None = None
        try:
            self.build = resolve(spec.variant, spec.source)
        except UnavailableError as error:
            self._unavailable = error
        self.variant = self.build.variant if self.build else spec.variant or "webgpu"
        self.provider = VARIANTS[self.variant].provider
        self.can_play = opener is None and self.variant != "wasm"
        self.divides_concat = self.provider != ep_options.JSEP
        may_find_gpu = kind_of(machine.adapter) != "software" and may_have_gpu()
        self.wants_true_speed = self.variant == "wasm" or may_find_gpu
        if opener is None and self.variant != "wasm":
            self.adapters = adapter_choice(machine)
        self.id = f"web:{self.variant}@{spec.source or PINNED_VERSION}"
        self.runtime = f'import "{VARIANTS[self.variant].import_name}"'
        self._visitors_browser = opener
        self._opener = opener
        self._players = _Players()
        self._build_findings: list[Finding] = []
        if self.build:
            self._describe_build(self.build)
        self.can_force_cpu = self.provider == ep_options.WEBGPU and not self.option_support().lacks("forceCpuNodeNames")

    def _describe_build(self, build: WebRuntime) -> None:
        for path in (build.bundle, build.wasm, build.wasm.with_suffix(".mjs")):
            file_list.reads(path, "a file of the runtime")
        if build.origin != OWN_BUILD:
            self.id = f"web:{self.variant}@{build.version}"
        elif build.wasm.is_file():
            self._build_findings = _inspected(build, self.variant)
        is_older = build.origin != OWN_BUILD and version_order(build.version) < version_order(_BINDS_IN_PARTS_FROM)
        self.binds_in_parts = self.provider != ep_options.JSEP and not is_older
        self.through_transformers = build.through_transformers
        self._build_findings += build.findings
        self.runtime += f" {build.version} ({build.origin})"
        self.versions[PACKAGE] = build.version

    @property
    def build_files(self) -> tuple[Path, ...]:
        return (self.build.bundle, self.build.wasm) if self.build else ()

    def computes_as(self, other: Target) -> bool:
        """A visitor's browser has a GPU of its own."""
        return self._visitors_browser is None and super().computes_as(other)

    def start_worker(self) -> Worker:
        assert self.build is not None
        RUNTIME.mend(self.build.origin, self.build.version)
        self._opener = self._visitors_browser or self._own_browser()
        server = Server.of(self.shared)
        runtime = {
            "bundle": f"{server.add_folder(self.build.bundle.parent)}/{self.build.bundle.name}",
            "provider": "wasm" if self.variant == "wasm" else "webgpu",
            "fault": self.machine.fault,
            "profile": self.profile.for_page() if self.profile else None,
        }
        return PageWorker(server, self._opener, self.id, "sessions.js", runtime, quiet=not self.machine.headed)

    def _own_browser(self) -> Opener:
        self._players.add(self)
        return browser_for(self.machine, self.shared, self.lane, self.adapter_setup, lambda: self.timeout)

    def renew(self) -> None:
        super().renew()
        self._players.discard(self)
        if not self._players:  # A browser does not give back all that its closed frames took.
            close_browsers(self.machine, self.shared, self.lane)

    def play(self, profile: Profile, itself: Target) -> None:
        """The devices share a browser of their own, so that none of them can freeze the target itself."""
        super().play(profile, itself)
        self.lane = (_Players, itself)
        self._players = self.shared.get(self.lane, _Players)

    def as_played(self, adapter: Adapter, options: SessionOptions) -> Adapter:
        return replace(adapter, withheld=self.profile.without if self.profile else ())

    def _forget_ended_page(self) -> None:
        """Another device's page may have taken the browser down, which is no crash of this one's."""
        with self._lock:
            if self.profile and isinstance(self._worker, PageWorker) and self._worker.has_ended:
                self.restart()

    def option_support(self) -> ep_options.Support:
        build = "jsep" if self.provider == ep_options.JSEP else "web"
        support = ep_options.support_of(build, self.versions.get(PACKAGE, PINNED_VERSION))
        if self.build and self.provider == ep_options.WEBGPU:
            return replace(support, drops=self.build.drops_option)
        return support

    def advice(self, options: SessionOptions) -> list[Finding]:
        findings = [*super().advice(options), *(each for each in self._build_findings if each.severity != "error")]
        if self.profile and self.adapter:
            findings += not_played_in_browser(self.profile, self.adapter)
        if self.why_chosen:
            message = f"{self.why_chosen}, so `web` stands for several builds here, and web:{self.variant} is one."
            findings.append(Finding("project-build", "info", message))
        fault = self.machine.fault
        if fault and self.variant not in FAULTS[fault]:
            message = f"--fault {fault} has no effect on web:{self.variant}."
            findings.append(Finding("fault-not-provoked", "warning", message, f"Use -t web:{FAULTS[fault][0]}."))
        return findings

    def survives(self, job: str, failure: Run) -> bool:
        """Only what the runtime refused in good order leaves the page sound."""
        refusal = _ORDERLY.get(job)
        return bool(refusal and re.search(refusal, failure.failure) and not _NO_MEMORY.search(failure.failure))

    def session_survives(self, options: SessionOptions) -> bool:
        """One with outputs in GPU buffers stays bound to the inputs of the run that failed."""
        return False

    def load(self, model: ModelFiles, options: SessionOptions) -> Loaded:
        self._forget_ended_page()
        return self._refusal(model) or super().load(model, options)

    def run(self, job: Job) -> Run:
        self._forget_ended_page()
        refusal = self._refusal(job.model)
        run = Run(refusal) if refusal else super().run(job)
        if (opener := self._opener) and opener.version:
            self.versions["browser"] = opener.version
        return run

    def _refusal(self, model: ModelFiles) -> Loaded | None:
        """What is known to fail without trying."""
        errors = [finding for finding in self._build_findings if finding.severity == "error"]
        if errors:
            return Loaded(tuple(Event("thrown", text) for finding in errors for text in finding.evidence))
        return _too_large(model)


def _inspected(build: WebRuntime, variant: str) -> list[Finding]:
    try:
        inspection = inspect_file(build.wasm)
    except UsageError:  # The browser says better what is wrong with such a file.
        return []
    mismatch = release_mismatch(build.version, inspection.version)
    # Every release has threads, and its JavaScript keeps each session on one. So that note is for `inspect` alone.
    of_webgpu = [each for each in inspection.findings if variant != "wasm" and each.code != "thread-bound-device"]
    return [*of_webgpu, *filter(None, [mismatch])]


def _too_large(model: ModelFiles) -> Loaded | None:
    if model.size <= MAX_BROWSER_MODEL_BYTES:
        return None
    text = f"The model is {size_text(model.size)}, past the browser's limit of {size_text(MAX_BROWSER_MODEL_BYTES)}."
    return Loaded((Event("unavailable", text, {"code": "wasm-memory", "fix": "Check it natively: -t native"}),))
