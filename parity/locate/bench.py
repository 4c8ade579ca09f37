"""The CPU's part in locating a fault: a model's inner tensors, and its nodes run one by one."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import onnx

from parity.graph import derive
from parity.graph.nudging import nudged_model
from parity.judge.compare import distance
from parity.model import dtypes, walk
from parity.model.model import Model
from parity.records.jobs import Array, Job, ModelFiles, SessionOptions, Tensors
from parity.targets.base import Target

# The CPU provider's fusions lose more precision than a GPU does.
UNOPTIMISED = SessionOptions(opt_level="disabled", placement=False)
_MODEL_NUDGES = 4
T = TypeVar("T")


class Bench:
    """One model on the CPU reference. Several targets may use it at once."""

    def __init__(self, cpu: Target, model: Model, memory: int) -> None:
        self.cpu, self.model, self.memory = cpu, model, memory
        self._known: dict[Any, Any] = {}
        self._lock = threading.RLock()
        self._loaded: dict[Target, dict[str, ModelFiles]] = {}

    def run(self, model: Model, feeds: Tensors) -> Tensors | None:
        return self.cpu.run(Job(self.hold(self.cpu, model), feeds, UNOPTIMISED)).outputs

    def hold(self, target: Target, model: Model) -> ModelFiles:
        """Notes that a derived model is about to be loaded in a worker. It serves later data sets until `close`."""
        if model is not self.model:
            self._loaded.setdefault(target, {})[model.files.key] = model.files
        return model.files

    def release(self, target: Target) -> None:
        for files in self._loaded.pop(target, {}).values():
            target.release(files)

    def close(self) -> None:
        for target in list(self._loaded):
            self.release(target)

    def _once(self, key: Any, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._known:
                self._known[key] = make()
            return cast(T, self._known[key])

    def types(self) -> dict[str, str]:
        """Of every inner value that is a tensor. The runtime knows contrib operators, which onnx does not."""

        def learn() -> dict[str, str]:
            names = [name for node in self.model.nodes for name in walk.writes(node)]
            loaded = self.cpu.load(self.hold(self.cpu, self.exposed(names)), UNOPTIMISED)
            specs = loaded.outputs if loaded.ok else self.model.inferred.values()
            inner = set(names)
            return {spec.name: spec.dtype for spec in specs if spec.dtype and spec.name in inner}

        return self._once("types", learn)

    def exposed(self, names: Iterable[str]) -> Model:
        ordered = tuple(sorted(names))
        return self._once(ordered, lambda: derive.expose(self.model, ordered))

    def slices(self, feeds: Tensors) -> list[list[onnx.NodeProto]]:
        """The nodes in runs whose inputs and outputs fit the memory. A node that alone does not gets a run."""
        types = self.types()
        measuring = self._once("measuring", lambda: derive.measure(self.model, types))
        shapes = (self.run(measuring, feeds) if types else None) or {}
        sizes = {
            name: math.prod(map(int, shapes.get(name + derive.REPLAYED, [0]))) * dtypes.dtype_of(dtype).itemsize
            for name, dtype in types.items()
            if dtype != "string"
        }
        slices: list[list[onnx.NodeProto]] = [[]]
        held: set[str] = set()
        used = 0
        for node in self.model.nodes:
            own = {*walk.reads(node), *walk.writes(node)}
            if slices[-1] and used + sum(sizes.get(name, 0) for name in own - held) > self.memory:
                slices.append([])
                held, used = set(), 0
            used += sum(sizes.get(name, 0) for name in own - held)
            held |= own
            slices[-1].append(node)
        return slices

    def around(self, nodes: Iterable[onnx.NodeProto]) -> set[str]:
        """The inner tensors that the nodes read and write."""
        return {name for node in nodes for name in (*walk.reads(node), *walk.writes(node))} & self.types().keys()

    def inner(self, names: Iterable[str], feeds: Tensors) -> dict[str, Array]:
        """The inputs, and what the CPU itself computes for these tensors, if it can."""
        return {**feeds, **(self.run(self.exposed(names), feeds) or {})}

    def replay(self, nodes: Sequence[onnx.NodeProto], tensors: Tensors) -> dict[str, Array]:
        """Each node's outputs, from its inputs in `tensors`. Those of a node that the CPU cannot run are absent."""
        feeds = {name: tensors[name] for node in nodes for name in walk.reads(node) if name in tensors}
        fed = {name: array.dtype.name for name, array in feeds.items()}
        outputs = self.run(derive.side_by_side(self.model, nodes, fed), feeds) if nodes else {}
        if outputs is None and len(nodes) > 1:
            middle = len(nodes) // 2
            return self.replay(nodes[:middle], tensors) | self.replay(nodes[middle:], tensors)
        if outputs is None:
            outputs = self._replay_widened(nodes[0], feeds, fed)
        return {name.removesuffix(derive.REPLAYED): array for name, array in outputs.items()}

    def _replay_widened(self, node: onnx.NodeProto, feeds: Tensors, fed: dict[str, str]) -> Tensors:
        wide = self.run(derive.widened(self.model, node, fed), feeds) or {}
        return {
            name: array.astype(dtypes.dtype_of(self.types().get(name.removesuffix(derive.REPLAYED), array.dtype.name)))
            for name, array in wide.items()
        }

    def movement(self, feeds: Tensors) -> dict[str, float]:
        """How far nudging the inputs moves each output."""

        def measure() -> tuple[Tensors, dict[str, float]]:
            base = self.run(self.model, feeds) or {}
            moved = dict.fromkeys(base, 0.0)
            for seed in range(_MODEL_NUDGES if base else 0):
                outputs = self.run_nudged(feeds, seed)
                for name in moved:
                    moved[name] = max(moved[name], distance(outputs[name], base[name]) if outputs else math.inf)
            return feeds, moved  # Holding the feeds keeps their id from being used again.

        return self._once(id(feeds), measure)[1]

    def run_nudged(self, feeds: Tensors, seed: int) -> Tensors | None:
        model, nudged = nudged_model(self.model, feeds, seed)
        run = self.cpu.run if model is self.model else self.cpu.run_once
        return run(Job(model.files, nudged, UNOPTIMISED)).outputs
