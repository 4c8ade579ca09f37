"""The Target interface: one warm, disposable worker, and the models loaded in it."""

from __future__ import annotations

import dataclasses
import filecmp
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from parity.diagnose import playing
from parity.diagnose.placement import without_verbose_log
from parity.records.errors import ParityError, UnavailableError, UsageError
from parity.records.jobs import Event, Job, Loaded, ModelFiles, Run, SessionOptions
from parity.records.options import Machine
from parity.records.profiles import Profile, row_name
from parity.records.results import Adapter, Finding
from parity.records.serial import from_plain
from parity.targets import ep_options, replies
from parity.targets.frames import to_blobs, to_tensors, wire
from parity.targets.sessions import OpenSession, SessionKey, are_large, in_the_way_of, key_of
from parity.targets.shared import Shared
from parity.targets.software import SYSTEM, AdapterChoice, AdapterSetup, as_untestable, refusal
from parity.targets.spec import Spec

CPU_PROVIDER = "CPUExecutionProvider"
_SPOILS_WORKER = {"crash", "timeout", "gpu-error", "device-lost", "uncaught"}


class Worker(Protocol):
    """A process or a page that speaks the job protocol."""

    def exchange(self, job: wire.Frame, timeout: float) -> wire.Frame:
        """The answer. A hang or crash is answered too, by `failed`."""

    def locate(self, path: Path) -> str:
        """The name under which the worker can read a file."""

    def stop(self) -> None:
        """Ends the worker, and any exchange that waits for it. May be called from any thread."""


def failed(kind: str, text: str, seen: Iterable[dict[str, Any]] = (), **data: str) -> wire.Frame:
    return wire.Frame({"ok": False, "events": [*seen, {"kind": kind, "text": text, "data": data}]})


