"""A row that plays a device: the node and the limit behind its failure, and what a pass needs of other devices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from parity.checking.case import PreparedCase
from parity.diagnose import playing
from parity.diagnose.needs import needs_in, past_the_guarantee
from parity.locate.outcome import Outcome
from parity.model.needs import storage_buffers_of
from parity.records.limits import MIB
from parity.records.profiles import FLOAT16, STORAGE_BUFFERS, Profile
from parity.records.results import Finding, Needs, Severity
from parity.records.status import passes
from parity.targets.base import CPU_PROVIDER, Target

_KEPT_BYTES = 256 * MIB


def fails_on_device(target: Target, outcome: Outcome) -> bool:
    """Whether the run needed something that the device lacks. No other adapter can then do better."""
    return target.profile is not None and playing.fails_on_device(target.profile, outcome.run)


def with_limits_named(target: Target, outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Says of each such failure which node needs what. The node is searched for only in the first of them."""
    named = []
    located: Outcome | None = None
    for outcome in outcomes:
        located = outcome if outcome.culprits else located
        cause = next((each for each in outcome.findings if each.severity == "error"), None)
        if target.profile and cause and outcome.values == "error" and fails_on_device(target, outcome):
            same_failure = located is not None and located.run.failure == outcome.run.failure
            explained = located if located and same_failure else outcome
            outcome = outcome.with_notes(_reworded(cause, target.profile, explained))
        named.append(outcome)
    return named


def _reworded(cause: Finding, profile: Profile, outcome: Outcome) -> Finding:
    thrower = next((proof for proof in outcome.proofs.values() if proof.culprit and proof.culprit.throws), None)
    subject = f"{thrower.culprit.op} '{thrower.culprit.node}'" if thrower and thrower.culprit else "The model"
    excess = playing.excess_on_device(profile, outcome.run)
    if excess is None:
        return replace(
            cause, message=f"{subject} needs float16; this device lacks {FLOAT16}.", fix=playing.SHIP_FLOAT32
        )
    if excess.limit == STORAGE_BUFFERS and excess.needed is None and thrower:
        count = storage_buffers_of(thrower.suspect.node) or 0
        excess = replace(excess, needed=count if count > excess.allowed else None)
    message = excess.sentence(subject, playing.allowance(profile, excess))
    return replace(cause, message=message, fix="" if thrower else cause.fix)


def needs_of(target: Target, outcome: Outcome) -> Needs | None:
    return needs_in(outcome.run.evidence, divides_concat=target.divides_concat)


def device_findings(case: PreparedCase, target: Target, outcome: Outcome) -> Iterator[Finding]:
    """For a row that plays no device: what it needs past WebGPU's guarantee, and that it cannot play one."""
    if target.profile:
        return
    needs = needs_of(target, outcome)
    if needs and passes(outcome.values):
        yield from past_the_guarantee(needs, binds_in_parts=target.binds_in_parts)
    if case.options.profiles and not target.can_play:
        message = "This target cannot play another device, so --as did nothing for it."
        severity: Severity = "info" if target.provider == CPU_PROVIDER and _any_row_plays(case) else "warning"
        yield Finding("not-played", severity, message, "A web target on WebGPU can: -t web")


def _any_row_plays(case: PreparedCase) -> bool:
    return any(spec.endswith(f" as {name}") for spec in case.options.targets for name in case.options.profiles)


def give_back_memory(case: PreparedCase, target: Target, outcomes: Sequence[Outcome]) -> None:
    """Every device would otherwise keep its own copy of a large model."""
    if target.profile is None:
        return
    measured = filter(None, (needs_of(target, outcome) for outcome in outcomes))
    if max([case.model.files.size, *(needs.peak_bytes for needs in measured)]) > _KEPT_BYTES:
        target.restart()
