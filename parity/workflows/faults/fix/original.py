"""Holding a new model against the old one on the CPU: on the given inputs, and on fresh ones of other sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from parity.checking.case import PreparedCase
from parity.judge.facts import Answer
from parity.judge.likeness import likeness
from parity.locate.oracle import Oracle
from parity.locate.reference import UNOPTIMISED
from parity.model.made_up import InputMaker
from parity.model.model import Model
from parity.records.jobs import DataSet, Expected, Tensors
from parity.records.lists import first_few
from parity.records.options import EVERY_OUTPUT
from parity.workflows.faults.fix.proof.probes import MOST_BYTES, on_other_branches, smallest

LEAST_COSINE = 0.98


@dataclass(frozen=True)
class Nearness:
    cosine: float | None
    objection: str = ""  # Why the new model will not do.


class OldModel:
    """`data_sets` are the case's own and the fresh ones that the model takes."""

    def __init__(self, case: PreparedCase, least: Mapping[str, float]) -> None:
        self._case = case
        self._least = {EVERY_OUTPUT: LEAST_COSINE, **least}
        self.data_sets = [replace(each, observed=None) for each in case.data_sets]
        self._outputs = [self._run(case.model, each.feeds) for each in self.data_sets]
        self.loads = any(outputs is not None for outputs in self._outputs)
        for data_set in self._fresh() if self.loads else ():
            outputs = self._run(case.model, data_set.feeds)
            if outputs is not None and any((array == array).any() for array in outputs.values()):
                self.data_sets.append(replace(data_set, number=self.data_sets[-1].number + 1))
                self._outputs.append(outputs)
        flipped = on_other_branches(self.data_sets[0].feeds) if self.loads else []
        taken = ((feeds, self._run(case.model, feeds)) for feeds in flipped)
        self._other_branches = [(feeds, outputs) for feeds, outputs in taken if outputs is not None]

    def nearness(self, model: Model, *, exact: bool) -> Nearness:
        case = self._case
        cosines = []
        for feeds, outputs in self._other_branches:
            if objection := self._objection(model, feeds, outputs, self._run(model, feeds), exact=exact):
                return Nearness(None, objection)
        for data_set, old in zip(self.data_sets, self._outputs, strict=True):
            if old is None:
                continue
            new = self._run(model, data_set.feeds)
            if objection := self._objection(model, data_set.feeds, old, new, exact=exact):
                return Nearness(None, objection)
            assert new is not None
            for name in (name for name in old if name not in case.traits.random_outputs):
                found = likeness(name, new[name], old[name])
                least = self._least.get(name, self._least[EVERY_OUTPUT])
                if not exact and found.cosine < least:
                    told = found.defect or f"has a cosine of {found.cosine:.4f} to the old one"
                    where = f"on {'made-up' if data_set.made_up else 'the given'} {_shapes_text(data_set.feeds)}"
                    return Nearness(None, f"the new '{name}' {told} {where}, and --min-cosine is {least:g}")
                cosines.append(found.cosine)
        return Nearness(min(cosines, default=None))

    def _objection(self, model: Model, feeds: Tensors, old: Tensors, new: Tensors | None, *, exact: bool) -> str:
        if new is None:
            return f"the CPU refuses the result on {_shapes_text(feeds)}"
        if not exact or all(np.array_equal(new[name], array) for name, array in old.items()):
            return ""
        case = self._case
        oracle = Oracle(case.reference, case.reference.cpu, UNOPTIMISED, case.options)
        if oracle.judge(model, feeds, expected=Expected("cpu", old), confirm=False).answer is Answer.PASSES:
            return ""
        return f"the result is not the same on the CPU, on {_shapes_text(feeds)}"

    def _run(self, model: Model, feeds: Tensors) -> Tensors | None:
        return self._case.reference.run(model, feeds, self._case.reference.cpu)

    def _fresh(self) -> Iterator[DataSet]:
        """From the smallest data set: each free size one more, and twice as large, for a model that needs multiples."""
        case = self._case
        maker = InputMaker(case.model, replace(case.options, shapes={}, dims={}, seed=case.options.seed + 1))
        feeds = smallest([each.feeds for each in self.data_sets])
        blank = DataSet(0, {}, {})
        if not (free := maker.free_dims(blank)):
            # Indices mean something that made-up ones would not.
            kept = {name: array for name, array in feeds.items() if array.dtype.name in ("int32", "int64", "object")}
            blank = DataSet(0, kept, dict.fromkeys(kept, "caller"))
        if any(spec.shape is None or spec.dtype in (None, "string") for spec in case.model.inputs):
            return
        sizes = {dim.key: feeds[dim.input].shape[dim.axis] for dim in free}
        grown = [{key: size + 1 for key, size in sizes.items()}, {key: 2 * size for key, size in sizes.items()}]
        for number, dims in enumerate(grown[: 1 + (grown[0] != grown[1])]):
            if sum(array.nbytes for array in feeds.values()) * 2 ** (len(free) * number) <= MOST_BYTES:
                yield maker.completed(blank, number, maker.shapes(blank, dims), "ordinary")


def _shapes_text(feeds: Tensors) -> str:
    return first_few([f"{name} {list(array.shape)}" for name, array in feeds.items()], 1)
