"""The reference for one model: its outputs, its inner tensors, and its nodes one by one."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

import onnx

from parity.graph import derive, nudging
from parity.graph.derive import ModelWithFeeds
from parity.graph.inline import Inlined, inline, own_name
from parity.locate.retry import answered, attempt, retry_if_lost
from parity.model import dtypes, walk
from parity.model.declared_sizes import element_counts
from parity.model.model import Model
from parity.records.jobs import Array, Job, ModelFiles, Run, SessionOptions, Tensors
from parity.targets.base import Target

# The CPU provider's fusions lose more precision than a GPU does.
UNOPTIMISED = SessionOptions(opt_level="disabled", placement=False)
T = TypeVar("T")


def lenient(options: SessionOptions, derived: Model | None = None) -> SessionOptions:
    """The user's options, less those that only their own model can meet. Nodes stay forced under inlined names."""
    forced = options.forced_to_cpu
    if forced and derived:
        inlined = [node.name for node in derived.nodes if own_name(node.name) in forced and node.name not in forced]
        options = options.with_ep_option("forceCpuNodeNames", "\n".join([*forced, *inlined]))
    ep_options = {key: value for key, value in options.ep_options.items() if key != "enableGraphCapture"}
    config = {key: value for key, value in options.session_config.items() if "cpu_ep_fallback" not in key}
    extra = {key: value for key, value in options.extra.items() if key != "keep"}
    return replace(options, ep_options=ep_options, session_config=config, io="cpu", placement=False, extra=extra)


