"""What `parity watch` gives back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from parity.records.results import Adapter, Culprit, Finding, Placement, Result
from parity.records.serial import Document
from parity.records.status import EXIT_CODES

PAGE_VALUES = "captured"  # The target that stands for what a page computed, in a check of its runs.
PAGE = "page"  # The target of a watched page's own rows, in JUnit, baselines and merged reports.


@dataclass(frozen=True)
class WatchedSession:
    scope: str  # "page", or "worker" and its URL.
    provider: str  # The one that the session was made with.
    placement: Placement | None = None
    runs: int | None = None  # None where the runtime's calls cannot be seen.
    dispatches: int = 0


@dataclass(frozen=True)
class CapturedCase:
    path: str
    data_sets: int


@dataclass(frozen=True)
class JudgedModel:
    name: str  # Its URL, where that is known.
    runs: tuple[int, ...]  # Which of its runs were sampled, each counted in its session from 1.
    result: Result  # A case for each of them. The target `captured` is what the page computed.

    @property
    def culprits(self) -> list[Culprit]:
        """The nodes that were proven wrong on the page's own build, where the page got wrong values."""
        by_node: dict[str, Culprit] = {}
        for case in self.result.cases:
            if any(target.id == PAGE_VALUES and target.status == "mismatch" for target in case.targets):
                by_node |= {each.node: each for each in case.culprits if each.target.startswith("web:")}
        return list(by_node.values())


@dataclass(frozen=True)
class Watched(Document):
    kind: ClassVar = "watch"
    DERIVED: ClassVar = ("ok",)

    url: str
    findings: tuple[Finding, ...]
    ran_on_gpu: bool | None = None  # None where no inference was seen.
    dispatches: int = 0
    adapter: Adapter | None = None
    runtimes: tuple[str, ...] = ()
    sessions: tuple[WatchedSession, ...] = ()
    captured: tuple[CapturedCase, ...] = ()
    notes: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    judged: tuple[JudgedModel, ...] = ()
    known: bool = False  # It has errors, and a baseline knows them all.
    played_as: str | None = None
    other_devices: tuple[Watched, ...] = ()  # With several, the visits as the others. This one went worst.
    throwers: tuple[Culprit, ...] = ()  # The nodes that threw when a run that failed was repeated on the page's build.

    @property
    def culprits(self) -> list[Culprit]:
        return [*(culprit for model in self.judged for culprit in model.culprits), *self.throwers]

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def exit_code(self) -> int:
        """1 for any error, or 3 if the only error is that the page's values could not be judged."""
        errors = {finding.code for finding in self.findings if finding.severity == "error"}
        if self.known:
            return 0
        if errors == {"values-not-judged"}:
            return EXIT_CODES["untestable"]
        return EXIT_CODES["error" if errors else "match"]
