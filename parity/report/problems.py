"""What is wrong with a case, in words: the few of a headline, and the sentences of a table's row."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from parity.records.results import Culprit, OutputDiff, TargetResult
from parity.records.status import Status, passes
from parity.report import wording
from parity.report.case_view import CaseView

_PROBLEMS_SHOWN = 3
_NODES_NAMED = 3
_ON_TARGETS = "on targets"  # Marks a problem that is told with its targets, unlike one of the model itself.
_WITHOUT_A_NODE: dict[Status, str] = {
    "error": "it does not run",
    "mismatch": "outputs are wrong",
    "fallback": "too much falls back to the CPU",
    "untestable": "it could not be tested",
}


def summary(case: CaseView) -> str:
    """What follows the case's name in a headline, as "Conv 'stem' gives wrong values on web"."""
    if passes(case.verdict):
        return _agreement(case)

    def phrase(spec: str, target: TargetResult) -> tuple[str, str]:
        if blameless := wording.no_targets_fault(target):
            return blameless, ""
        return _counted(case.culprits_of(spec)) or _nodes_at_fault(case, spec, target) or _symptom(target), _ON_TARGETS

    problems = _by_problem(case, phrase)
    return "; ".join(f"{what} on {specs}" if kind == _ON_TARGETS else what for what, specs, kind in problems)


def _counted(culprits: Sequence[Culprit]) -> str:
    """Several culprits by their number, since their names follow the headline. Empty for fewer."""
    if len(culprits) < 2:
        return ""
    operators = {culprit.op for culprit in culprits}
    kind = f"{operators.pop()} nodes" if len(operators) == 1 else "nodes"
    return f"{len(culprits)} {kind} {'fail' if any(each.throws for each in culprits) else 'give wrong values'}"


def cause(case: CaseView, *, with_source: bool = True) -> str:
    """A sentence for each thing that is wrong, with its targets. For a pass it is the first warning, or nothing."""

    def sentence(spec: str, target: TargetResult) -> tuple[str, str] | None:
        if not passes(target.status) and case.culprits_of(spec):
            return _nodes_at_fault(case, spec, target), f"{_source_clause(case, spec)}." if with_source else "."
        return _finding_or_output(target)

    problems = _by_problem(case, sentence)
    shown = problems[:1] if passes(case.verdict) else problems
    return " ".join(f"{before} on {specs}{after}" for before, specs, after in shown)


def at_fault(culprits: Sequence[Culprit], *, named: int) -> str:
    """As "Conv 'stem' gives wrong values". Past `named` nodes, only the first is named."""
    several = len(set(map(wording.culprit_name, culprits))) > 1
    if any(each.throws for each in culprits):
        verb = "fail" if several else "fails"
    else:
        verb = "give wrong values" if several else "gives wrong values"
    return f"{wording.culprit_names(culprits, named)} {verb}"


def worst_output(target: TargetResult) -> OutputDiff | None:
    wrong = [output for output in target.outputs if output.status == "mismatch"]
    return max(wrong, key=lambda output: output.error or 0.0, default=None)


def _by_problem(
    case: CaseView, words: Callable[[str, TargetResult], tuple[str, str] | None]
) -> list[tuple[str, str, str]]:
    """`words` gives what goes before and after a target's name. Targets with the same words are listed together."""
    specs_of: dict[tuple[str, str], list[str]] = {}
    for spec, target in case.to_explain.items():
        if found := words(spec, target):
            specs_of.setdefault(found, []).append(spec)
    shown = list(specs_of.items())[:_PROBLEMS_SHOWN]
    return [(before, wording.rows_text(specs, in_full=True), after) for (before, after), specs in shown]


def _agreement(case: CaseView) -> str:
    meaning = wording.meaning(case.verdict, case.runs)
    if meaning != wording.MEANINGS[case.verdict]:
        return meaning
    references = {run.reference for run in case.runs}
    if len(references) > 1 or references == {"none"}:
        return meaning
    (reference,) = references
    expected = {"cpu": "the CPU's", "stored": "the stored outputs"}.get(reference, f"those of {reference}")
    if case.verdict == "match":
        return f"outputs agree with {expected}"
    return f"outputs agree with {expected}, but for rounding"


def _nodes_at_fault(case: CaseView, spec: str, target: TargetResult) -> str:
    """The culprits or else the nodes that fail together, with what they do. Empty where there are neither."""
    if culprits := case.culprits_of(spec):
        return at_fault(culprits, named=_NODES_NAMED)
    nodes = next((seen.what for seen in case.subgraphs if spec in seen.where), None)
    if not nodes:
        return ""
    if len(nodes) == 1:
        return f"{nodes[0]} {'fails' if target.status == 'error' else 'gives wrong values'} in this graph"
    names = wording.listed(nodes) if len(nodes) <= _NODES_NAMED else wording.plural(len(nodes), "node")
    return f"{names} {'fail' if target.status == 'error' else 'give wrong values'} together"


def _source_clause(case: CaseView, spec: str) -> str:
    source = case.culprits_of(spec)[0].source
    return f" ({wording.source_place(source)})" if source and source.file else ""


def _symptom(target: TargetResult) -> str:
    output = worst_output(target)
    if target.status == "mismatch" and output:
        return f"output '{output.name}' is wrong"
    return _WITHOUT_A_NODE[target.status]


def _finding_or_output(target: TargetResult) -> tuple[str, str] | None:
    finding = wording.cause_of(target) or next((each for each in target.findings if each.severity != "info"), None)
    tells_why = finding and finding.severity == "error" and finding.code != "unexplained"
    output = worst_output(target)
    if output and target.status == "mismatch" and not tells_why:
        return f"Output '{output.name}'", f": {wording.output_text(output)}."
    return (finding.code, f": {finding.message}") if finding else None
