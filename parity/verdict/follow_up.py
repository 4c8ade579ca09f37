"""What is done about a wrong result: its dependence on order, the node, a way out, and a reproduction."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from parity.judge.compare import distance_of
from parity.judge.limits import base_envelope
from parity.locate.context import Shrinker, fails_alone
from parity.locate.operators import SOFTWARE_ADAPTER_FAULTS
from parity.locate.repro import Reproducer, Reproduction
from parity.locate.thrower import find_thrower
from parity.records.jobs import DataSet, Job, SessionOptions
from parity.records.results import Culprit, Finding
from parity.records.status import passes
from parity.targets.base import Target
from parity.targets.ep_options import captures_graph
from parity.verdict.examine import Examiner, Outcome
from parity.verdict.subject import Subject
from parity.verdict.way_out import way_out

_RUNS_ALONE, _CONFIRMED_ALONE = 3, 8
# Failures of the page, the device or the model as a whole, which no search can pin on a node.
_NO_NODE = {"timeout", "device-lost", "model-version", "external-data", "error-scope-device", "graph-capture"}
_NO_NODE |= {"asyncify-missing"}


class FollowUp:
    def __init__(self, subject: Subject, target: Target, session: SessionOptions, examiner: Examiner) -> None:
        self._subject, self._target, self._session, self._examiner = subject, target, session, examiner
        folder = subject.options.repro
        self._reproducer = Reproducer(subject.bench, target, session, Path(folder)) if folder else None
        self._followed: set[str] = set()  # A fault that several data sets share is followed up once.
        self._alone_left = self._new_sessions_left = _RUNS_ALONE

    def on(self, outcomes: list[Outcome]) -> list[Outcome]:
        return [self._one(position, outcome) for position, outcome in enumerate(outcomes)]

    def _first_time(self, fault: str) -> bool:
        new = fault not in self._followed
        self._followed.add(fault)
        return new

    def _one(self, position: int, outcome: Outcome) -> Outcome:
        data_set = self._subject.data_sets[position]
        if any(finding.code in _NO_NODE for finding in outcome.findings):
            return outcome
        advice = None
        if outcome.wrong and self._right_alone(position, data_set, outcome):
            outcome = self._order_dependent(position, outcome)
        elif position and self._drifts_only_in_sequence(data_set, outcome):
            outputs = (
                replace(each, status="mismatch") if each.status == "rounding" else each for each in outcome.outputs
            )
            findings = (finding for finding in outcome.findings if finding.code != "amplified")
            outcome = replace(outcome, values="mismatch", outputs=tuple(outputs), findings=tuple(findings))
            outcome = self._order_dependent(position, outcome)
        elif outcome.values == "error" and self._may_search():
            self._subject.progress(f"looking for the node that fails on {self._target.id}")
            found = find_thrower(self._subject.bench, self._target, outcome.run, data_set.feeds, self._session)
            outcome = replace(outcome, replayed=found if found.culprits else None)
        elif self._new_culprits(outcome):
            advice = self._way_out(position, outcome)  # Now, while the worker still has its shaders compiled.
            if not self._wrong_alone(outcome):
                self._target.refresh()
                outcome, advice = (
                    self._examiner.in_full(data_set, self._examiner.at_a_glance(data_set, outcome.run)),
                    None,
                )
        if outcome.needs_context:
            return self._shrunk(data_set, outcome)
        outcome = _on_software(outcome)
        if not (new := self._new_culprits(outcome)):
            return outcome
        self._followed.update(f"node {culprit.node}" for culprit in new)
        outcome = outcome.noting(*filter(None, [advice or self._way_out(position, outcome)]))
        return self._reproduced(position, outcome, new) if self._reproducer else outcome

    def _new_culprits(self, outcome: Outcome) -> list[Culprit]:
        return [culprit for culprit in outcome.culprits if f"node {culprit.node}" not in self._followed]

    def _wrong_alone(self, outcome: Outcome) -> bool:
        """A shader that the fused model left in the worker's cache can make a sound node look wrong."""
        assert outcome.replayed is not None
        self._subject.progress(f"confirming the culprits on a fresh {self._target.id}")
        self._target.refresh()
        return all(
            fails_alone(
                self._subject.bench,
                self._target,
                self._session,
                culprit.node,
                outcome.replayed.culprit_inputs[culprit.node],
            )
            for culprit in self._new_culprits(outcome)[:_CONFIRMED_ALONE]
        )

    def _way_out(self, position: int, outcome: Outcome) -> Finding | None:
        sequence, nodes = self._subject.data_sets[: position + 1], [culprit.node for culprit in outcome.culprits]
        on_cpu = {each.node for each in outcome.placement.cpu_nodes} if outcome.placement else set()
        if not outcome.wrong or on_cpu.issuperset(nodes):
            return None
        return way_out(self._subject, self._target, self._session, sequence, nodes)

    def _may_search(self) -> bool:
        wanted = self._subject.options.replay != "never" and self._subject.model.has_graph
        return wanted and self._first_time("error")

    def _right_alone(self, position: int, data_set: DataSet, outcome: Outcome) -> bool:
        """Whether the data set passes as a fresh worker's first run."""
        if position == 0 or not self._alone_left or not outcome.run.loaded.ok:
            self._alone_left = 0  # What is wrong from the first run on does not depend on order.
            return False
        self._subject.progress(f"running data set {data_set.number} alone on {self._target.id}")
        self._target.refresh()
        run = self._target.run(Job(self._subject.model.files, data_set.feeds, self._session))
        alone = self._examiner.at_a_glance(data_set, run)
        unchanged = list(map(distance_of, alone.outputs)) == list(map(distance_of, outcome.outputs))
        right = not (unchanged and alone.outputs) and passes(self._examiner.in_full(data_set, alone).values)
        self._alone_left = self._alone_left - 1 if right else 0
        if right:  # What this run left in the worker's caches would hide the fault from the next check.
            self._target.refresh()
        return right

    def _drifts_only_in_sequence(self, data_set: DataSet, outcome: Outcome) -> bool:
        """A sensitive model may drift any distance, but rounding does not depend on what a session ran before."""
        subject, limit = self._subject, base_envelope(self._subject.traits)
        far = {
            each.name: distance_of(each) for each in outcome.outputs if each.name not in subject.traits.random_outputs
        }
        far = {name: error for name, error in far.items() if error > limit}
        if outcome.values != "rounding" or not far or not self._new_sessions_left:
            return False
        self._new_sessions_left -= 1
        # Other options give a session of its own, in a worker that has its shaders compiled.
        options = replace(self._session, extra={**self._session.extra, "alone": data_set.number})
        run = self._target.run(Job(subject.model.files, data_set.feeds, options))
        alone = self._examiner.at_a_glance(data_set, run).outputs
        return any(distance_of(each) + limit < far[each.name] for each in alone if each.name in far)

    def _order_dependent(self, position: int, outcome: Outcome) -> Outcome:
        message = "This data set is right as the first run of a fresh worker, and wrong after the ones before it."
        fix = "The runtime reuses something from an earlier run. Report it, and keep one shape to a session meanwhile."
        if captures_graph(self._session.ep_options):
            fix = "The captured graph is replayed wrongly. Turn enableGraphCapture off for this model, and report it."
        outcome = replace(outcome, needs_context=False).noting(Finding("order-dependent", "error", message, fix))
        if self._reproducer and not outcome.culprits and self._first_time("order"):
            sequence = [each.feeds for each in self._subject.data_sets[: position + 1]]
            return self._saved(outcome, Reproduction(self._subject.model, sequence), "wrong after earlier runs")
        return outcome

    def _shrunk(self, data_set: DataSet, outcome: Outcome) -> Outcome:
        message = "Each node is right alone, and the fault goes when inner tensors are exposed: "
        message += (
            "fusion or buffer reuse is at fault."
            if self._session.io == "cpu"
            else (f"fusion, buffer reuse or the binding of tensors (--io {self._session.io}) is at fault.")
        )
        if not self._first_time("context"):
            return outcome.noting(Finding("needs-context", "error", message))
        self._subject.progress(f"shrinking the model on {self._target.id}")
        error = max(map(distance_of, outcome.outputs))
        shrinker = Shrinker(self._subject.bench, self._target, data_set.feeds, self._session, error)
        part = shrinker.shrink()
        names = tuple(node.name for node in part.model.nodes)
        message += f" The smallest failing subgraph found has {len(names)} of {len(self._subject.model.nodes)} nodes"
        message += f": {', '.join(names[:8])}{', ...' * (len(names) > 8)}."
        cured = shrinker.cured_without_optimisation(replace(part, model=self._subject.model, feeds=data_set.feeds))
        message += f" Switching off graph optimisation {'cures' if cured else 'does not cure'} it."
        fix = "Report it, with the subgraph that --repro DIR saves."
        if cured:
            javascript = self._target.language == "javascript"
            fix = (
                'graphOptimizationLevel: "disabled"'
                if javascript
                else ("options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL")
            )
        outcome = replace(outcome, subgraph=names).noting(Finding("needs-context", "error", message, fix))
        if self._reproducer:
            return self._saved(outcome, Reproduction(part.model, [part.feeds]), "wrong only when run together")
        return outcome

    def _saved(self, outcome: Outcome, reproduction: Reproduction, reason: str) -> Outcome:
        """For a fault that no single node has."""
        assert self._reproducer is not None
        ops = "+".join(dict.fromkeys(node.op_type for node in reproduction.model.nodes[:4]))
        stand_in = Culprit(self._target.id, "subgraph", ops, reason)
        folder = self._reproducer.save(reproduction, stand_in) if self._reproducer.fails(reproduction) else None
        return outcome.noting(_repro_finding([folder]))

    def _reproduced(self, position: int, outcome: Outcome, new: list[Culprit]) -> Outcome:
        found = outcome.replayed
        assert self._reproducer is not None and found is not None
        self._subject.progress(f"saving reproductions for {self._target.id}")
        sequence = [each.feeds for each in self._subject.data_sets[: position + 1]]
        folders = {
            culprit.node: self._reproducer.for_culprit(culprit, found.culprit_inputs.get(culprit.node), sequence)
            for culprit in new
        }
        found.culprits = [replace(c, repro=str(folders[c.node])) if folders.get(c.node) else c for c in found.culprits]
        return outcome.noting(_repro_finding(list(folders.values())))


