"""A case made ready to run: its model, its data sets, and what each should give."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from parity.checking.expected import expected_from
from parity.checking.made_up_runs import MadeUpRuns
from parity.locate.reference import UNOPTIMISED, Reference
from parity.locate.retry import run_twice_if_lost
from parity.model.model import Model
from parity.model.naming import without_made_up_names
from parity.model.spool import Spool
from parity.model.traits import traits_of
from parity.model.validity import operands_of_invalid_node, why_invalid
from parity.records.jobs import DataSet, Expected, Job, Run, SessionOptions
from parity.records.options import Options
from parity.records.results import Finding
from parity.targets.base import Target
from parity.targets.ep_options import captures_graph
from parity.targets.pool import Pool

_HELD_IN_MEMORY = 3  # So many data sets are never worth spooling.
_CAPTURED_RUNS = 3


@dataclass(frozen=True)
class Original:
    """The model that an export was made from."""

    name: str
    run: Callable[[DataSet], Run]
    reference: Reference | None = None  # Of its model. None where only its outputs are at hand.


def session_options(options: Options, model: Model) -> SessionOptions:
    """What the user asked for, laid over what the model's genai_config.json does."""
    ep_options = {**(model.genai.provider_options if model.genai else {}), **options.ep_options}
    config = {**(model.genai.session_config if model.genai else {}), **options.session_config}
    io = "gpu" if captures_graph(options.ep_options) and options.io == "cpu" else options.io
    return SessionOptions(options.opt_level, ep_options, config, io)


class PreparedCase:
    """Data sets and what they should give are worked out once, by whichever thread asks first."""

    def __init__(
        self,
        name: str,
        model: Model,
        given: Sequence[DataSet],
        options: Options,
        pool: Pool,
        progress: Callable[[str], None] = lambda text: None,
        original: Original | None = None,
        arguments: tuple[str, ...] = (),
    ) -> None:
        self.name = name
        self.model = model
        self.options = options
        self.progress = progress
        self.original = original  # Where the model is also to be judged as an export.
        self.arguments = arguments  # What repeats the case on the command line.
        self.traits = traits_of(model)
        self.session, self.option_findings = without_made_up_names(session_options(options, model), model)
        chosen = pool.reference(options.reference, options) if options.reference else None
        self.reference = Reference(model, pool.cpu_reference(options), options.replay_memory, chosen, self.session)
        self._given = given
        self._pool = pool
        self._spool = Spool() if max(len(given), options.runs) > _HELD_IN_MEMORY else None
        self._data_sets: Sequence[DataSet] | None = None
        self._runs: dict[int, Run] = {}
        self._hung: Run | None = None
        self._expected: dict[int, Expected] = {}
        self._making = threading.Lock()
        self._referring = threading.Lock()

    def spare(self, spec: str, beside: Target) -> Target:
        """A worker that only one target's follow-ups use."""
        return self._pool.spare(spec, self.options, beside)

    def keep(self, run: Run) -> Run:
        return replace(run, outputs=self._spool.keep(run.outputs)) if self._spool and run.outputs else run

    @property
    def data_sets(self) -> Sequence[DataSet]:
        with self._making:
            if self._data_sets is None:
                self._data_sets = self._with_repeats(self._completed())
            return self._data_sets

    def add(self, further: Sequence[DataSet]) -> None:
        self._data_sets = [*self.data_sets, *further]

    def expected(self, data_set: DataSet) -> Expected:
        with self._referring:
            if data_set.number not in self._expected:
                run = self._runs.pop(data_set.number, None) or self._run(data_set)
                if run.sound_outputs and not data_set.expected:
                    self.reference.note_plain_run(data_set.feeds, run.sound_outputs)
                self._expected[data_set.number] = expected_from(self.reference, data_set, run)
            return self._expected[data_set.number]

    def all_expected(self) -> list[Expected]:
        return [self.expected(data_set) for data_set in self.data_sets]

    @cached_property
    def invalid(self) -> Finding | None:
        """The finding for a model that the CPU does not load, and that breaks the rules of ONNX or of an operator."""
        cpu = Run(self.reference.cpu.load(self.model.files, UNOPTIMISED))
        error = why_invalid(self.model, cpu.failure) if cpu.saw("thrown") else None
        if not error:
            return None
        fix = "Export or convert it again. `parity fix MODEL --out FILE` mends the type errors of float16 converters."
        parts = ("The file itself is at fault.", operands_of_invalid_node(self.model, error), f"ONNX says: {error}")
        return Finding("invalid-model", "error", " ".join(filter(None, parts)), fix)

    def _run(self, data_set: DataSet) -> Run:
        target = self.reference.runtime
        session = self.reference.session
        if self.unfed_by(target):
            return Run(target.load(self.model.files, session))
        run = self._hung or run_twice_if_lost(target, Job(self.model.files, data_set.feeds, session))
        if run.saw("timeout"):
            self._hung = run  # Two hangs are waited for, and not two for each data set.
        return self.keep(run)

    def unfed_by(self, target: Target) -> str | None:
        """An input or output of a type that the target cannot be given or give back."""
        for spec in (*self.model.inputs, *self.model.outputs):
            if spec.dtype.startswith(target.unfed_types) if spec.dtype else self.model.is_container(spec.name):
                return f"'{spec.name}' is of type {spec.dtype or 'sequence, map or optional'}"
        return None

    def _completed(self) -> Sequence[DataSet]:
        given = self._given or [DataSet(0, {}, {})]
        if all(spec.name in data_set.feeds for data_set in given for spec in self.model.inputs):
            return given
        made_up = MadeUpRuns(self.reference, self.options, self._run)
        data_sets = made_up.completed(given)
        self._runs = made_up.runs
        return data_sets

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
