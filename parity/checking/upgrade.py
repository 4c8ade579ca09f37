"""Whether a fault of an old release is gone in the one that parity runs by default."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.metadata import version

from parity.checking.session import Session
from parity.judge.facts import Answer
from parity.locate.outcome import Outcome
from parity.locate.rerun import Condition
from parity.records.jobs import Tensors
from parity.records.releases import install_command
from parity.records.results import Finding
from parity.targets import labels
from parity.targets.base import Target
from parity.targets.ep_options import WEBGPU


def with_upgrade(session: Session, outcome: Outcome, sequence: Sequence[Tensors]) -> Outcome:
    """Adds `newer-release` if the data sets up to this one pass there. Nothing is said if they do not."""
    spec, releases = _default_release(session.target)
    command = install_command(labels.releases_of(session.target), releases)
    if not command:
        return outcome
    session.case.progress(f"{session.target.id}: trying a newer release")
    newer = session.case.spare(spec, session.target)
    condition = Condition(fresh_worker=not outcome.culprits, session=session.options, target=newer)
    if session.oracle.rerun(outcome, condition, after=sequence[:-1]).answer is not Answer.PASSES:
        return outcome
    message = f"{labels.short_runtime(newer)} was tried, and passes."
    return outcome.with_notes(Finding("newer-release", "info", message, command))


def _default_release(target: Target) -> tuple[str, dict[str, str]]:
    """The spec of the same build in the default release, and that release. Neither where users cannot choose it."""
    if target.spec.kind == "web" and not target.through_transformers:
        from parity.targets.packages import OWN_BUILD
        from parity.targets.web.runtime import PACKAGE, PINNED_VERSION

        build = getattr(target, "build", None)
        if build and build.origin != OWN_BUILD:
            return f"web:{build.variant}@{PINNED_VERSION}", {PACKAGE: PINNED_VERSION}
    if target.spec.kind == "native" and target.provider == WEBGPU and target.spec.source:
        from parity.targets.native.releases import PACKAGE as RUNTIME_PACKAGE
        from parity.targets.native.releases import PROVIDER_PACKAGE

        return "native:webgpu", {package: version(package) for package in (RUNTIME_PACKAGE, PROVIDER_PACKAGE)}
    return "", {}
