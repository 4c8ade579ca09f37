"""`fix --from`: the culprits of a result from another device, which may be right on this one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from parity.checking.case import PreparedCase
from parity.graph.rewrites import Cost, Draft, ModelChange, Replacement, Rule, rules_for
from parity.model import walk
from parity.model.model import Model, attributes
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.fixing import Fix, FixedTarget, Left, Standing
from parity.records.jobs import Case
from parity.records.lists import first_few
from parity.records.options import Options
from parity.records.results import CaseResult, Culprit, Result
from parity.records.serial import to_plain
from parity.records.status import worst
from parity.report.next_steps import command_for, without_flags
from parity.targets.spec import parse_spec
from parity.workflows.faults.fix.survey import Survey

# The file is a stranger's, so a build that it names by a path is not run.
_RELEASED_BUILD = re.compile(r"web:(webgpu|jspi|jsep|wasm)@\d+\.\d+\.\d+(-[\w.-]+)?")


class Reported:
    """What the result at `path` says of one case. Raises UsageError if it names no culprit there."""

    def __init__(self, path: Path, case: Case) -> None:
        file_list.reads(path, "the result from another device")
        result = Result.load(path)
        runs = _runs_of(case, result, path)
        self._path = path
        self._case = case
        self._device = result.visits[0].device if result.visits else path.stem
        self._verdict = worst(run.verdict for run in runs)
        self._culprits = [culprit for run in runs for culprit in run.culprits]
        self._failing_here: set[tuple[str, str]] = set()  # Each node, with the build.
        if not self._culprits:
            raise UsageError(
                f"{path} names no culprit, so there is nothing to rewrite. Its verdict is `{self._verdict}`. "
                f"See why with: parity report {path}"
            )

    @property
    def _builds(self) -> list[str]:
        """The specs of the released web builds that failed there."""
        return list(filter(_RELEASED_BUILD.fullmatch, dict.fromkeys(each.target for each in self._culprits)))

    def with_its_builds(self, options: Options) -> Options:
        """The options, with the builds that failed there in place of a bare `web`."""
        if "web" not in options.targets or not self._builds:
            return options
        others = [spec for spec in options.targets if spec != "web"]
        return replace(options, targets=tuple(dict.fromkeys([*self._builds, *others])))

    def require_nodes_in(self, model: Model) -> None:
        nodes = list(walk.nested(model.proto.graph.node))
        for function in model.proto.functions:
            nodes += walk.nested(function.node)
        for culprit in self._culprits:
            namesakes = [node for node in nodes if (node.name, node.op_type) == (culprit.node, culprit.op)]
            if not any(to_plain(attributes(node)) == to_plain(culprit.attributes) for node in namesakes):
                raise UsageError(
                    f"{self._path} blames {culprit.op} '{culprit.node}', which {self._case.name} does not have in that "
                    "form. Give the very model that the result is of."
                )

    def note_what_fails_here(self, first: Survey) -> None:
        for _, outcome, _ in first.wrong():
            self._failing_here |= set(map(_node_and_build, outcome.culprits))

    def outstanding(self, survey: Survey) -> set[str]:
        """The culprits that this version has not rewritten."""
        return {each.node for each in self._culprits} - {each.node for each in survey.rewrites}

    def rewritten(self, survey: Survey) -> ModelChange | None:
        """Each culprit that is right here, by the rule that is most likely to avoid its kernel."""
        names = self.outstanding(survey) - survey.culprits
        if not names:
            return None
        draft = survey.draft()
        operators = {each.node: each.op for each in self._culprits if each.node in names}
        rules = {name: _likeliest_rule(survey, draft, name, op) for name, op in operators.items()}
        return survey.applied((name, rule) for name, rule in rules.items() if rule)

    def told_in(self, fixed: Fix, prepared: PreparedCase) -> Fix:
        """The result with what is left or unproven for the other device, and the command that would prove it."""
        rewritten = {each.node for each in fixed.rewrites}
        elsewhere = {each.node: each for each in self._culprits if _node_and_build(each) not in self._failing_here}
        unproven = [name for name in elsewhere if name in rewritten]
        reason = "It fails only on that device, and no rewrite of it was kept."
        left = [Left(name, each.op, reason, self._device) for name, each in elsewhere.items() if name not in rewritten]
        if fixed.changed and fixed.written:
            fixed = replace(fixed, prove_with=self._export_command(fixed, prepared))
        if not elsewhere:
            return fixed
        row = FixedTarget(self._device, self._device, Standing(self._verdict), Standing("untestable"))
        notes = list(fixed.notes)
        if unproven:
            nodes = first_few([f"'{name}'" for name in unproven], 3)
            notes.append(f"Unproven: {nodes} did not fail here, so only {self._device} can show that it is mended.")
        return replace(
            fixed,
            before=worst((fixed.before, self._verdict)),
            after=worst((fixed.after, self._verdict if left else "untestable")),
            left=(*fixed.left, *left),
            targets=(*fixed.targets, row),
            notes=tuple(notes),
            unproven=tuple(unproven),
        )

    def _export_command(self, fixed: Fix, prepared: PreparedCase) -> str:
        specs = self._builds or [spec for spec in prepared.options.targets if _is_plain_web(spec)]
        arguments = without_flags(fixed.arguments or (fixed.path,), "--as", "--explore")
        return command_for("export", arguments, specs, "--out", "site")


def _is_plain_web(spec: str) -> bool:
    return parse_spec(spec).kind == "web" and not parse_spec(spec).played_as


def _runs_of(case: Case, result: Result, path: Path) -> Sequence[CaseResult]:
    """The result's runs of this case. If it has only one case, that may have any name."""
    names = list(dict.fromkeys(run.name for run in result.cases))
    namesakes = [name for name in names if PurePosixPath(name).name == PurePosixPath(case.name).name]
    fitting = [case.name] if case.name in names else namesakes or names
    if len(fitting) != 1:
        raise UsageError(f"Cannot tell which case of {path} is {case.name}. It has: {first_few(names, 5) or 'none'}.")
    return [run for run in result.cases if run.name == fitting[0]]


def _node_and_build(culprit: Culprit) -> tuple[str, str]:
    """An own web build goes by its variant alone, since a site does not publish its path."""
    build = culprit.target.partition(" as ")[0]
    if build.startswith("web:") and not _RELEASED_BUILD.fullmatch(build):
        build = build.partition("@")[0]
    return culprit.node, build


def _likeliest_rule(survey: Survey, draft: Draft, name: str, op: str) -> Rule | None:
    rules = (rule for rule in rules_for(op) if rule.cost is not Cost.APART and (name, rule.name) not in survey.refused)
    offers = [offer for rule in rules for offer in draft.offers(rule, name)[:1]]
    return min(offers, key=_preference).rule if offers else None


def _preference(offer: Replacement) -> tuple[bool, bool, bool, int]:
    """Nothing tells what about the node the device gets wrong, so a rewrite without its operator comes first."""
    keeps_operator = offer.op in offer.after.operators
    return offer.rule.cost is Cost.LAST_RESORT, keeps_operator, not offer.rule.exact, len(offer.after.nodes)
