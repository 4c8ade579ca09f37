"""Whether a data set goes wrong only after the ones before it."""

from __future__ import annotations

from parity.checking.session import Session
from parity.judge.compare import distance_of
from parity.judge.facts import Answer
from parity.judge.limits import wide_budget
from parity.locate.outcome import Outcome, incomplete
from parity.locate.rerun import FRESH_WORKER, NEW_SESSION
from parity.locate.retry import NoAnswerError, answered
from parity.records.results import Finding
from parity.targets.ep_options import captures_graph

_RERUNS = 3  # Of each kind, for one case. Each costs a worker or a session.


class OrderCheck:
    """Takes the outcomes of one case in order."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._fresh_workers_left = _RERUNS
        self._new_sessions_left = _RERUNS

    def on(self, outcome: Outcome, position: int) -> Outcome:
        try:
            if outcome.wrong:
                depends = self._right_in_a_fresh_worker(outcome, position)
            else:
                depends = position > 0 and outcome.values == "rounding" and self._nearer_in_a_new_session(outcome)
        except NoAnswerError as error:
            return outcome.with_facts(reference="lost").with_notes(incomplete("A run in a new session", error))
        return outcome.with_facts(order_dependent=True).with_notes(self._finding()) if depends else outcome

    def _right_in_a_fresh_worker(self, outcome: Outcome, position: int) -> bool:
        if outcome.run.lost:  # A worker's death is no matter of order.
            return False
        if position == 0 or not outcome.run.loaded.ok:
            self._fresh_workers_left = 0  # What is wrong from the first run on does not depend on order.
        if not self._fresh_workers_left:
            return False
        target = self._session.target
        self._session.case.progress(f"running data set {position} alone on {target.id}")
        if self._session.oracle.rerun(outcome, FRESH_WORKER).answer is not Answer.PASSES:
            self._fresh_workers_left = 0
            return False
        self._fresh_workers_left -= 1
        target.refresh()  # What this run left in the worker's caches would hide the fault later.
        return True

    def _nearer_in_a_new_session(self, outcome: Outcome) -> bool:
        """A sensitive model may drift far, but rounding does not depend on what a session ran before."""
        case = self._session.case
        oracle = self._session.oracle
        excess = {}
        for output in outcome.facts.outputs:
            past_budget = distance_of(output) - wide_budget(case.traits, output.name).error
            if past_budget > 0 and output.name not in case.traits.random_outputs:
                excess[output.name] = past_budget
        excess = {name: error for name, error in excess.items() if not _as_far_off_in_replay(outcome, name, error)}
        if not excess or not self._new_sessions_left:
            return False
        self._new_sessions_left -= 1
        run = answered(oracle.target, oracle.setup.rerun(case.model, [outcome.feeds], NEW_SESSION))
        again = oracle.examiner.compare(outcome.feeds, outcome.expected, run)
        return any(distance_of(output) < excess[output.name] for output in again.facts.outputs if output.name in excess)

    def _finding(self) -> Finding:
        message = "This data set is right as the first run of a fresh worker, and wrong after the ones before it."
        fix = "The runtime reuses something from an earlier run. Report it, and keep one shape to a session meanwhile."
        if captures_graph(self._session.options.ep_options):
            fix = "The captured graph is replayed wrongly. Turn enableGraphCapture off for this model, and report it."
        return Finding("order-dependent", "error", message, fix)


def _as_far_off_in_replay(outcome: Outcome, output: str, error: float) -> bool:
    """Replay had another session too. What that one kept from earlier runs would have made a node look wrong."""
    found = outcome.replayed
    if found is None or found.suspects or found.skipped or output not in found.exposed:
        return False
    return found.exposed[output].least_error >= error
