"""`parity fix`: rewrite what fails, prove the result, and hand back a file."""

from __future__ import annotations

import os
import shutil
import statistics
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import onnx.inliner

from parity.checker import Checker, engine_of
from parity.checking.case import PreparedCase
from parity.checking.engine import Engine
from parity.diagnose.placement import summarise
from parity.graph.rewrites import RULES, saving, whole
from parity.locate.outcome import NO_NODE
from parity.locate.reference import lenient
from parity.locate.retry import NoAnswerError
from parity.model import walk
from parity.model.cases import Inputs, ModelLike, one_case
from parity.model.model import Model
from parity.model.reading import weight_locations
from parity.model.skeleton import read_skeleton
from parity.records.errors import UsageError
from parity.records.files import require_writable, same_file
from parity.records.fixing import Fix, FixedTarget, Rewrite, Standing
from parity.records.jobs import Case, Job
from parity.records.keywords import CheckOptions
from parity.records.options import Options
from parity.targets.base import Target
from parity.workflows.faults.fix.context import Context
from parity.workflows.faults.fix.culprits import Culprits
from parity.workflows.faults.fix.leftovers import left_in
from parity.workflows.faults.fix.moves import moved
from parity.workflows.faults.fix.original import Original
from parity.workflows.faults.fix.survey import Change, Survey

_NOT_FOR_CHECKS: dict[str, Any] = {"repro": None, "explore": None, "original": None, "min_cosine": {}, "min_top1": {}}
_ROUNDS = 8
_TIMED = {"count": 20, "seconds": 2}


def fix(
    model: ModelLike,
    out: str | os.PathLike[str],
    inputs: Inputs | None = None,
    *,
    gpu: bool = False,
    **options: Unpack[CheckOptions],
) -> Fix:
    """Writes to `out` a model that works on every target, as far as rewrites can. `gpu` also moves work off the CPU."""
    with Checker(**options) as checker:
        engine = engine_of(checker)
        return fix_model(engine, model, out, inputs, engine.options, gpu=gpu)


def fix_model(
    engine: Engine,
    given: ModelLike,
    out: str | os.PathLike[str],
    inputs: Inputs | None,
    options: Options,
    *,
    gpu: bool = False,
    must_fit: Options | None = None,
) -> Fix:
    require_writable(out)
    options = engine.pool.with_project_builds(options)
    with engine.working(options) as targets:
        case = one_case(given)
        prepared = engine.prepare(
            case, replace(options, **_NOT_FOR_CHECKS), inputs, must_fit=replace(must_fit or options, **_NOT_FOR_CHECKS)
        )
        _require_apart(case, prepared.model, Path(out))
        with _staging(Path(out)) as folder:
            search = _Search(engine, prepared, targets, folder / Path(out).name, gpu=gpu, least=options.min_cosine)
            best = search.best()
            fixed = search.described(best, str(out))
            staged = search.files.get(best) or _copied(case, prepared.model, search.next_file())
            search.close()
            weights = weight_locations(staged)
            for name in weights:
                staged.with_name(name).replace(Path(out).with_name(name))
            staged.replace(Path(out).resolve())
    return replace(fixed, weights=tuple(weights), versions=dict(engine.versions))


