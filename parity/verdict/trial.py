"""One target on one case: the data sets in order, and a wrong result confirmed in a fresh worker."""

from __future__ import annotations

from dataclasses import replace

from parity.records.jobs import Job, Loaded, Run, SessionOptions
from parity.records.results import Finding
from parity.targets.base import CPU_PROVIDER, Target
from parity.verdict.examine import Examiner, Outcome
from parity.verdict.follow_up import FollowUp
from parity.verdict.subject import Subject

_STRICT = "session.disable_cpu_ep_fallback"
_REFUSAL = "fallback to CPU EP has been explicitly disabled"


def conduct(subject: Subject, target: Target) -> list[Outcome]:
    """An outcome for each data set."""
    if unfed := unfed_outcome(subject, target):
        return [unfed for _ in subject.data_sets]
    used = target.runs > 0
    session, loaded, refused = load_as_asked(subject, target)
    if not loaded.ok and target.runs:  # Refused in good order, as a fresh worker would refuse it too.
        used = False
    examiner = Examiner(subject, target, session, refused=refused)
    outcomes = _glance(subject, target, session, examiner, loaded)
    # Replay is wasted on a used worker whose result must be confirmed anyway.
    if not (used and any(map(suspect, outcomes))):
        outcomes = _examine(subject, examiner, outcomes)
    if used and any(map(suspect, outcomes)):
        subject.progress(f"confirming on a fresh {target.id}")
        target.refresh()
        earlier = outcomes
        outcomes = _examine(
            subject,
            examiner,
            _glance(subject, target, session, examiner, target.load(subject.model.files, session)),
        )
        outcomes = list(map(against_used_worker, outcomes, earlier))
    return FollowUp(subject, target, session, examiner).on(outcomes)


def unfed_outcome(subject: Subject, target: Target) -> Outcome | None:
    if (unfed := subject.unfed_by(target)) is None:
        return None
    message = f"{unfed}, which this target cannot be fed or give back."
    finding = Finding("unsupported-type", "error", message, "Cast it to another type inside the model.")
    return Outcome(Run(Loaded()), "untestable", findings=(finding,))


def load_as_asked(subject: Subject, target: Target) -> tuple[SessionOptions, Loaded, bool]:
    """The options that the model loads with, and whether it was first refused for needing the CPU."""
    session = subject.session
    strict = subject.options.allow_fallback == "none" and target.provider != CPU_PROVIDER and not session.on_cpu
    lenient = replace(session, session_config={k: v for k, v in session.session_config.items() if k != _STRICT})
    if strict or session != lenient:
        asked = replace(session, session_config={_STRICT: "1", **session.session_config})
        loaded = target.load(subject.model.files, asked)
        if _REFUSAL not in Run(loaded).failure:
            return asked, loaded, False
        # Loaded again without it, to name the nodes and judge the outputs.
        return lenient, target.load(subject.model.files, lenient), True
    return session, target.load(subject.model.files, session), False


def _glance(
    subject: Subject, target: Target, session: SessionOptions, examiner: Examiner, loaded: Loaded
) -> list[Outcome]:
    runs: list[Run] = []
    stopped = None if loaded.ok else Run(loaded)
    for data_set in subject.data_sets:
        run = stopped or subject.keep(target.run(Job(subject.model.files, data_set.feeds, session)))
        if any(event.kind == "timeout" for event in run.evidence):
            stopped = run  # One hang is waited for, and not one for each data set.
        runs.append(run)
    return list(map(examiner.at_a_glance, subject.data_sets, runs))


def _examine(subject: Subject, examiner: Examiner, outcomes: list[Outcome]) -> list[Outcome]:
    return list(map(examiner.in_full, subject.data_sets, outcomes))


def suspect(outcome: Outcome) -> bool:
    """Wrong in a way that an earlier case could have caused."""
    codes = {finding.code for finding in outcome.findings}
    no_shader_ran = outcome.values == "mismatch" and outcome.placement is not None and outcome.placement.all_on_cpu
    return (
        outcome.wrong
        and not no_shader_ran
        and not codes & {"timeout", "model-version", "unsupported-type", "external-data"}
    )


def against_used_worker(fresh: Outcome, used: Outcome) -> Outcome:
    same = [output.error for output in fresh.outputs] == [output.error for output in used.outputs]
    if fresh.wrong or not used.wrong or (same and used.values == "mismatch" and not used.culprits):
        return fresh
    message = f"In a worker that had run other cases this gave `{used.values}`, but not in a fresh one."
    fix = "The runtime carries state from one model to the next. Test the models that your app runs together."
    return fresh.noting(Finding("order-dependent", "warning", message, fix))
