"""From version to version of the model, each proven against the last and checked on every target."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from parity.checking.case import PreparedCase
from parity.checking.engine import Engine
from parity.graph.rewrites import RULES, ModelChange, saving, whole
from parity.locate.reference import UNOPTIMISED, lenient
from parity.locate.retry import NoAnswerError
from parity.model import walk
from parity.model.model import Model
from parity.records.codes import Property, codes_with
from parity.records.fixing import Rewrite
from parity.records.jobs import Job, SessionOptions, Tensors
from parity.records.lists import first_few
from parity.targets.base import Target
from parity.workflows.faults.fix import genai_folder, provenance
from parity.workflows.faults.fix.context import Context
from parity.workflows.faults.fix.culprits import Culprits
from parity.workflows.faults.fix.moves import moved
from parity.workflows.faults.fix.original import OldModel
from parity.workflows.faults.fix.proof import RewriteProof
from parity.workflows.faults.fix.reported import Reported
from parity.workflows.faults.fix.survey import Survey

_ROUNDS = 8
Strategy = Callable[[], ModelChange | None]  # Called again after a refusal, and then does without what was refused.


class Search:
    """Each version is written to a file of its own in `folder`, and that file is what is checked."""

    def __init__(
        self,
        engine: Engine,
        case: PreparedCase,
        targets: list[Target],
        folder: Path,
        weight_names: Mapping[str, str],
        *,
        gpu: bool,
        least_cosine: Mapping[str, float],
        reported: Reported | None = None,
    ) -> None:
        self._engine = engine
        self._case = case
        self._targets = targets
        self._folder = folder
        self._weight_names = weight_names
        self._gpu = gpu
        self._least_cosine = least_cosine
        self._reported = reported
        self._refused: set[tuple[str, str]] = set()
        self.culprits = Culprits()
        self.cosines: dict[Survey, float | None] = {}
        self.files: dict[Survey, Path] = {}
        self.notes: list[str] = []
        self.first = Survey(case, targets, self._refused)
        if reported:
            reported.note_what_fails_here(self.first)

    def best(self) -> Survey:
        versions = [self.first]
        try:
            for _ in range(_ROUNDS):
                tries = (self._version_by(versions[-1], each) for each in self._strategies(versions[-1]))
                if not (version := next(filter(None, tries), None)):
                    break
                versions.append(version)
        except NoAnswerError as error:
            self.notes.append(f"The search ended early, as a step could not run: {error}")
        return min(versions, key=self._rank)

    def close(self) -> None:
        """Not on an interruption, when it would wait for the job that a worker is in."""
        for survey in (self.first, *self.files):
            survey.close()

    def next_file(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder)) / "model.onnx"

    @cached_property
    def original(self) -> OldModel:
        return OldModel(self._case, self._least_cosine)

    @cached_property
    def _proof(self) -> RewriteProof:
        case = self._case
        cpu = partial(self._run, case.reference.cpu, UNOPTIMISED)
        targets = {each.id: partial(self._run, each, lenient(case.session)) for each in self.first.testable}
        return RewriteProof(case.model, [each.feeds for each in case.data_sets], case.options, cpu, targets)

    def _run(self, target: Target, session: SessionOptions, model: Model, feeds: Tensors) -> Tensors | None:
        """A kernel that crashes on an awkward input has refused it. One that hangs ends the search."""
        run = target.run(Job(self._case.reference.hold(target, model), feeds, session))
        if run.saw("timeout", "unavailable"):
            raise NoAnswerError(f"{target.id}: {run.failure}")
        return run.sound_outputs

    def _rank(self, survey: Survey) -> tuple[object, ...]:
        """A mended node may have hidden the next fault. Other rewrites stay only if they make the model better."""
        on_cpu = sum(survey.standing(target).on_cpu or 0 for target in survey.testable) if self._gpu else 0
        return survey.badness(), len(self.first.culprits & survey.origins), len(self._outstanding(survey)), on_cpu

    def _outstanding(self, survey: Survey) -> set[str]:
        """Another device's culprits that this version still has."""
        return self._reported.outstanding(survey) if self._reported else set()

    def _strategies(self, survey: Survey) -> Iterator[Strategy]:
        """What to try next, in order."""
        if any(outcome.has("invalid-model") for _, outcome, _ in survey.wrong()):
            yield partial(_made_valid, survey.model)
            return
        if self._gpu:
            yield partial(moved, survey, inexact=True)
        if (survey.culprits | self._outstanding(survey)) - {node.name for node in walk.nested(survey.model.nodes)}:
            yield partial(whole.with_functions_inlined, survey.model)
        yield partial(self.culprits.mended, survey)
        if self._reported:
            yield partial(self._reported.rewritten, survey)
        if not self._gpu and "fallback" in survey.statuses.values():
            yield partial(moved, survey, inexact=False)
        yield from _searches_in_context(survey)

    def _version_by(self, last: Survey, strategy: Strategy) -> Survey | None:
        """One rewrite that is refused gives way to the next, and costs no other node its own."""
        while (change := strategy()) and change.rewrites:
            if self._refuses_nodes(change):
                continue
            rewrites = (*last.rewrites, *change.rewrites)
            path = self.next_file()
            names = self._weight_names if last is self.first else {}
            saving.save(provenance.without_record(change.model), path, names)
            genai_folder.describe_version(self._case.model, path)
            model = self._engine.read(path, self._case.options)
            self._case.progress("comparing the new model with the old")
            nearness = self.original.nearness(model, exact=all(each.exact for each in rewrites))
            if not nearness.objection:
                version = self._surveyed(last, model, rewrites)
                self.files[version] = path
                self.cosines[version] = nearness.cosine
                return version
            if not self._refuses_in_the_model(last, change):
                rules = ", ".join(dict.fromkeys(each.rule for each in change.rewrites))
                self.notes.append(f"Not kept: {rules}, as {nearness.objection}.")
                return None
        return None

    def _refuses_nodes(self, change: ModelChange) -> bool:
        self._case.progress("trying each rewritten node against the original")
        objections = self._proof.objections(change.replacements)
        self._refuse({(each.node, each.rule.name): why for each, why in objections.items()})
        return bool(objections)

    def _refuses_in_the_model(self, last: Survey, change: ModelChange) -> bool:
        """Of the rewrites of culprits, those that by themselves make the whole model another one."""
        objections = {}
        for each in (each for each in change.rewrites if each.node in last.culprits and each.rule in RULES):
            model = last.applied([(each.node, RULES[each.rule])]).model
            exact = all(rewrite.exact for rewrite in (*last.rewrites, each))
            if objection := self.original.nearness(model, exact=exact).objection:
                objections[each.node, each.rule] = objection
        self._refuse(objections)
        return bool(objections)

    def _refuse(self, objections: Mapping[tuple[str, str], str]) -> None:
        self._refused.update(objections)
        for rule in dict.fromkeys(rule for _, rule in objections):
            nodes = [node for node, each in objections if each == rule]
            names = first_few([f"'{node}'" for node in nodes], 2)
            self.notes.append(f"Not kept: {rule} for {names}, as {objections[nodes[0], rule]}.")

    def _surveyed(self, last: Survey, model: Model, rewrites: Sequence[Rewrite]) -> Survey:
        old = self._case
        data_sets = self.original.data_sets
        if not all(each.exact for each in rewrites) and not any(each.contradicted for each in old.all_expected()):
            data_sets = [replace(each, expected=None) for each in data_sets]  # They are the old model's.
        last.close()
        for target in self._targets:
            target.refresh()  # A shader that a try left in the cache could make a wrong node pass.
        case = PreparedCase(old.name, model, data_sets, old.options, self._engine.pool, old.progress)
        return Survey(case, self._targets, self._refused, rewrites)


def _searches_in_context(survey: Survey) -> Iterator[Strategy]:
    """One for each target that is wrong with no culprit."""
    searched = {target for target, outcome, _ in survey.wrong() if outcome.culprits}
    for target, outcome, sequence in survey.wrong():
        hopeless = (
            outcome.has(*codes_with(Property.NO_NODE))
            or outcome.expected.contradicted
            or outcome.expected.outputs is None
        )
        if target not in searched and not hopeless:
            searched.add(target)
            yield Context(survey, target, outcome, sequence).mended


def _made_valid(model: Model) -> ModelChange:
    """Mends what float16 converters leave behind."""
    change = whole.in_order(model)
    return change.then(whole.with_types_matched(change.model))
