"""What `parity fix` gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from parity.records.serial import Document
from parity.records.status import EXIT_CODES, Status


@dataclass(frozen=True)
class Rewrite:
    node: str  # Empty for a change to the whole graph.
    op: str
    rule: str
    exact: bool
    added: int = 0  # The nodes that came, less those that went.
    does: str = ""  # One sentence.
    added_bytes: int = 0  # About what it adds to the model's size.


@dataclass(frozen=True)
class NodeCounts:
    """Of the whole model, with its subgraphs and functions."""

    before: int
    after: int


@dataclass(frozen=True)
class FileSizes:
    """In bytes, with the weights."""

    before: int
    after: int


@dataclass(frozen=True)
class Twin:
    """The float32 model that is written beside the other, for devices without float16."""

    path: str
    devices: tuple[str, ...]
    status: Status  # On those devices.
    choose: str  # The line of JavaScript that picks one of the two files.
    bytes: int = 0
    cosine: float | None = None  # The worst of its outputs to the old model's, both on the CPU.
    rewrites: tuple[Rewrite, ...] = ()
    weights: tuple[str, ...] = ()
    written: bool = True


@dataclass(frozen=True)
class Left:
    node: str  # Empty where no single node is at fault.
    op: str
    reason: str
    target: str = ""
    way_out: str = ""  # The option to paste, where one was run and passed.
    naming: str = ""  # The command that first gives the nodes the names which that option has.


@dataclass(frozen=True)
class Standing:
    """A model on one target. A changed model is timed on a GPU, and with `--gpu` on any adapter."""

    status: Status
    on_cpu: int | None = None  # Nodes beyond shape arithmetic.
    median_ms: float | None = None


@dataclass(frozen=True)
class FixedTarget:
    spec: str
    id: str
    before: Standing
    after: Standing
    played_as: str | None = None


@dataclass(frozen=True)
class Fix(Document):
    kind: ClassVar = "fix"

    path: str
    changed: bool
    before: Status
    after: Status
    rewrites: tuple[Rewrite, ...] = ()
    left: tuple[Left, ...] = ()
    cosine: float | None = None  # The worst of the new model's outputs to the old one's, both on the CPU.
    weights: tuple[str, ...] = ()  # The files of external weights that were written beside it.
    targets: tuple[FixedTarget, ...] = ()
    notes: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    nodes: NodeCounts | None = None
    written: bool = True  # False where the run failed, and the file that was at `path` is kept.
    sizes: FileSizes | None = None
    twin: Twin | None = None
    unproven: tuple[str, ...] = ()  # The rewritten nodes that fail only on the device of `--from`.
    prove_with: str = ""  # The `export` whose site tests the new model on that device.
    devices: tuple[str, ...] = ()  # As `--as` was given them.
    arguments: tuple[str, ...] = ()  # The new model's path, and the flags that give it this run's inputs and options.

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.after]

    @property
    def ok(self) -> bool:
        return self.exit_code == 0
