"""The main job. `check_target` is all of it for one target, from top to bottom."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from parity.checking.assemble import Entry, assemble
from parity.checking.case import PreparedCase
from parity.checking.devices import give_back_memory
from parity.checking.fidelity import with_fidelity
from parity.checking.follow_up import FollowUp
from parity.checking.session import Session, unfed_outcome
from parity.checking.software_adapters import SPOILT_CACHE, SoftwareCheck
from parity.locate.outcome import Outcome
from parity.locate.retry import retry_if_lost
from parity.records.codes import Property, codes_with
from parity.records.results import CaseResult, Finding
from parity.records.status import passes
from parity.targets.base import Target
from parity.targets.lanes import Lanes, finish


def check_target(
    case: PreparedCase, target: Target, *, cure: bool = True, explain_refusals: bool = True
) -> list[Outcome]:
    """An outcome for each data set.

    Without `cure`, no way out is sought and nothing is shrunk. Without `explain_refusals`, no culprit is sought in a
    model that does not load.
    """
    if unfed := unfed_outcome(case, target):
        return [unfed for _ in case.data_sets]

    used = target.runs > 0
    session, outcomes, replaced = _examined(case, target, explain_refusals=explain_refusals)

    # An earlier case may have left the fault in the worker, so the fresh one's status counts.
    if used and not replaced and any(map(may_be_inherited, outcomes)):
        case.progress(f"confirming on a fresh {target.id}")
        target.refresh()
        session, in_fresh_worker, _ = _examined(case, target)
        outcomes = list(map(against_first_try, in_fresh_worker, outcomes))

    # A software adapter's own faults must not be laid on the runtime.
    on_software = SoftwareCheck(session, outcomes)
    if cure:
        outcomes = on_software.with_other_adapter_told()
    if on_software.cache_is_at_fault():
        target.renew()
        session, outcomes, _ = _examined(case, target)
        outcomes = [outcome.with_notes(SPOILT_CACHE) for outcome in outcomes]

    # What is wrong gets its dependence on order, a smallest subgraph, a way out and a reproduction.
    outcomes = FollowUp(session, cure=cure).on(outcomes)
    give_back_memory(case, target, outcomes)
    case.reference.release(target)  # Here, since by the time of the results the target may be busy with a later case.
    return outcomes


def _examined(
    case: PreparedCase, target: Target, *, explain_refusals: bool = True
) -> tuple[Session, list[Outcome], bool]:
    """Runs the data sets in order in one session, and examines each run. Also tells whether a worker was replaced."""

    def run_all() -> tuple[Session, list[Outcome]]:
        session = Session.as_asked(case, target)
        return session, session.run_all()

    tries = retry_if_lost(run_all, lambda result: any(map(worker_was_lost, result[1])))
    session, first_looks = tries[-1]
    refused = not any(outcome.run.loaded.ok for outcome in first_looks)
    outcomes = first_looks if refused and not explain_refusals else session.oracle.examine(first_looks)
    if len(tries) == 1:
        return session, outcomes, False
    _, cut_short = tries[0]
    return session, list(map(against_first_try, outcomes, cut_short)), True


def begin(
    case: PreparedCase, targets: Sequence[Target], lanes: Lanes, *, explain_refusals: bool = True
) -> Callable[[], list[CaseResult]]:
    """Hands the case to each target's lane, and gives what waits for the results: one for each data set."""
    passed: dict[Target, list[Outcome]] = {}

    def check(target: Target) -> list[Outcome]:
        """A device that would run just as an earlier row did has that row's pass."""
        earlier = next((other for other in list(passed) if target.takes_over_from(other)), None)
        outcomes = passed[earlier] if earlier else check_target(case, target, explain_refusals=explain_refusals)
        if all(passes(outcome.decision.status) for outcome in outcomes):
            passed[target] = outcomes
        return outcomes

    checks = {target: lanes.submit(target.lane, partial(check, target)) for target in dict.fromkeys(targets)}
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


def worker_was_lost(outcome: Outcome) -> bool:
    """True if the worker crashed, or timed out while loading. A hang in a run is waited for only once."""
    return outcome.run.saw("crash") or (outcome.run.saw("timeout") and not outcome.run.loaded.ok)


def may_be_inherited(outcome: Outcome) -> bool:
    """Whether an earlier case could have caused the failure. A culprit was proven in a fresh worker."""
    placement = outcome.facts.placement
    no_shader_ran = outcome.values == "mismatch" and placement is not None and placement.all_on_cpu
    lasting = outcome.has(*codes_with(Property.NOT_INHERITED))
    return outcome.wrong and outcome.run.loaded.ok and not (outcome.culprits or no_shader_ran or lasting)


def against_first_try(outcome: Outcome, first: Outcome) -> Outcome:
    """The second try counts. Where it went better, a warning says what the first gave."""
    if worker_was_lost(first) and not outcome.run.failure:
        message = "The worker died or stalled, and the same runs went through in a new one."
        fix = "If that happens again, look at the machine's memory and its driver."
        return outcome.with_notes(Finding("flaky", "warning", message, fix, (first.run.failure,)))
    if not passes(outcome.values) or not first.wrong:
        return outcome
    message = f"In a worker that had run other cases this gave `{first.values}`, but not in a fresh one."
    fix = "The runtime carries state from one model to the next. Test the models that your app runs together."
    return outcome.with_notes(Finding("order-dependent", "warning", message, fix))