class Target(ABC):
    """A new kind of target subclasses this, sets `id` and `runtime`, and implements `start_worker`."""

    id: str  # The spec with its defaults and version filled in.
    runtime: str  # The import or package that it stands for.
    provider: str  # The provider that was asked for, as the runtime names it.
    language = "python"  # Of the code that a user of this target writes.
    through_transformers = False  # Whether the project reaches this runtime through transformers.js.
    can_force_cpu = False  # Whether it heeds forceCpuNodeNames.
    wants_true_speed = False  # Whether its times may mean something, and depend on `Shared.true_speed`.
    can_play = False  # Whether it can take on another device's profile.
    divides_concat = True  # Whether a wide Concat is taken in as many steps as the device needs.
    binds_in_parts = True  # Whether it takes a buffer that is larger than a binding may be.
    starts_early = True  # Whether its worker is worth starting before the first job.
    can_keep_spare = False  # Whether a second worker can wait, started, for `refresh` to take it.
    keeps_memory = False  # Whether only `renew` gives back all that a load took.
    session_bytes = 2 * 2**30  # What the models that it keeps loaded may weigh together.
    unfed_types: tuple[str, ...] = ("string", "complex")  # Prefixes of the types that it cannot take.

    def __init__(self, spec: Spec, machine: Machine, shared: Shared) -> None:
        self.spec = spec
        self.machine = machine
        self.shared = shared
        self.timeout = 300.0
        self.profile: Profile | None = None  # The device that it plays.
        self.lane: Hashable = self  # Targets with the same one take turns.
        self.why_chosen: str | None = None  # Where it is one of several builds that a bare `web` stands for.
        self.versions: dict[str, str] = {}
        self.adapter: Adapter | None = None
        self.adapters: AdapterChoice | None = None  # Where parity chooses its adapter.
        self.runs = 0  # Since the worker started. Kernel caches can carry a fault from one to the next.
        self.pinned: set[str] = set()  # The keys of models that are never released to make room.
        self._worker: Worker | None = None
        self._spare: Worker | None = None
        self._aside: Worker | None = None  # The used one, during `fresh`.
        self._starts = 0
        self._unavailable: UnavailableError | None = None
        self._sessions: dict[SessionKey, OpenSession] = {}
        self._device_options: dict[str, str] | None = None  # None until the worker has made its device.
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        self._closed = False

    @property
    def witness(self) -> str:
        """The build and release that compute, whichever spec named them. Known once a model was loaded."""
        without_device = self.id.removesuffix(f" as {self.played_as}")
        build = without_device.partition("@")[0].removeprefix("native:")  # So that `native:cpu` is `cpu`.
        releases = [release for package, release in sorted(self.versions.items()) if package.startswith("onnxruntime")]
        return f"{build}@{'+'.join(releases)}"

    @property
    def build_files(self) -> tuple[Path, ...]:
        """The files that hold its kernels, where a spec can name a build by its path. Known once a model was loaded."""
        return ()

    def computes_as(self, other: Target) -> bool:
        """Whether both are one build. An own build has a release's version, so files decide where there are any."""
        ours = self.build_files
        theirs = other.build_files
        if not ours or len(ours) != len(theirs):
            return self.witness == other.witness
        same_host = self.versions.get("onnxruntime") == other.versions.get("onnxruntime")  # It has the optimiser.
        return same_host and all(filecmp.cmp(a, b, shallow=False) for a, b in zip(ours, theirs, strict=True))

    def play(self, profile: Profile, itself: Target) -> None:
        """Makes a new target play a device. `itself` is the same target playing none, whose lane it takes."""
        if not self.can_play:
            raise UsageError(f"{self.id} cannot play another device. A web target on WebGPU can.")
        self.profile = profile
        self.lane = itself
        self.id = row_name(self.id, profile)
        self.can_play = False
        self.can_keep_spare = False

    @property
    def played_as(self) -> str | None:
        return self.profile.name if self.profile else None

    def takes_over_from(self, other: Target) -> bool:
        """Whether the other has just run as this one would. Then this one learns what a run would have told it."""
        return False

    def as_played(self, adapter: Adapter, options: SessionOptions) -> Adapter:
        """The adapter as the runtime meets it in the part of `profile`."""
        return adapter

    @abstractmethod
    def start_worker(self) -> Worker:
        """Returns at once, with the worker on its way. Raises UnavailableError."""

    def why_it_cannot_run(self, model: ModelFiles) -> Finding | None:
        """Why this target does not run the user's model at all, where that is so."""
        return None

    def survives(self, job: str, failure: Run) -> bool:
        """Whether the worker can be used again after a job threw."""
        return True

    def session_survives(self, options: SessionOptions) -> bool:
        """Whether a session can be used again after its run failed. A capture would replay the part that ran."""
        return not ep_options.captures_graph(options.ep_options)

    def remarks_on(self, run: Run) -> list[Finding]:
        """What the runtime did in this run that may explain its outputs."""
        return []

    def advice(self, options: SessionOptions) -> list[Finding]:
        """What can be said of this target and these options before anything runs. Overrides add to it."""
        of_adapter = self.adapters.findings(self.adapter) if self.adapters else []
        return [*ep_options.warnings(options, self.provider, self.option_support()), *of_adapter]

    @property
    def adapter_setup(self) -> AdapterSetup:
        """What `start_worker` is to start on. Raises UnavailableError."""
        return self.adapters.current if self.adapters else SYSTEM

    def option_support(self) -> ep_options.Support:
        """Which of WebGPU's provider options this target heeds."""
        return ep_options.Support("native", None)

    def provider_options(self, options: SessionOptions) -> dict[str, str]:
        """The provider options as the worker is to get them."""
        return ep_options.as_wanted(options.ep_options, self.provider)

    def interpret(self, loaded: Loaded, options: SessionOptions) -> Loaded:
        """Sees each answer to `load` first, to learn from it or amend it."""
        return loaded

    def read_adapter(self, loaded: Loaded) -> Adapter | None:
        told = [event.data for event in loaded.events if event.kind == "adapter"]
        return from_plain(Adapter, told[-1]) if told else None

    def warm_up(self) -> None:
        with self._lock:
            if self._closed:
                raise ParityError("This Checker is closed.")
            if self._worker is None and self._unavailable is None:
                try:
                    self._start()
                except UnavailableError as error:
                    self._unavailable = error

    def _start(self) -> None:
        if self.adapters and not self.adapters.is_usual:  # The spare is on the usual adapter.
            self._worker = self.start_worker()
            return
        self._worker = self._spare or self.start_worker()
        self._spare = None
        self._starts += 1
        # Only once fresh workers are in demand, and never beside a timed run.
        if self.can_keep_spare and self._starts > 2 and not self.shared.true_speed:
            self._spare = self.start_worker()

    def load(self, model: ModelFiles, options: SessionOptions) -> Loaded:
        """Loads the model unless the worker has it. It stays until `release`, or until others need the room."""
        with self._lock:
            return self._session(model, options).loaded

    def run(self, job: Job) -> Run:
        """What one software adapter has no room for runs on the other."""
        with self._lock:
            run = self._run(job)
            if lack := self._lack_in(run, job.options):
                return self._run_on_other_adapter(job, run, lack) or as_untestable(run, lack)
            return playing.held_to_device(self.profile, run) if self.profile else run

    def _lack_in(self, run: Run, options: SessionOptions) -> Finding | None:
        """What the device that is played lacks too is the model's failure, on any adapter."""
        if self.adapters is None or (self.profile and playing.fails_on_device(self.profile, run)):
            return None
        return self.adapters.lack_in(run, options, self.provider)

    def _run_on_other_adapter(self, job: Job, refused: Run, lack: Finding) -> Run | None:
        """None where there is no other, or where that cannot take the job either."""
        assert self.adapters is not None
        if not self.adapters.move_for(job, lack, refused.loaded.adapter):
            return None
        self.restart()
        run = self._run(job)
        if self._lack_in(run, job.options) is None:
            return run
        self.adapters.move_back()
        self.restart()
        return None

    def _run(self, job: Job) -> Run:
        with self._lock:
            session = self._session_for(job)
            if not session.loaded.ok:
                return Run(session.loaded)
            header = {**job.extra, "job": "run", "session": session.number}
            self.runs += 1
            reply = self._exchange(wire.Frame(header, to_blobs(job.feeds)))
            outputs = to_tensors(reply.blobs) if reply.header["ok"] else None
            run = replies.as_run(reply, session.loaded, outputs)
            self._replace_if_spoilt("run", run, run.events)
            if outputs is None and not self.session_survives(job.options):
                self._release([key_of(job.model, job.options)])
            return run

    def ask(self, header: dict[str, Any]) -> Run:
        """A job of the worker's own, with no session and no tensors. Its answer is in `extra`."""
        with self._lock:
            self.warm_up()
            reply = self._exchange(wire.Frame(header))
            answer = replies.as_run(reply, Loaded(ok=True), None)
            self._replace_if_spoilt(header["job"], answer, answer.events)
            return answer

    def run_once(self, job: Job) -> Run:
        with self._lock:
            try:
                return self.run(job)
            finally:
                self.release(job.model)

    def release(self, model: ModelFiles) -> None:
        with self._lock:
            self._release([key for key in self._sessions if key[0] == model.key])

    def refresh(self) -> None:
        """Makes sure that the next job meets a worker which has run nothing."""
        with self._lock:
            if self.runs:
                self.restart()

    def renew(self) -> None:
        """Ends its workers, and whatever holds them, to give back their memory. The next job starts a new one."""
        self.restart()
        spare = self._spare
        self._spare = None
        if spare:
            spare.stop()

    @contextmanager
    def fresh(self) -> Iterator[None]:
        """As `refresh`, for these jobs alone. If they end well, the used worker goes on, with its compiled shaders."""
        with self._lock, self._used_worker_aside() if self.runs else nullcontext():
            yield

    @contextmanager
    def on_adapter(self, setup: AdapterSetup) -> Iterator[None]:
        """These jobs get a fresh worker on another adapter. One that cannot be had costs the target nothing."""
        assert self.adapters is not None
        with self._lock, self._used_worker_aside(), self.adapters.borrowing(setup):
            adapter = self.adapter
            try:
                yield
            finally:
                if borrowed := self._taken():
                    borrowed.stop()
                self.adapter = adapter
                self._unavailable = None

    @contextmanager
    def _used_worker_aside(self) -> Iterator[None]:
        state = self._sessions, self.runs, self._device_options
        self._aside = self._taken()
        try:
            yield
        finally:
            used = self._aside
            self._aside = None
            if used:
                self.restart()
                self._worker = used
                self._sessions, self.runs, self._device_options = state
            if self._closed:
                self.restart()

    def restart(self) -> None:
        """One that waits aside ends too, since it may share a browser with one that hung."""
        workers = (self._taken(), self._aside)
        self._aside = None
        for worker in filter(None, workers):
            worker.stop()

    def _taken(self) -> Worker | None:
        worker = self._worker
        self._worker = None
        self._sessions = {}
        self.runs = 0
        self._device_options = None
        return worker

    def close(self) -> None:
        """Takes no lock, so that it also ends a job that hangs."""
        self._closed = True
        self.renew()

    def _session_for(self, job: Job) -> OpenSession:
        """A captured graph is tied to the shapes of its first run, so other shapes get a new session, as in an app."""
        session = self._session(job.model, job.options)
        if ep_options.captures_graph(job.options.ep_options):
            if any(session.captured.get(name, x.shape) != x.shape for name, x in job.feeds.items()):
                self._release([key_of(job.model, job.options)])
                session = self._session(job.model, job.options)
            session.captured.update({name: x.shape for name, x in job.feeds.items()})
        return session

    def _session(self, model: ModelFiles, options: SessionOptions) -> OpenSession:
        key = key_of(model, options)
        session = self._sessions.pop(key, None) or self._load(model, options)
        if session.loaded.ok and self._worker:
            self._sessions[key] = session
        return session

    def _load(self, model: ModelFiles, options: SessionOptions) -> OpenSession:
        adapters = None if self._unavailable else self.adapters
        if adapters and adapters.choose_for(model, options, self.pinned, plays_device=self.profile is not None):
            self.restart()
        self._release(in_the_way_of(model, self._sessions, self.pinned, self.session_bytes))
        if not options.on_cpu:
            # A device outlives its session, and would silently keep the options that it was made with.
            wanted = ep_options.of_the_device(options.ep_options)
            if self._device_options not in (None, wanted):
                self.restart()
            self._device_options = wanted
        number = next(self._numbers)
        job = self._load_job(number, model, options)
        # While it loads, a worker holds the weights twice.
        with self.shared.large_load if are_large([model]) else nullcontext():
            loaded = replies.as_loaded(self._exchange(job))
        short = without_verbose_log(loaded)
        loaded = self.interpret(replace(short, events=loaded.events) if options.extra.get("log") else short, options)
        self.versions.update(loaded.extra.get("versions", {}))
        self.adapter = self.read_adapter(loaded) or self.adapter
        adapter = None if options.on_cpu else self.adapter
        if adapter and self.profile:
            adapter = self.as_played(adapter, options)
        loaded = self._held_to_adapter(replace(loaded, adapter=adapter))
        self._replace_if_spoilt("load", Run(loaded), loaded.events)
        if loaded.ok and self._worker is None:  # The device reported an error, though `load` came back.
            loaded = replace(loaded, ok=False)
        return OpenSession(number, model, loaded)

    def _load_job(self, number: int, model: ModelFiles, options: SessionOptions) -> wire.Frame:
        self.warm_up()
        locate = self._worker.locate if self._worker else str
        header = {
            "job": "load",
            "session": number,
            "model": locate(model.source) if isinstance(model.source, Path) else None,
            "weights": {location: locate(path) for location, path in model.weights.items()},
            "size": model.size,
            "options": dataclasses.asdict(replace(options, ep_options=self.provider_options(options))),
        }
        if isinstance(model.source, Path):
            return wire.Frame(header)
        return wire.Frame(header, [wire.Blob("model", "uint8", (len(model.source),), memoryview(model.source))])

    def _held_to_adapter(self, loaded: Loaded) -> Loaded:
        if loaded.adapter is None or self._worker is None:
            return loaded
        text = refusal(self.machine.adapter, self.adapter_setup, loaded.adapter)
        if text is None:
            return loaded
        fix = "Run on a machine that has one, with its driver installed, or use --adapter auto."
        self._unavailable = UnavailableError("no-adapter", text, fix)
        self.restart()
        return replace(loaded, ok=False, events=(Event("unavailable", text, {"code": "no-adapter", "fix": fix}),))

    def _release(self, keys: Iterable[SessionKey]) -> None:
        released = [session for key in keys if (session := self._sessions.pop(key, None))]
        if not released:
            return
        if self.keeps_memory and not self._sessions and are_large(session.model for session in released):
            self.renew()
            return
        job = wire.Frame({"job": "release", "sessions": [session.number for session in released]})
        if not self._exchange(job).header["ok"]:
            self.restart()

    def _exchange(self, job: wire.Frame) -> wire.Frame:
        worker = self._worker
        try:
            if worker is None:
                raise self._unavailable or ParityError("This Checker is closed.")
            return worker.exchange(job, self.timeout)
        except UnavailableError as error:
            self._unavailable = error.with_traceback(None)
            self.restart()
            return failed("unavailable", error.message, code=error.code, fix=error.fix)
        except BaseException:  # Interrupted: the answer to this job must never be taken for the next one's.
            self.restart()
            raise

    def _replace_if_spoilt(self, job: str, run: Run, events: tuple[Event, ...]) -> None:
        kinds = {event.kind for event in events}
        if kinds & _SPOILS_WORKER or ("thrown" in kinds and not self.survives(job, run)):
            self.restart()
