"""What a target is asked to do, and what it saw while doing it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from parity.records.genai import GenaiDecoder
from parity.records.results import Adapter, Finding, InputSource

Array = NDArray[Any]
Tensors = Mapping[str, Array]
_FUSED_ATTENTION = ("GroupQueryAttention", "MultiHeadAttention", "PagedAttention")


@dataclass(frozen=True)
class ModelFiles:
    """A model as a worker gets it: the user's own file, or the bytes of one derived from it."""

    key: str  # Equal for equal models, so that a warm worker loads each once.
    source: Path | bytes
    weights: Mapping[str, Path] = field(default_factory=dict)  # By the location that the model names.
    size: int = 0
    contrib_operators: frozenset[str] = frozenset()
    decodes: bool = False  # Whether it is a language model that takes a cache.
    decoder: GenaiDecoder | None = None  # Set for the user's own model, if onnxruntime-genai can run it.

    @property
    def decodes_with_fused_attention(self) -> bool:
        return self.decodes and not self.contrib_operators.isdisjoint(_FUSED_ATTENTION)


@dataclass(frozen=True)
class SessionOptions:
    opt_level: str = "all"
    ep_options: Mapping[str, str] = field(default_factory=dict)
    session_config: Mapping[str, str] = field(default_factory=dict)
    io: str = "cpu"
    on_cpu: bool = False  # Use the side's CPU provider on purpose, as a pipeline's stage may.
    placement: bool = True  # Learning it needs the verbose log, which costs time.
    extra: Mapping[str, Any] = field(default_factory=dict)  # Goes to the worker's `load` as it is.

    def with_ep_option(self, key: str, value: str) -> SessionOptions:
        return replace(self, ep_options={**self.ep_options, key: value})

    @property
    def forced_to_cpu(self) -> list[str]:
        return [name for name in self.ep_options.get("forceCpuNodeNames", "").split("\n") if name]


@dataclass(frozen=True)
class Job:
    model: ModelFiles
    feeds: Tensors
    options: SessionOptions = field(default_factory=SessionOptions)
    extra: Mapping[str, Any] = field(default_factory=dict)  # Goes to the worker's `run` as it is.


@dataclass(frozen=True)
class Event:
    """One thing that a worker saw. docs/architecture.md lists the kinds."""

    kind: str
    text: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class PlacedNode:
    name: str
    op: str
    provider: str


@dataclass(frozen=True)
class TensorSpec:
    """An input or output as declared. `dtype` is None for what is no tensor; a free size is its name, or ""."""

    name: str
    dtype: str | None
    shape: tuple[int | str, ...] | None


@dataclass(frozen=True)
class Loaded:
    """A worker's answer to `load`."""

    events: tuple[Event, ...] = ()
    ok: bool = False
    inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    nodes: tuple[PlacedNode, ...] | None = None  # None where only the log tells.
    adapter: Adapter | None = None
    ms: float = 0.0
    extra: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """Outputs and evidence. `outputs` is None where loading or running failed."""

    loaded: Loaded
    outputs: Tensors | None = None
    events: tuple[Event, ...] = ()
    ms: float | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    own_inputs: Tensors | None = None  # What the target made for itself, and took in place of the inputs given.

    @property
    def evidence(self) -> tuple[Event, ...]:
        return (*self.loaded.events, *self.events)

    @property
    def failure(self) -> str:
        """The text of the first event that ended the job, or an empty string."""
        ended = ("thrown", "timeout", "crash", "unavailable", "gpu-error", "device-lost")
        return next((event.text for event in self.evidence if event.kind in ended), "")

    def saw(self, *kinds: str) -> bool:
        return any(event.kind in kinds for event in self.evidence)

    @property
    def lost(self) -> bool:
        """Whether it ended for a reason that says nothing of the model."""
        return self.saw("timeout", "crash", "device-lost", "unavailable")

    @property
    def refused_inputs(self) -> bool:
        """True if the model loaded, and the runtime then threw when it was run."""
        return any(event.kind == "thrown" for event in self.events) and not self.lost

    @property
    def sound_outputs(self) -> Tensors | None:
        """The outputs, unless the device reported an error while making them."""
        return None if self.failure else self.outputs


@dataclass(frozen=True)
class DataSet:
    number: int
    feeds: Tensors
    sources: Mapping[str, InputSource]
    expected: Tensors | None = None
    observed: Tensors | None = None  # What an app got: judged as the target `captured`.
    notes: tuple[str, ...] = ()

    @property
    def made_up(self) -> bool:
        return "made-up" in self.sources.values()


@dataclass(frozen=True)
class Expected:
    """What a data set should give. `refused`: the reference cannot run the model. `lost`: it hung or died."""

    name: str  # "stored", "cpu", a target's id, or "none".
    outputs: Tensors | None
    state: Literal["known", "refused", "lost", "useless inputs"] = "known"
    findings: tuple[Finding, ...] = ()
    # How far the CPU is from stored outputs that it contradicts, as relative L2 errors. None where it hung or died.
    contradicted: Mapping[str, float] | None = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """A model, and the data sets that run on it in order. Inputs that they lack are made up."""

    name: str
    model: Path | bytes
    data_sets: Sequence[DataSet] = ()
    folder: Path | None = None
