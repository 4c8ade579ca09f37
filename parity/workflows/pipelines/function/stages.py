"""The stages of a pipeline, and what the passes over it share."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from parity.checking.case import session_options
from parity.checking.engine import Engine
from parity.locate.reference import UNOPTIMISED, Reference
from parity.locate.retry import run_twice_if_lost
from parity.locate.unstable import SteadyRuns
from parity.model.cases import find_cases
from parity.model.model import Model
from parity.model.spool import Spool
from parity.records.errors import UsageError, unknown_name
from parity.records.jobs import Case, Expected, Job, Run, SessionOptions, Tensors
from parity.records.options import Options
from parity.targets.base import Target

DEVICES = ("gpu", "cpu")


@dataclass(frozen=True, eq=False)
class Stage:
    """One model on one device."""

    name: str
    source: Path | bytes
    model: Model
    device: str
    session: SessionOptions


class PipelineContext:
    """What all passes of one check share: the options, the reference, and the stages that the function has named.

    `scores` is set where the function writes a text: it names the output whose last row chooses each token.
    """

    def __init__(self, engine: Engine, options: Options, scores: str | None = None) -> None:
        self.scores = scores
        self.engine = engine
        self.options = options
        self.reference = engine.pool.cpu_reference(options)
        if options.reference:
            self.reference = engine.pool.reference(options.reference, options)
        self.spool = Spool()
        self._cases_by_path: dict[tuple[Path, str], Case] = {}
        self._stages: dict[tuple[Path | bytes, str], Stage] = {}
        self._pinned_in: set[Target] = set()
        self._references: dict[Stage, Reference] = {}
        self._steady_runs: dict[Stage, SteadyRuns] = {}

    def stage(self, model: Any, device: Any, keep: Sequence[str] = ()) -> Stage:
        """Return the stage for the arguments of a call of `run`. Its first call makes it, and fixes its `keep`."""
        if device is None:
            device = "gpu"
        if device not in DEVICES:
            raise unknown_name("device", str(device), DEVICES)
        case = self._case(model)
        source = case.model.resolve() if isinstance(case.model, Path) else case.model
        if (source, device) not in self._stages:
            stage = self._new_stage(case, device, keep)
            self._stages[source, device] = stage
            self._references[stage] = self._new_reference(stage)
            self._steady_runs[stage] = SteadyRuns(self._references[stage], self._reference_session(stage))
        return self._stages[source, device]

    def _new_stage(self, case: Case, device: str, keep: Sequence[str]) -> Stage:
        taken = {stage.name.lower() for stage in self._stages.values()}
        name = next(name for name in _candidate_names(case, device) if name.lower() not in taken)
        model = self.engine.read(case.model, self.options)
        # A browser fixes where outputs go when it loads a model.
        extra = {"keep": list(keep)} if keep else {}
        session = replace(self._session_options(model, device), extra=extra)
        return Stage(name, case.model, model, device, session)

    def _case(self, model: Any) -> Case:
        """Find the model. A path is looked up only once, as `run` may be called thousands of times."""
        if not isinstance(model, str | os.PathLike):
            return _single_case(model)
        key = (Path.cwd(), os.fspath(model))
        if key not in self._cases_by_path:
            self._cases_by_path[key] = _single_case(model)
        return self._cases_by_path[key]

    def _session_options(self, model: Model, device: str) -> SessionOptions:
        asked = session_options(self.options, model)
        if device != "cpu":
            return asked
        config = {key: value for key, value in asked.session_config.items() if "cpu_ep_fallback" not in key}
        return SessionOptions(asked.opt_level, session_config=config, on_cpu=True)

    def _new_reference(self, stage: Stage) -> Reference:
        cpu = self.engine.pool.cpu_reference(self.options)
        chosen = self.reference if self.options.reference else None
        return Reference(
            stage.model, cpu, self.options.replay_memory, chosen, session_options(self.options, stage.model)
        )

    def reference_of(self, stage: Stage) -> Reference:
        """All passes share it, so that what it has loaded and measured serves them all."""
        return self._references[stage]

    def record(self, stage: Stage, feeds: Tensors) -> Run:
        """Run a call on the reference. A text is shown to the user, so there the reference is first held to itself."""
        self.pin(stage, self.reference)
        if self.scores:
            return self._steady_runs[stage].run(feeds)
        return run_twice_if_lost(self.reference, Job(stage.model.files, feeds, self._reference_session(stage)))

    def recorded(self, stage: Stage, outputs: Tensors | None) -> Expected:
        return Expected(self.reference.id, outputs, findings=self._steady_runs[stage].findings)

    def _reference_session(self, stage: Stage) -> SessionOptions:
        if self.reference.id == "cpu":
            return UNOPTIMISED
        return replace(stage.session, placement=False)

    def pin(self, stage: Stage, target: Target) -> None:
        """Keep the stage loaded in the target, however many other models are loaded after it."""
        target.pinned.add(stage.model.files.key)
        self._pinned_in.add(target)

    def unpin(self) -> None:
        for target in self._pinned_in:
            target.pinned.clear()


def _single_case(model: Any) -> Case:
    first, *others = find_cases(model)
    if others:
        raise UsageError(f"`run` takes one model, and {model} is a folder of cases.")
    return first


def _candidate_names(case: Case, device: str) -> Iterator[str]:
    """Yield names for a stage without end, the best first."""
    best, *longer = _own_names(case)
    yield best
    if device == "cpu":
        yield f"{best} (cpu)"
    yield from longer
    for number in itertools.count(2):
        yield f"{best} ({number})"


def _own_names(case: Case) -> list[str]:
    """For a lone file, return the shortest end of its path that says something, and then that with one more folder."""
    if case.folder or isinstance(case.model, bytes):
        return [case.name]
    parts = case.model.absolute().parts[1:]
    needs_its_folder = case.model.stem.lower() == "model" and len(parts) > 1
    shortest = 2 if needs_its_folder else 1
    return ["/".join(parts[-count:]) for count in (shortest, shortest + 1) if count <= len(parts)]
