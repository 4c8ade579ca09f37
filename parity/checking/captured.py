"""The verdict on outputs that an app got. There is no worker to run anything on, so replay is the only proof."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import onnx

from parity.checking.case import PreparedCase
from parity.graph.inline import Inlined
from parity.judge.compare import compare_all
from parity.judge.facts import CANNOT_TELL, Answer, Facts
from parity.judge.output import hides_errors, outputs_of
from parity.locate.examine import Examiner
from parity.locate.outcome import Outcome, incomplete
from parity.locate.replay import Replayed, judge_nodes
from parity.locate.rerun import Setup
from parity.locate.retry import NoAnswerError
from parity.locate.suspect import Proof, ref_of
from parity.records.codes import Property, codes_with
from parity.records.jobs import DataSet, Loaded, Run
from parity.records.watching import PAGE_VALUES

CAPTURED = PAGE_VALUES


def captured_outcome(case: PreparedCase, data_set: DataSet, of_targets: Sequence[Outcome]) -> Outcome:
    observed = data_set.observed or {}
    expected = case.expected(data_set)
    if expected.outputs:
        expected = replace(expected, outputs={name: x for name, x in expected.outputs.items() if name in observed})
    examiner = Examiner(Setup(case.reference, case.reference.runtime, case.session, case.options))
    outcome = examiner.compare(data_set.feeds, expected, Run(Loaded(ok=True), observed))
    if not examiner.wants_replay(outcome):
        return examiner.measure(outcome)

    simple = [node for node in case.model.nodes if len(list(case.model.inside(node))) == 1]  # No If is ever to blame.
    twin = next((other for other in of_targets if _has_the_same_values(outcome, other)), None)
    can_name_the_node = len(simple) == len(case.model.nodes) == 1
    if twin and not (twin.wrong and can_name_the_node):
        return _judged_like(outcome, twin)
    return examiner.measure(_replayed(case, outcome, simple))


def _replayed(case: PreparedCase, captured: Outcome, nodes: Sequence[onnx.NodeProto]) -> Outcome:
    """Judges those of the nodes whose tensors are all at hand."""
    observed = captured.run.outputs or {}
    found = Replayed(Inlined(case.model, captured.feeds), expected=captured.expected_in_doubt)
    found.note_exposed_run(observed)
    try:
        judge_nodes(case.reference, nodes, {**captured.feeds, **observed}, found, CAPTURED)
    except NoAnswerError as error:
        return captured.with_facts(replay=CANNOT_TELL).with_notes(incomplete("Replay", error))
    if not found.suspects and found.judged < len(case.model.nodes):
        return captured
    proofs = {ref_of(each.node): Proof(Answer.FAILS, each, each.fault) for each in found.suspects}
    return replace(captured, replayed=found, proofs=proofs)


def _has_the_same_values(captured: Outcome, other: Outcome) -> bool:
    if not other.compared or other.answer is CANNOT_TELL:
        return False
    theirs = {output.name: other.compared[output.name] for output in captured.facts.outputs}
    return all(
        diff.status == "match" and not hides_errors(diff) for diff in compare_all(captured.compared or {}, theirs)
    )


def _judged_like(captured: Outcome, twin: Outcome) -> Outcome:
    """A target that gave the same values has been examined in full."""
    judged = {output.name: output for output in twin.decision.outputs}
    outputs = tuple(judged[each.name] if each.in_doubt else each.diff for each in outputs_of(captured.facts))
    causes = [finding for finding in twin.findings if finding.code in codes_with(Property.EXPLAINS_VALUES)]
    return replace(captured, facts=Facts(None, outputs, findings=(*captured.facts.findings, *causes)))
