"""What a check is about: the model, its data sets, and the reference for each."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from parity.judge.compare import compare_all, distance_of
from parity.judge.decide import decide, says_nothing
from parity.judge.limits import base_envelope
from parity.locate.bench import UNOPTIMISED, Bench
from parity.model.made_up import InputMaker
from parity.model.model import Model
from parity.model.sizes import LARGE, SMALL, Sizes
from parity.model.spool import Spool
from parity.model.traits import traits_of
from parity.records.jobs import DataSet, Job, Run, SessionOptions, Tensors
from parity.records.options import Options
from parity.records.results import Finding
from parity.records.status import passes
from parity.targets.base import Target
from parity.targets.ep_options import captures_graph

_HELD_IN_MEMORY = 3  # So many data sets are never worth spooling.
_CAPTURED_RUNS = 3
_REAL_INPUTS = "Give real inputs with -i, or sizes and values with --shape, --dim and --range."


@dataclass(frozen=True)
class Reference:
    name: str
    outputs: Tensors | None
    findings: tuple[Finding, ...] = ()
    usable: bool = True  # False where the inputs themselves test nothing.


def session_options(options: Options) -> SessionOptions:
    io = "gpu" if captures_graph(options.ep_options) and options.io == "cpu" else options.io
    return SessionOptions(options.opt_level, options.ep_options, options.session_config, io)


class Subject:
    """Data sets and references are worked out once, by whichever thread asks first."""

    def __init__(
        self,
        model: Model,
        given: Sequence[DataSet],
        options: Options,
        cpu: Target,
        chosen: Target | None = None,
        progress: Callable[[str], None] = lambda text: None,
    ) -> None:
        """`chosen` is the target that the user made the reference."""
        self.model, self.options, self.progress = model, options, progress
        self.traits = traits_of(model)
        self.session = session_options(options)
        self.bench = Bench(cpu, model, options.replay_memory)
        self._given, self._chosen = given, chosen
        self._spool = Spool() if max(len(given), options.runs) > _HELD_IN_MEMORY else None
        self._data_sets: Sequence[DataSet] | None = None
        self._runs: dict[int, Run] = {}
        self._references: dict[int, Reference] = {}
        self._making, self._referring = threading.Lock(), threading.Lock()

    def keep(self, run: Run) -> Run:
        return replace(run, outputs=self._spool.keep(run.outputs)) if self._spool and run.outputs else run

    @property
    def data_sets(self) -> Sequence[DataSet]:
        with self._making:
            if self._data_sets is None:
                self._data_sets = self._with_repeats(self._completed())
            return self._data_sets

    def reference(self, data_set: DataSet) -> Reference:
        with self._referring:
            if data_set.number not in self._references:
                run = self._runs.pop(data_set.number, None) or self._run(data_set)
                self._references[data_set.number] = self._reference(data_set, run)
            return self._references[data_set.number]

    def references(self) -> list[Reference]:
        return [self.reference(data_set) for data_set in self.data_sets]

    def _run(self, data_set: DataSet) -> Run:
        target = self._chosen or self.bench.cpu
        if self.unfed_by(target):
            return Run(target.load(self.model.files, UNOPTIMISED))
        plain = self._chosen is None or self._chosen.id == "cpu"
        options = UNOPTIMISED if plain else replace(self.session, placement=False)
        run = target.run(job := Job(self.model.files, data_set.feeds, options))
        # A worker that died while idle must not pass for a model that has no reference.
        return self.keep(target.run(job) if any(event.kind == "crash" for event in run.evidence) else run)

    def unfed_by(self, target: Target) -> str | None:
        """An input or output of a type that the target cannot be given or give back."""
        for spec in (*self.model.inputs, *self.model.outputs):
            if spec.dtype.startswith(target.unfed_types) if spec.dtype else self.model.is_container(spec.name):
                return f"'{spec.name}' is of type {spec.dtype or 'sequence, map or optional'}"
        return None

    def _completed(self) -> Sequence[DataSet]:
        def complete(data_set: DataSet) -> bool:
            return all(spec.name in data_set.feeds for spec in self.model.inputs)

        given = self._given or [DataSet(0, {}, {})]
        if all(map(complete, given)):
            return given
        maker = InputMaker(self.model, self.options)
        # Outputs that were stored belong to inputs that are gone.
        blank = [each if complete(each) else replace(each, expected=None, observed=None) for each in given]
        if len(blank) > 1:
            return [each if complete(each) else self._made(maker, each, each.number, SMALL)[0] for each in blank]
        first, sizes = self._made(maker, blank[0], 0, SMALL)
        if self._runs[0].outputs is None and self._runs[0].loaded.ok:
            return [first]
        made, grown = [first], sizes if captures_graph(self.options.ep_options) else LARGE
        for number in range(1, self.options.runs):
            data_set, _ = self._made(maker, blank[0], number, grown if number % 3 == 2 else sizes)
            if self._runs[number].outputs is None and self._runs[number].loaded.ok:
                del self._runs[number]
                made[-1] = replace(made[-1], notes=(*made[-1].notes, *data_set.notes[len(blank[0].notes) :]))
            else:
                made.append(data_set)
        return made

    def _made(self, maker: InputMaker, given: DataSet, number: int, wanted: Sizes) -> tuple[DataSet, Sizes]:
        """In the first sizes that the reference takes; if it takes none, in the first that were tried."""
        tried: list[tuple[DataSet, Sizes, Run]] = []
        for sizes, data_set in maker.attempts(given, number, wanted):
            tried.append((data_set, sizes, run := self._run(data_set)))
            if not _rejects(run):
                break
        rejected = [_shapes_text(each) for each, _, run in tried if _rejects(run)]
        data_set, sizes, self._runs[number] = tried[0 if len(rejected) == len(tried) else -1]
        note = [f"The reference rejected these made-up sizes: {'; '.join(rejected)}."] if rejected else []
        return replace(data_set, notes=(*data_set.notes, *note)), sizes

    def _with_repeats(self, data_sets: Sequence[DataSet]) -> Sequence[DataSet]:
        """A captured graph shows its faults only when it is replayed on other values."""
        if not captures_graph(self.options.ep_options) or len(data_sets) >= _CAPTURED_RUNS:
            return data_sets
        last = data_sets[-1]
        notes = ("Graph capture needs three runs, so the inputs' values were rotated for more.",)
        return [
            *data_sets,
            *(
                DataSet(
                    last.number + shift,
                    {name: np.roll(array, shift) for name, array in last.feeds.items()},
                    dict.fromkeys(last.feeds, "made-up"),
                    notes=notes,
                )
                for shift in range(1, _CAPTURED_RUNS - len(data_sets) + 1)
            ),
        ]

    def _reference(self, data_set: DataSet, run: Run) -> Reference:
        computed = run.sound_outputs
        if data_set.expected and self._chosen is None:
            # An output with no stored value is still judged, against the CPU.
            outputs = {**(computed or {}), **data_set.expected}
            return Reference("stored", outputs, self._contradiction(computed, data_set.expected))
        name = self._chosen.id if self._chosen else "cpu"
        if computed is None and data_set.made_up and _rejects(run):
            message = "The reference rejected every made-up input."
            finding = Finding("needs-inputs", "error", message, _REAL_INPUTS, (run.failure,))
            return Reference("none", None, (finding,), usable=False)
        if computed is None:
            message = f"The reference ({name}) cannot run this, so targets are held only against each other."
            fix = "Store the expected outputs in a case folder, or pick another --reference."
            return Reference("none", None, (Finding("no-reference", "warning", message, fix, (run.failure,)),))
        if data_set.made_up and says_nothing(computed):
            message = "Made-up inputs give only empty or NaN outputs, which test nothing."
            return Reference(name, computed, (Finding("needs-inputs", "error", message, _REAL_INPUTS),), usable=False)
        return Reference(name, computed)

    def _contradiction(self, computed: Tensors | None, stored: Tensors) -> tuple[Finding, ...]:
        outputs = decide(compare_all(computed, stored), self.traits).outputs if computed else ()
        far = (each for each in outputs if not passes(each.status) and each.name not in self.traits.random_outputs)
        names = ", ".join(f"'{output.name}'" for output in far if distance_of(output) > base_envelope(self.traits))
        if not names:
            return ()
        message = f"The CPU provider contradicts the stored {names}."
        return (Finding("reference-differs", "warning", message, "Check that the stored outputs are this model's."),)


def _rejects(run: Run) -> bool:
    """The inputs were refused. A hang or crash says nothing against them."""
    return any(event.kind == "thrown" for event in run.events)


def _shapes_text(data_set: DataSet) -> str:
    made = [name for name, source in data_set.sources.items() if source == "made-up"]
    shown = [f"{name} {list(data_set.feeds[name].shape)}" for name in made[:3]]
    return ", ".join(shown) + (", ..." if len(made) > 3 else "")