class _Search:
    """Goes from version to version. Each is written to a file of its own, and that file is what is checked."""

    def __init__(
        self,
        engine: Engine,
        case: PreparedCase,
        targets: list[Target],
        path: Path,
        *,
        gpu: bool,
        least: Mapping[str, float],
    ) -> None:
        self._engine, self._case, self._targets, self._gpu = engine, case, targets, gpu
        self._path, self._least, self._culprits = path, least, Culprits()
        self._cosines: dict[Survey, float | None] = {}
        self._notes: list[str] = []
        self.files: dict[Survey, Path] = {}
        self._first = Survey(case, targets)

    def best(self) -> Survey:
        versions = [self._first]
        try:
            for _ in range(_ROUNDS):
                changes = (change for change in self._changes(versions[-1]) if change and change.rewrites)
                if not (version := next(filter(None, (self._checked(versions[-1], each) for each in changes)), None)):
                    break
                versions.append(version)
        except NoAnswerError as error:
            self._notes.append(f"The search ended early, as a step could not run: {error}")
        # A mended node may have hidden the next fault. Other rewrites stay only if they make the model better.
        first = self._first.culprits
        return min(
            versions, key=lambda each: (each.badness(), len(first & each.origins), self._gpu * _work_on_cpu(each))
        )

    def _changes(self, survey: Survey) -> Iterator[Change | None]:
        """What to try next, in order."""
        wrong, model = list(survey.wrong()), survey.model
        if any(outcome.has("invalid-model") for _, outcome, _ in wrong):
            matched, nodes = whole.with_types_matched(model)
            yield Change(matched, tuple(Rewrite(node.name, node.op_type, "match-types", False) for node in nodes))
            return
        if self._gpu:
            yield moved(survey, inexact=True)
        in_graph = {node.name for node in walk.nested(model.nodes)}
        if model.proto.functions and survey.culprits - in_graph:
            inlined = Model(onnx.inliner.inline_local_functions(model.proto), model.weight_files)
            if len(inlined.proto.functions) < len(model.proto.functions):
                yield Change(inlined, (Rewrite("", "", "inline-functions", True),))
        yield (change := self._culprits.mended(survey))
        while unsound := self._unsound(survey, change):  # One such rewrite must not cost the others their place.
            self._culprits.unsound |= unsound
            yield (change := self._culprits.mended(survey))
        if not self._gpu and "fallback" in survey.statuses.values():
            yield moved(survey, inexact=False)
        searched = {target for target, outcome, _ in wrong if outcome.culprits}
        for target, outcome, sequence in wrong:
            hopeless = outcome.has(*NO_NODE) or outcome.expected.contradicted or outcome.expected.outputs is None
            if target not in searched and not hopeless:
                searched.add(target)
                yield Context(survey, target, outcome, sequence).mended()

    def _unsound(self, survey: Survey, change: Change) -> set[Rewrite]:
        """Of the change that was just refused, the rewrites that alone make the model another one."""
        notes = {}
        for rewrite in change.rewrites:
            model = survey.applied([(rewrite.node, RULES[rewrite.rule])]).model
            exact = all(each.exact for each in (*survey.rewrites, rewrite))
            if objection := self._original.nearness(model, exact=exact).objection:
                notes[rewrite] = f"Not kept: {rewrite.rule}, as {objection}."
        if notes:
            self._notes[-1:] = notes.values()  # The refusal named the sound rules too.
        return set(notes)

    @cached_property
    def _original(self) -> Original:
        return Original(self._case, self._least)

    def _checked(self, last: Survey, change: Change) -> Survey | None:
        """None where the new model is not what the old one was."""
        rewrites, path = (*last.rewrites, *change.rewrites), self.next_file()
        saving.save(change.model, path)
        model, exact = self._engine.read(path, self._case.options), all(each.exact for each in rewrites)
        self._case.progress("comparing the new model with the old")
        nearness = self._original.nearness(model, exact=exact)
        if nearness.objection:
            rules = ", ".join(dict.fromkeys(each.rule for each in change.rewrites))
            self._notes.append(f"Not kept: {rules}, as {nearness.objection}.")
            return None
        data_sets = self._original.data_sets
        if not exact and not any(each.contradicted for each in self._case.all_expected()):
            data_sets = [replace(each, expected=None) for each in data_sets]  # They are the old model's.
        last.close()
        for target in self._targets:
            target.refresh()  # A shader that a try left in the cache could make a wrong node pass.
        case = PreparedCase(
            self._case.name, model, data_sets, self._case.options, self._engine.pool, self._case.progress
        )
        survey = Survey(case, self._targets, rewrites)
        self.files[survey], self._cosines[survey] = path, nearness.cosine
        return survey

    def close(self) -> None:
        """Not on an interruption, when it would wait for the job that a worker is in."""
        for survey in (self._first, *self.files):
            survey.close()

    def next_file(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._path.parent)) / self._path.name

    def described(self, best: Survey, out: str) -> Fix:
        notes, first = list(dict.fromkeys(self._notes)), self._first
        if best is not first and not self._original.loads:
            notes.append("The CPU does not run the old model, so the new one could not be held against it.")
        if self._gpu:
            work = (node for each in best.testable if (placed := best.placement(each)) for node in placed.beyond_shapes)
            if staying := summarise(dict.fromkeys(work)):
                notes.append(f"No rewrite took these off the CPU: {staying}.")
        timed = self._gpu and best is not first
        if timed and any(target.adapter and target.adapter.software for target in self._targets):
            notes.append("A software adapter ran the shaders on the CPU, so the times say nothing of a GPU.")
        targets = (
            FixedTarget(spec, target.id, *(_standing(each, target, timed=timed) for each in (first, best)))
            for spec, target in zip(self._case.options.targets, self._targets, strict=True)
        )
        left = tuple(left_in(best, self._culprits.tried, gpu=self._gpu))
        fixed = Fix(out, best is not first, first.verdict, best.verdict, best.rewrites, left, self._cosines.get(best))
        return replace(fixed, targets=tuple(targets), notes=tuple(notes))


def _work_on_cpu(survey: Survey) -> int:
    return sum(survey.standing(target).on_cpu or 0 for target in survey.testable)


def _standing(survey: Survey, target: Target, *, timed: bool) -> Standing:
    standing, case = survey.standing(target), survey.case
    if not timed or standing.status in ("error", "untestable"):
        return standing
    case.progress(f"timing on {target.id}")
    job = Job(case.model.files, case.data_sets[0].feeds, lenient(case.session))
    target.run(job)  # It compiles the shaders.
    times = target.run_once(replace(job, extra={"repeat": _TIMED})).extra.get("times")
    return replace(standing, median_ms=statistics.median(times) if times else None)


def _require_apart(case: Case, model: Model, out: Path) -> None:
    if not model.has_graph:
        raise UsageError(
            f"{case.name} is an .ort file, which cannot be rewritten. Fix the .onnx that it was made from."
        )
    if out.exists() and not out.is_file():
        raise UsageError(f"Cannot write {out}: it is not a regular file.")
    for path in (out, *map(out.with_name, saving.weight_names(model, out.name).values())):
        if any(same_file(path, own) for own in model.weight_files.values()):
            raise UsageError(f"{path} belongs to the model, and fix never changes its input. Give --out another name.")


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """Beside the result, so that a rename can put it in place whole."""
    try:
        out.resolve().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".parity-", dir=out.resolve().parent, ignore_cleanup_errors=True
        ) as folder:
            yield Path(folder)
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}.") from error


def _copied(case: Case, model: Model, path: Path) -> Path:
    """Byte for byte, unless its files of weights need their new names."""
    if isinstance(case.model, bytes):
        path.write_bytes(case.model)
    elif saving.weight_names(model, path.name):
        saving.save(Model(read_skeleton(case.model), model.weight_files), path)
    else:
        shutil.copyfile(case.model, path)
    return path
