"""One case on all its targets, from handing out the work to the results."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from parity.records.results import CaseResult
from parity.targets.base import Target
from parity.targets.lanes import Lanes, finish
from parity.verdict.assemble import Entry, assemble
from parity.verdict.examine import Outcome
from parity.verdict.subject import Subject
from parity.verdict.trial import conduct


class Underway:
    """Each target begins as soon as it has done the cases that were given to `lanes` before."""

    def __init__(self, name: str, subject: Subject, targets: Sequence[Target], lanes: Lanes) -> None:
        self._name, self._subject, self._targets = name, subject, targets
        self._trials = {each: lanes.submit(each, partial(_trial, subject, each)) for each in dict.fromkeys(targets)}
        self._references = lanes.submit("reference", subject.references)

    def results(self) -> list[CaseResult]:
        """Waits, and gives a result for each data set."""
        subject = self._subject
        finish([*self._trials.values(), self._references])
        columns = [
            [Entry(spec, outcome, target) for outcome in self._trials[target].result()]
            for spec, target in zip(subject.options.targets, self._targets, strict=True)
        ]
        results = [
            assemble(self._name, subject, data_set, entries)
            for data_set, *entries in zip(subject.data_sets, *columns, strict=True)
        ]
        subject.bench.close()
        return results


def _trial(subject: Subject, target: Target) -> list[Outcome]:
    outcomes = conduct(subject, target)
    subject.bench.release(target)  # Here, since by the time of `results` the target may be busy with a later case.
    return outcomes
