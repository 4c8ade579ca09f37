"""The software adapters, lavapipe and SwiftShader: which one a target runs on, and when it moves to the other."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from parity.diagnose.findings import diagnose
from parity.records.errors import UnavailableError
from parity.records.jobs import Event, Job, ModelFiles, Run, SessionOptions
from parity.records.results import Adapter, Finding
from parity.targets import ep_options, lavapipe

_GPU_DEVICES = ("nvidia[0-9]*", "dri/renderD*", "dxg")
_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_OPTIONS_THAT_LOWER_LIMITS = {"maxStorageBufferBindingSize", "maxStorageBuffersPerShaderStage"}


@dataclass(frozen=True)
class AdapterSetup:
    """What a worker is started on. `system` is the GPU, or the driver that the user's environment names."""

    name: Literal["system", "lavapipe", "swiftshader"]
    cache_shaders: bool = True
    subgroups: bool = True

    def variables(self) -> dict[str, str]:
        """For a process that takes its drivers from Vulkan's loader."""
        if self.name == "lavapipe":
            mesa = lavapipe.mesa_variables(cache_shaders=self.cache_shaders, subgroups=self.subgroups)
            return mesa | lavapipe.vulkan_variables()
        return lavapipe.width_variables()  # The user's own driver may be lavapipe too.


SYSTEM = AdapterSetup("system")
LAVAPIPE = AdapterSetup("lavapipe")
LAVAPIPE_WITHOUT_SUBGROUPS = AdapterSetup("lavapipe", subgroups=False)
SWIFTSHADER = AdapterSetup("swiftshader")
_CACHED = (LAVAPIPE, LAVAPIPE_WITHOUT_SUBGROUPS)
EVERY_SETUP = (SYSTEM, SWIFTSHADER, *_CACHED, *(replace(each, cache_shaders=False) for each in _CACHED))
TITLES = {"lavapipe": "lavapipe", "swiftshader": "SwiftShader"}


_WITHOUT_SUBGROUPS = Finding(
    "other-adapter",
    "warning",
    "This ran on lavapipe without subgroups. With them attention is wrong on long prompts, in the provider 0.5.0 and "
    "in Chromium 156, though not in 161: Dawn's compiler for Vulkan does not zero a variable again in each turn of a "
    "loop. NVIDIA and Apple GPUs take another shader, and other GPUs on Vulkan are likely to have the fault.",
    "If your users run Linux or Android, check it on such a GPU.",
)


def kind_of(wanted: str) -> str:
    """A value of --adapter as `auto`, `hardware` or `software`."""
    return "software" if wanted in TITLES else wanted


def may_have_gpu() -> bool:
    if sys.platform != "linux":
        return True
    return any(any(Path("/dev").glob(pattern)) for pattern in _GPU_DEVICES)


def software_name(adapter: Adapter | None) -> str | None:
    """`lavapipe` or `swiftshader`, if the adapter is known to be that one."""
    description = adapter.description.lower() if adapter else ""
    if description.startswith("llvmpipe"):
        return "lavapipe"
    if description.startswith("swiftshader"):
        return "swiftshader"
    return None


def refusal(wanted: str, setup: AdapterSetup, adapter: Adapter) -> str | None:
    """Why the adapter at hand is not the one that the user asked for."""
    kind = kind_of(wanted)
    wrong_kind = kind != "auto" and adapter.software != (kind == "software")
    wrong_name = wanted in TITLES and setup != SYSTEM and software_name(adapter) not in (None, setup.name)
    if not wrong_kind and not wrong_name:
        return None
    asked = TITLES.get(wanted, f"A {kind} adapter")
    return f"{asked} was asked for, but the one at hand is {adapter.description}."


