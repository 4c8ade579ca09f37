"""Faults that need their context: they vanish when tensors are exposed, as those of fusion or buffer reuse do."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import onnx

from parity.graph import derive
from parity.graph.nudging import nudged_model
from parity.judge.compare import distance
from parity.judge.limits import CLOSER_WHEN_EXPOSED, MATCH, MODEL_MOVEMENTS
from parity.locate.bench import UNOPTIMISED, Bench
from parity.locate.replay import Replayed, for_replay, judge_nodes
from parity.model import walk
from parity.model.model import Model
from parity.records.jobs import Job, SessionOptions, Tensors
from parity.targets.base import Target

_REPEATS = 4
_SHRINK_SECONDS = 120
_EMBEDDED_UP_TO = 2**26


def cured_by_exposing(
    bench: Bench, found: Replayed, errors: dict[str, float], feeds: Tensors, reference: Tensors
) -> list[str]:
    """The outputs that the exposed run got 100 times closer, and that are further off than rounding moves them."""
    closer = [
        name
        for name, error in errors.items()
        if any(distance(run[name], reference[name]) * CLOSER_WHEN_EXPOSED < error for run in found.exposed_outputs)
    ]
    return [name for name in closer if errors[name] > MODEL_MOVEMENTS * bench.movement(feeds).get(name, 0.0)]


def repeats(bench: Bench, target: Target, feeds: Tensors, options: SessionOptions, outputs: Collection[str]) -> bool:
    """Whether exposing cures these outputs on nudged inputs too. A sensitive model jumps by chance."""
    names = [name for name, dtype in bench.types().items() if not dtype.startswith(target.unfed_types)]
    for seed in range(_REPEATS):
        model, nudged = nudged_model(bench.model, feeds, seed)
        reference = bench.run_nudged(feeds, seed)
        plain = target.run(Job(bench.hold(target, model), nudged, options)).sound_outputs
        if not reference or not plain or all(distance(plain[name], reference[name]) <= MATCH for name in outputs):
            return False
        exposed = target.run_once(Job(derive.expose(model, names).files, nudged, for_replay(options))).sound_outputs
        if not exposed or not any(
            distance(exposed[name], reference[name]) * CLOSER_WHEN_EXPOSED < distance(plain[name], reference[name])
            for name in outputs
        ):
            return False
    return True


@dataclass(frozen=True)
class Part:
    model: Model
    feeds: Tensors


def cut(model: Model, nodes: Sequence[onnx.NodeProto], tensors: Tensors) -> Part:
    part, feeds = derive.cut_out(model, nodes, tensors)
    return Part(derive.self_contained(part) if part.files.size <= _EMBEDDED_UP_TO else part, feeds)


def fails_alone(bench: Bench, target: Target, options: SessionOptions, name: str, inputs: Tensors) -> bool:
    """Whether a node is wrong, or throws, as a model of its own."""
    part = cut(bench.model, [bench.model.node(name)], inputs)
    outputs = target.run_once(Job(part.model.files, part.feeds, replace(options, placement=False))).sound_outputs
    found = Replayed(bench.model)
    if outputs is not None:
        judge_nodes(bench, part.model.nodes, {**part.feeds, **outputs}, found, target.id)
    return outputs is None or bool(found.culprits)


class Shrinker:
    """Drops nodes while the rest still fails. What a dropped node made is fed from the CPU's run."""

    def __init__(self, bench: Bench, target: Target, feeds: Tensors, options: SessionOptions, error: float) -> None:
        self._bench, self._target, self._feeds = bench, target, feeds
        self._options = replace(options, placement=False)
        self._bar = max(MATCH, min(error, 1.0) / 10)

    def fails(self, part: Part, options: SessionOptions | None = None) -> bool:
        expected = self._bench.cpu.run_once(Job(part.model.files, part.feeds, UNOPTIMISED)).outputs
        got = self._target.run_once(Job(part.model.files, part.feeds, options or self._options)).sound_outputs
        return bool(got and expected and any(distance(got[name], expected[name]) > self._bar for name in expected))

    def fails_afresh(self, part: Part) -> bool:
        """A used worker's caches can make a part fail that is right alone."""
        used = self._target.runs > 0
        if not self.fails(part):
            return False
        if used:
            self._target.refresh()
        return not used or self.fails(part)

    def cured_without_optimisation(self, part: Part) -> bool:
        self._target.refresh()
        return not self.fails(part, replace(self._options, opt_level="disabled"))

    def shrink(self) -> Part:
        """The smallest failing part found in two minutes."""
        model, deadline = self._bench.model, time.monotonic() + _SHRINK_SECONDS
        nodes, best = model.nodes, Part(model, self._feeds)
        chunk = len(nodes) // 2
        while chunk:
            start = 0
            while start < len(nodes) and time.monotonic() < deadline:
                rest = nodes[:start] + nodes[start + chunk :]
                if rest and (part := self._part(rest)) and self.fails_afresh(part):
                    nodes, best = rest, part
                else:
                    start += chunk
            chunk = min(chunk // 2, len(nodes) // 2) or int(chunk > 1)
        return best

    def _part(self, nodes: Sequence[onnx.NodeProto]) -> Part | None:
        model, types = self._bench.model, self._bench.types()
        needed = [name for name in derive.needs(nodes) if name not in model.constants]
        ends = {name for node in nodes for name in walk.writes(node)} - {n for node in nodes for n in walk.reads(node)}
        tensors = self._bench.inner({*needed, *ends} & types.keys(), self._feeds)
        return cut(model, nodes, tensors) if all(name in tensors for name in needed) else None