def _on_software(outcome: Outcome) -> Outcome:
    adapter, culprits = outcome.run.loaded.adapter, outcome.culprits
    if adapter is None or not adapter.software or not culprits:
        return outcome
    known = {c.op: SOFTWARE_ADAPTER_FAULTS[c.op] for c in culprits if c.op in SOFTWARE_ADAPTER_FAULTS}
    message = f"This was found on {adapter.description}, a software adapter, and a GPU may differ. "
    message += (
        " ".join(
            f"{op} is known to be wrong on software adapters {when}, and right on a GPU." for op, when in known.items()
        )
        or "It is not known to be the adapter's fault."
    )
    findings = (replace(f, message=message) if f.code == "software-adapter" else f for f in outcome.findings)
    return replace(outcome, findings=tuple(findings))


def _repro_finding(folders: list[Path | None]) -> Finding:
    saved = [str(folder) for folder in folders if folder]
    message = f"Saved, and confirmed to fail in a fresh worker: {', '.join(saved)}. It holds your weights and data."
    if len(saved) == len(folders):
        return Finding("repro", "info", message, "Look through it before you share it. report.md is the bug report.")
    lost = f"{len(folders) - len(saved)} fault(s) did not fail again in a fresh worker, or are too large to save."
    return Finding("repro", "warning", f"{message} {lost}" if saved else lost)