class AdapterChoice:
    """The adapter on which one target starts its workers."""

    def __init__(
        self, wanted: str, prepare_lavapipe: Callable[[], object] = lavapipe.folder, *, heeds_environment: bool = True
    ) -> None:
        """`prepare_lavapipe` raises UnavailableError where this target cannot have it."""
        self._wanted = wanted
        self._prepare_lavapipe = prepare_lavapipe
        self._heeds_environment = heeds_environment
        self._why_no_lavapipe = ""
        self._borrowed: AdapterSetup | None = None  # For a few jobs, to confirm a failure.
        self._moved: AdapterSetup | None = None  # For a model that the usual one has no room for.
        self._moved_models: set[str] = set()  # The keys of those that it moved for.
        self._why_moved = ""

    @property
    def current(self) -> AdapterSetup:
        """Raises UnavailableError where lavapipe was named and cannot be had."""
        return self._borrowed or self._moved or self._usual

    @property
    def is_usual(self) -> bool:
        return self._borrowed is None and self._moved is None

    @cached_property
    def _usual(self) -> AdapterSetup:
        if self._wanted == "lavapipe":
            self._prepare_lavapipe()
            return LAVAPIPE
        if self._wanted == "swiftshader":
            return SWIFTSHADER
        if self._wanted == "hardware" or (self._wanted == "auto" and may_have_gpu()):
            return SYSTEM
        if self._heeds_environment and any(os.environ.get(name) for name in _DRIVER_VARIABLES):
            return SYSTEM
        return LAVAPIPE if self._has_lavapipe() else SWIFTSHADER

    def _has_lavapipe(self) -> bool:
        if sys.platform != "linux":
            return False
        try:
            self._prepare_lavapipe()
        except UnavailableError as error:
            self._why_no_lavapipe = error.message
            return False
        return True

    def other_than(self, adapter: Adapter | None, *, fetch: bool) -> AdapterSetup | None:
        """The other software adapter, where this is one and that can be had. Without `fetch`, nothing is downloaded."""
        name = software_name(adapter)
        if name == "lavapipe":
            return SWIFTSHADER
        if name == "swiftshader" and (fetch or lavapipe.is_fetched()) and self._has_lavapipe():
            return LAVAPIPE
        return None

    def lack_in(self, run: Run, options: SessionOptions, provider: str) -> Finding | None:
        """The run's failure, if it comes of a limit that this software adapter has and a GPU need not."""
        adapter = run.loaded.adapter
        if not run.failure or run.lost or _OPTIONS_THAT_LOWER_LIMITS & options.ep_options.keys():
            return None
        causes = diagnose(run.evidence, adapter)
        return causes[0] if causes and causes[0].code in self.lacks(adapter, provider) else None

    def lacks(self, adapter: Adapter | None, provider: str) -> list[str]:
        """The codes of the failures that say more of this adapter than of the model."""
        name = software_name(adapter)
        if name is None:
            return []
        codes = ["buffer-limit"]
        # Lavapipe binds as many buffers as any GPU, and JSEP asks no adapter for more than SwiftShader has.
        if name == "swiftshader" and provider != ep_options.JSEP:
            codes.append("storage-buffers")
        only_seemed_to_have_gpu = self.current == SYSTEM and self._wanted == "auto"
        if name == "swiftshader" and (self._moved or only_seemed_to_have_gpu):
            codes.append("shader-f16")
        return codes

    @contextmanager
    def borrowing(self, setup: AdapterSetup) -> Iterator[None]:
        self._borrowed = setup
        try:
            yield
        finally:
            self._borrowed = None

    def move(self, to: AdapterSetup, lack: Finding, adapter: Adapter | None) -> None:
        self._moved = to
        had = TITLES[software_name(adapter) or ""]
        self._why_moved = f"This ran on {TITLES[to.name]}, since {had} cannot take it ({lack.code})."

    def move_for(self, job: Job, lack: Finding, adapter: Adapter | None) -> bool:
        """Moves to the other software adapter, for a job that this one refused. False where it cannot."""
        if self._borrowed or job.extra.get("feed_kept"):  # Kept tensors would be lost with the worker.
            return False
        other = self.other_than(adapter, fetch=True)
        if other is None:
            return False
        self.move(other, lack, adapter)
        self._moved_models.add(job.model.key)
        return True

    def move_back(self) -> None:
        self._moved = None

    def choose_for(self, model: ModelFiles, options: SessionOptions, pinned: Set[str], *, plays_device: bool) -> bool:
        """Picks the adapter for a model that is about to be loaded. True if that takes a new worker."""
        before = self._moved
        if self._moved and not self._stays_moved_for(model, options, pinned):
            self.move_back()
        if model.decodes_with_fused_attention and not options.on_cpu:
            self._moved_models.add(model.key)
            # One known fault on lavapipe would fail every language model. A row that plays a device keeps it.
            if not plays_device and self.current == LAVAPIPE:
                self._moved = LAVAPIPE_WITHOUT_SUBGROUPS
        return self._moved != before

    def _stays_moved_for(self, model: ModelFiles, options: SessionOptions, pinned: Set[str]) -> bool:
        """A move ends with the user's next model, unless that or a pinned one needs it too."""
        is_derived = not options.placement  # The parts that are cut from a model are loaded without their placement.
        is_needed = model.decodes_with_fused_attention or not self._moved_models.isdisjoint((model.key, *pinned))
        return is_derived or is_needed

    def findings(self, adapter: Adapter | None) -> list[Finding]:
        if self._moved == LAVAPIPE_WITHOUT_SUBGROUPS and software_name(adapter) == "lavapipe":
            return [_WITHOUT_SUBGROUPS]
        if self._moved and self._moved.subgroups:
            return [Finding("other-adapter", "info", self._why_moved)]
        if software_name(adapter) != "swiftshader" or self._wanted == "swiftshader":
            return []
        reason = self._why_no_lavapipe
        if not reason and self.current.name == LAVAPIPE.name:
            reason = lavapipe.unavailable("the browser did not take it, as when the cache is full").message
        if not reason:
            return []
        return [Finding("no-lavapipe", "warning", f"{reason} SwiftShader serves, so float16 is untested.")]


def as_untestable(run: Run, lack: Finding) -> Run:
    """A software adapter's limit says nothing of a GPU."""
    text = f"No software adapter here can take this model. {lack.message} {run.failure}"
    event = Event("unavailable", text, {"code": lack.code, "fix": "Check it on a GPU, or with smaller inputs."})
    return replace(run, outputs=None, events=(event,))
