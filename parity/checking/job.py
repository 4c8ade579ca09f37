"""The main job. `check_target` is all of it for one target, from top to bottom."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from parity.checking.assemble import Entry, assemble
from parity.checking.case import PreparedCase
from parity.checking.fidelity import with_fidelity
from parity.checking.follow_up import FollowUp
from parity.checking.session import Session, unfed_outcome
from parity.locate.outcome import Outcome
from parity.records.results import CaseResult, Finding
from parity.records.status import passes
from parity.targets.base import Target
from parity.targets.lanes import Lanes, finish


def check_target(case: PreparedCase, target: Target, *, cure: bool = True) -> list[Outcome]:
    """An outcome for each data set. Without `cure`, no way out is sought and nothing is shrunk."""
    if unfed := unfed_outcome(case, target):
        return [unfed for _ in case.data_sets]

    # Runs: the data sets in order, in one session, each held against its reference.
    used = target.runs > 0
    session = Session.as_asked(case, target)
    first = outcomes = session.run_all()
    if any(map(died, first)):
        used, outcomes = False, (session := Session.as_asked(case, target)).run_all()

    # Status and culprits: nodes are replayed where outputs leave doubt, and each suspect is run alone.
    outcomes = session.oracle.examine(outcomes)
    if used and any(map(may_be_inherited, outcomes)):
        case.progress(f"confirming on a fresh {target.id}")
        target.refresh()
        again = session.run_all()
        first, outcomes = outcomes, session.oracle.examine(session.run_all() if any(map(died, again)) else again)
    outcomes = list(map(against_first_try, outcomes, first))

    # What is wrong gets its dependence on order, a smallest subgraph, a way out and a reproduction.
    outcomes = FollowUp(session, cure=cure).on(outcomes)
    case.reference.release(target)  # Here, since by the time of the results the target may be busy with a later case.
    return outcomes


def begin(case: PreparedCase, targets: Sequence[Target], lanes: Lanes) -> Callable[[], list[CaseResult]]:
    """Hands the case to each target's lane, and gives what waits for the results: one for each data set."""
    checks = {target: lanes.submit(target, partial(check_target, case, target)) for target in dict.fromkeys(targets)}
    references = lanes.submit("reference", case.all_expected)

    def results() -> list[CaseResult]:
        finish([*checks.values(), references])
        named = zip(case.options.targets, targets, strict=True)
        columns = [[Entry(spec, outcome, target) for outcome in checks[target].result()] for spec, target in named]
        assembled = [assemble(case, data_set, row) for data_set, *row in zip(case.data_sets, *columns, strict=True)]
        if case.original:
            runs = [{entry.spec: entry.outcome.run for entry in row} for row in zip(*columns, strict=True)]
            assembled = with_fidelity(case, case.original, assembled, runs)
        case.reference.close()
        return assembled

    return results


def died(outcome: Outcome) -> bool:
    """Or never came to life: a new page can stall before it has loaded anything."""
    return outcome.run.saw("crash") or (outcome.run.saw("timeout") and not outcome.run.loaded.ok)


def may_be_inherited(outcome: Outcome) -> bool:
    """Wrong in a way that an earlier case could have caused. A culprit was proven in a fresh worker."""
    placement = outcome.facts.placement
    no_shader_ran = outcome.values == "mismatch" and placement is not None and placement.all_on_cpu
    lasting = outcome.has("timeout", "model-version", "unsupported-type", "external-data", "invalid-model")
    return outcome.wrong and outcome.run.loaded.ok and not (outcome.culprits or no_shader_ran or lasting)


def against_first_try(outcome: Outcome, first: Outcome) -> Outcome:
    """The second try counts. Where it went better, a warning says what the first gave."""
    if died(first) and not outcome.run.failure:
        message = "The worker died or stalled, and the same runs went through in a new one."
        fix = "If that happens again, look at the machine's memory and its driver."
        return outcome.noting(Finding("flaky", "warning", message, fix, (first.run.failure,)))
    if not passes(outcome.values) or not first.wrong or first.run is outcome.run:
        return outcome
    message = f"In a worker that had run other cases this gave `{first.values}`, but not in a fresh one."
    fix = "The runtime carries state from one model to the next. Test the models that your app runs together."
    return outcome.noting(Finding("order-dependent", "warning", message, fix))