class Reference:
    """Values come from the `chosen` target, else the CPU; types and sizes always from the CPU.

    Several targets may use it at once. What cannot be run for a hang or crash raises NoAnswerError.
    """

    def __init__(
        self,
        model: Model,
        cpu: Target,
        memory: int,
        chosen: Target | None = None,
        session: SessionOptions = UNOPTIMISED,
    ) -> None:
        self.model = model
        self.cpu = cpu
        self.memory = memory  # In bytes, for the tensors of one exposed run.
        self.chosen = chosen
        self.runtime = chosen or cpu
        self.session = UNOPTIMISED if self.runtime.id == "cpu" else lenient(session)
        self.exposed_to_be_right: Collection[str] = ()  # Set once its plain graph was seen to run wrongly.
        self._known: dict[Any, Any] = {}
        self._plain_runs: dict[int, tuple[Tensors, Tensors]] = {}  # By the id of the inputs, which are held too.
        self._lock = threading.RLock()
        self._loaded: dict[Target, dict[str, ModelFiles]] = {}

    @contextmanager
    def of(self, model: Model) -> Iterator[Reference]:
        """The same runtime's reference for another model, whose sessions are released afterwards."""
        if model is self.model:
            yield self
            return
        other = Reference(model, self.cpu, self.memory, self.chosen, self.session)
        other.exposed_to_be_right = self._to_expose_in(model)
        other.hold(self.runtime, model, always=True)
        try:
            yield other
        finally:
            other.close()

    def run(self, model: Model, feeds: Tensors, on: Target | None = None) -> Tensors | None:
        """The model's outputs, or None where the runtime refuses."""
        target = on or self.runtime
        session = self.session if target is self.runtime else UNOPTIMISED
        return attempt(target, Job(self.hold(target, model), feeds, session)).sound_outputs

    def hold(self, target: Target, model: Model, *, always: bool = False) -> ModelFiles:
        """Notes that a derived model is about to be loaded in a worker. It serves later data sets until `close`."""
        if always or model is not self.model:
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

    def once_for(self, what: str, feeds: Tensors, make: Callable[[], T]) -> T:
        """What `make` gives, computed once for these inputs, whichever target asks."""
        made, _ = self._once((what, id(feeds)), lambda: (make(), feeds))  # Held, so that their id is not used again.
        return made

    def inlined(self, feeds: Tensors) -> tuple[Reference, Inlined]:
        """The model as these inputs run it, with its reference."""

        def make() -> tuple[Reference, Inlined]:
            flat = inline(self.model, feeds, lambda model, given: self.run(model, given, self.cpu))
            if flat.model is self.model:
                return self, flat
            other = self._once(
                flat.model.files.key, lambda: Reference(flat.model, self.cpu, self.memory, self.chosen, self.session)
            )
            other._loaded = self._loaded
            other.hold(self.runtime, other.model, always=True)
            return other, replace(flat, model=other.model)

        return self.once_for("inlined", feeds, make)

    def types(self) -> dict[str, str]:
        """The type of every inner value that is a tensor."""
        return self._once("types", lambda: {name: dtype for name, dtype in self._kinds().items() if dtype})

    def out_of_reach(self, target: Target) -> set[str]:
        """The inner values that the target cannot be fed or give back. A model cut there throws for that alone."""
        return {name for name, dtype in self._kinds().items() if not dtype or dtype.startswith(target.unfed_types)}

    def _kinds(self) -> dict[str, str | None]:
        """Each inner value's type, or None if it is no tensor. The runtime is asked, as it knows contrib operators."""

        def learn() -> dict[str, str | None]:
            names = [name for node in self.model.nodes for name in walk.writes(node)]
            files = self.hold(self.cpu, self.exposed(names))
            tries = retry_if_lost(lambda: Run(self.cpu.load(files, UNOPTIMISED)), lambda run: run.lost)
            loaded = answered(self.cpu, tries[-1]).loaded
            specs = loaded.outputs if loaded.ok else self.model.inferred.values()
            inner = set(names)
            return {spec.name: spec.dtype for spec in specs if (spec.dtype or loaded.ok) and spec.name in inner}

        return self._once("kinds", learn)

    def exposed(self, names: Iterable[str]) -> Model:
        ordered = tuple(sorted(names))
        return self._once(ordered, lambda: derive.without_idle_dropout(derive.expose(self.model, ordered)))

    def slices(self, feeds: Tensors) -> list[list[onnx.NodeProto]]:
        """The nodes in runs whose inputs and outputs fit the memory. A node that alone does not gets a run."""
        if len(self.model.nodes) == 1:
            return [self.model.nodes]
        types = self.types()
        counts = self.once_for("element counts", feeds, lambda: self._element_counts(feeds))
        sizes = {
            name: counts.get(name, 0) * dtypes.dtype_of(dtype).itemsize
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
                held = set()
                used = 0
            used += sum(sizes.get(name, 0) for name in own - held)
            held |= own
            slices[-1].append(node)
        return slices

    def _element_counts(self, feeds: Tensors) -> dict[str, int]:
        """By the model's own shapes where they tell of every float, which saves a large model a session and a run."""
        types = self.types()
        counts = element_counts(self.model, types, feeds)
        if all(name in counts for name, dtype in types.items() if "float" in dtype) and counts:
            return counts
        measuring = self._once("measuring", lambda: derive.measure(self.model, types))
        shapes = (self.run(measuring, feeds, self.cpu) if types else None) or {}
        return {name.removesuffix(derive.REPLAYED): math.prod(map(int, shape)) for name, shape in shapes.items()}

    def around(self, nodes: Iterable[onnx.NodeProto], target: Target) -> set[str]:
        """The inner tensors that the nodes read and write, as far as the target can give them back."""
        types = self.types()
        names = {name for node in nodes for name in (*walk.reads(node), *walk.writes(node))}
        names &= self.model.live & types.keys()
        return {name for name in names if not types[name].startswith(target.unfed_types)}

    def inner(self, names: Iterable[str], feeds: Tensors) -> dict[str, Array]:
        """The inputs, and what the reference itself computes for these tensors, if it can. Later nodes do not run."""
        wanted = sorted(set(names) & self.types().keys())
        if not wanted:
            return dict(feeds)
        part = derive.cut_out(self.model, walk.upstream(self.model.nodes, wanted), feeds, wanted, embed=False)
        return {**feeds, **(self.run(part.model, part.feeds) or {})}

    def cut(self, nodes: Sequence[onnx.NodeProto], feeds: Tensors, target: Target) -> ModelWithFeeds | None:
        """Some nodes as a model. What the others made is fed from the reference's run; None if that cannot be had."""
        hidden = self.out_of_reach(target)
        needed = [name for name in derive.needs(nodes) if name not in self.model.constants]
        tensors = self.inner(set(needed) - hidden, feeds)
        outputs = [name for name in derive.ends(self.model, nodes) if name not in hidden]
        return derive.cut_out(self.model, nodes, tensors, outputs) if outputs and tensors.keys() >= {*needed} else None

    def replay(self, nodes: Sequence[onnx.NodeProto], tensors: Tensors, *, absolute: bool = False) -> dict[str, Array]:
        """Each node's outputs, from its inputs in `tensors` or their `absolute` values, as far as it can be run."""
        feeds = {name: tensors[name] for node in nodes for name in walk.reads(node) if name in tensors}
        model = partial(derive.side_by_side, self.model, nodes, feeds, absolute=absolute)
        outputs = self.run(model(), feeds) if nodes else {}
        if outputs is None and len(nodes) > 1:
            halves = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
            return {name: x for half in halves for name, x in self.replay(half, tensors, absolute=absolute).items()}
        if outputs is not None:
            return {name.removesuffix(derive.REPLAYED): array for name, array in outputs.items()}
        wide = {name.removesuffix(derive.REPLAYED): x for name, x in (self.run(model(wide=True), feeds) or {}).items()}
        return {name: x.astype(dtypes.dtype_of(self.types().get(name, x.dtype.name))) for name, x in wide.items()}

    def throws_on(self, node: onnx.NodeProto, feeds: Tensors) -> bool:
        """Whether the CPU has a kernel for the node, and that kernel rejects these inputs."""
        alone = derive.side_by_side(self.model, [node], feeds)
        run = attempt(self.cpu, Job(self.hold(self.cpu, alone), feeds, UNOPTIMISED))
        return run.loaded.ok and run.refused_inputs

    def fed(self, values: Tensors, feeds: Tensors) -> dict[str, Array]:
        """The outputs, as far as they can be computed, when inner tensors get these values."""
        part = derive.feed_in(self.model, feeds, values)
        if not part.model.outputs:
            return dict(values)
        inner = self._to_expose_in(part.model)
        outputs = self.run(derive.expose(part.model, inner) if inner else part.model, part.feeds) or {}
        return {**values, **{name: array for name, array in outputs.items() if name not in inner}}

    def _to_expose_in(self, derived: Model) -> set[str]:
        """Where the plain graph runs wrongly, a model that is made from it may too."""
        if not self.exposed_to_be_right:
            return set()
        inner = {name for node in derived.nodes for name in node.output} - {spec.name for spec in derived.outputs}
        return inner.intersection(self.exposed_to_be_right)

    def note_plain_run(self, feeds: Tensors, outputs: Tensors) -> None:
        """Spares later runs of the model on these inputs. For outputs that are held anyway."""
        self._plain_runs[id(feeds)] = (feeds, outputs)

    def plain_outputs(self, feeds: Tensors) -> Tensors | None:
        """The outputs of the model as it is. None where it is refused."""
        known = self._plain_runs.get(id(feeds))
        return known[1] if known else self.run(self.model, feeds)

    def outputs_on(self, feeds: Tensors) -> Tensors | None:
        """The model's own outputs, with tensors exposed if its plain graph runs wrongly. None where it is refused."""
        if not self.exposed_to_be_right:
            return self.plain_outputs(feeds)
        outputs = self.run(self.exposed(self.exposed_to_be_right), feeds)
        return outputs and {spec.name: outputs[spec.name].copy() for spec in self.model.outputs}

    def distrust_plain_runs(self, inner: Collection[str]) -> None:
        """From now on, noise is measured with these tensors exposed. The plain graph runs wrongly."""
        with self._lock:
            self.exposed_to_be_right = self.exposed_to_be_right or inner

    def run_nudged(self, feeds: Tensors, seed: int, by: float = 0.0) -> Tensors | None:
        """The outputs after a nudge, with tensors exposed if the plain graph runs wrongly."""
        model, nudged = nudging.nudged_model(self.model, feeds, seed, by)
        if inner := self.exposed_to_be_right:
            model = derive.expose(model, inner)
        outputs = self.run(model, nudged)
        if model is not self.model:  # Each holds all the weights.
            self.runtime.release(model.files)
        if outputs and inner:
            return {spec.name: outputs[spec.name].copy() for spec in self.model.outputs}
        return outputs
