"""Known failures: under a baseline only what is new fails, and what has been fixed is announced."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from parity.records.errors import UsageError
from parity.records.files import require_writable, write_atomically
from parity.records.results import CaseResult, Culprit, Finding, Result, TargetResult
from parity.records.status import passes, worst
from parity.report.wording import plural
from parity.targets.cache import cache_folder
from parity.workflows.suites import baseline_changes as changes
from parity.workflows.suites import baseline_file
from parity.workflows.suites.baseline_adapters import adapter_changes, adapters_of
from parity.workflows.suites.baseline_builds import builds_by_bare_entry, with_entries_for_builds
from parity.workflows.suites.baseline_file import BaselineEntry, EntryKey
from parity.workflows.suites.baseline_names import CaseNames
from parity.workflows.suites.baseline_nodes import worth_recording


@dataclass(frozen=True)
class Baseline:
    """A baseline file's entries. With `updating`, a run's failures are recorded in it, and so count as known."""

    path: Path
    entries: dict[EntryKey, BaselineEntry] = field(default_factory=dict)
    updating: bool = False
    start: Path = field(default_factory=Path.cwd)  # The folder at which the paths of a result's cases start.
    adapters: dict[str, str] = field(default_factory=dict)

    @classmethod
    def open(cls, path: str | Path | None, *, update: bool, flag: str = "--") -> Baseline | None:
        """Read the baseline, if there is a path. `flag` is how the caller's flags begin, such as `--parity-`."""
        if path is None:
            if update:
                raise UsageError(f"{flag}update-baseline needs {flag}baseline FILE.")
            return None
        if not update and not Path(path).exists():
            raise UsageError(f"The baseline {path} does not exist. Make it with {flag}update-baseline.")
        if update:
            require_writable(path)
            require_writable(_lock_of(Path(path)))
        text, entries = _read(Path(path))
        return cls(Path(path), entries, update, adapters=baseline_file.adapters_in(text))

    def settle(self, result: Result) -> Result:
        """Judge a whole run, and note what was fixed. If the baseline is `updating`, its file is written too."""
        if self.updating and result.missing:
            noted = replace(result, notes=(*result.notes, "The baseline was not updated, since cases are missing."))
            return replace(self, updating=False).settle(noted)
        ambiguities = [self._names.ambiguity_note(case) for case in result.cases]
        first_ambiguities = list(dict.fromkeys(filter(None, ambiguities)))[:3]
        notes = [*adapter_changes(self.adapters, result), *result.notes, *first_ambiguities, *self._fixed_notes(result)]
        if self.updating:
            notes.append(self.save(result))
        return replace(self.judge(result), notes=tuple(dict.fromkeys(notes)))

    def judge(self, result: Result) -> Result:
        """Mark each failure as known or as new. It writes nothing, so it also suits a part of a run."""
        if self.updating:
            entries = _updated(self.entries, result, self._names)
        else:
            entries = with_entries_for_builds(self.entries, builds_by_bare_entry(self.entries, result, self._names))
        cases = (
            replace(case, targets=tuple(_judge_target(case, target, entries, self._names) for target in case.targets))
            for case in result.cases
        )
        return replace(result, cases=tuple(cases))

    def _fixed_notes(self, result: Result) -> list[str]:
        builds = builds_by_bare_entry(self.entries, result, self._names)
        observed = _known_and_observed(result, with_entries_for_builds(self.entries, builds), self._names)
        improvements = {now.key: changes.improvement(known, now) for known, now in observed}
        # An entry for a bare `web` is fixed only if every build improves. One of them may never have had the fault.
        for keys in builds.values():
            if not all(improvements.get(key) for key in keys):
                improvements |= {key: "" for key in keys if key not in self.entries}
        notes = []
        for known, now in observed:
            if improvements[now.key]:
                notes.append(f"Fixed: {_title(now)} on {now.spec} {improvements[now.key]}. {known.link}".strip())
        if notes and not self.updating:
            notes.append(f"Update the baseline {self.path}, so that what was fixed cannot come back unnoticed.")
        return notes

    def save(self, result: Result) -> str:
        """Write the result's failures to the file, and return a note. Cases that did not run keep their entries.

        The file is read again under a lock, since shards may share it.
        """
        from filelock import FileLock

        try:
            with FileLock(_lock_of(self.path)):
                text, before = _read(self.path)
                after = _updated(before, result, CaseNames(before.values(), self.path, self.start))
                write_atomically(self.path, baseline_file.render(after.values(), adapters_of(result), text))
        except OSError as error:
            fix = "Set PARITY_CACHE to a folder that can be written."
            raise UsageError(f"Cannot lock the baseline {self.path} in {cache_folder()}: {error}. {fix}") from error
        changed = sum(before[key] != after[key] for key in before.keys() & after.keys())
        counts = f"{len(after.keys() - before)} added, {changed} changed, {len(before.keys() - after)} removed"
        note = f"The baseline {self.path} now holds {plural(len(after), 'record')}: {counts}."
        inconclusive = sum(_is_inconclusive(target) for case in result.cases for target in case.targets)
        if inconclusive:
            note += f" It takes nothing from {plural(inconclusive, 'run')} that could not be checked in full."
        return note

    @cached_property
    def _names(self) -> CaseNames:
        return CaseNames(self.entries.values(), self.path, self.start)


def _title(entry: BaselineEntry) -> str:
    title = f"{entry.test}: {entry.name}" if entry.test else entry.name
    return f"{title}, data set {entry.data_set}" if entry.data_set else title


def _lock_of(path: Path) -> Path:
    return cache_folder() / "locks" / hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]


def _read(path: Path) -> tuple[str, dict[EntryKey, BaselineEntry]]:
    text = baseline_file.read_text(path) if path.exists() else ""
    return text, baseline_file.parse(text, path) if text.strip() else {}


def _is_inconclusive(target: TargetResult) -> bool:
    return changes.machine_failed(target) or changes.cut_short(target)


def _known_and_observed(
    result: Result, entries: dict[EntryKey, BaselineEntry], names: CaseNames
) -> list[tuple[BaselineEntry, BaselineEntry]]:
    """Return the baseline's entry and this run's, for each target and data set that was checked in full.

    Where the baseline has no entry, this run's stands for both. The runs of several machines are merged.
    """
    seen: dict[EntryKey, BaselineEntry] = {}
    culprits: dict[EntryKey, list[Culprit]] = {}
    cut_short = set()
    ran = ((case, changes.without_baseline(target)) for case in result.cases for target in case.targets)
    for case, target in ran:
        if changes.machine_failed(target):
            continue
        now = changes.entry_for(case, target, names)
        known = entries.get(now.key, now)
        if _hides_known_failure(known, now):
            continue
        if changes.cut_short(target):
            cut_short.add(now.key)
        if now.status == known.status and not (now.culprits or target.replay):  # No culprit was looked for.
            now = replace(now, culprits=known.culprits, throws=known.throws, culprit_kinds=known.culprit_kinds)
        seen[now.key] = _merge_entries(now, seen.get(now.key, now))
        culprits.setdefault(now.key, []).extend(changes.culprits_of(case, target))
    pairs = []
    for key, now in seen.items():
        if key not in cut_short:
            known = changes.in_current_terms(entries.get(key, now), now, culprits[key])
            pairs.append((known, now))
    return pairs


def _hides_known_failure(known: BaselineEntry, now: BaselineEntry) -> bool:
    """Return True if the case did not run, for a new reason, so that the known failure may still be there."""
    never_ran = now.status == "untestable" or now.cause == "unreadable-case"
    return never_ran and now.cause != known.cause and known.status != "untestable"


def _merge_entries(one: BaselineEntry, other: BaselineEntry) -> BaselineEntry:
    """Merge two runs of the same thing into the worse one's entry, with all that either saw."""
    return replace(
        one if worst((one.status, other.status)) == one.status else other,
        outputs=changes.sorted_names(one.outputs + other.outputs),
        culprits=changes.sorted_names(one.culprits + other.culprits),
        throws=changes.sorted_names(one.throws + other.throws),
        cpu_nodes=changes.sorted_names(one.cpu_nodes + other.cpu_nodes),
        culprit_kinds=other.culprit_kinds | one.culprit_kinds,
        cpu_kinds=other.cpu_kinds | one.cpu_kinds,
    )


def _updated(entries: dict[EntryKey, BaselineEntry], result: Result, names: CaseNames) -> dict[EntryKey, BaselineEntry]:
    """Return the entries as they are to be saved after this result."""
    entries = with_entries_for_builds(entries, builds_by_bare_entry(entries, result, names))
    updated = dict(entries)
    for known, now in _known_and_observed(result, entries, names):
        updated.pop(now.key, None)
        if now.cpu_nodes or not passes(now.status):
            # Whether it matches or rounds varies with the adapter, and would only churn the file.
            status = "match" if passes(now.status) else now.status
            path = now.case_path or known.case_path
            updated[now.key] = replace(
                now,
                status=status,
                culprit_kinds=worth_recording(now.culprit_kinds),
                cpu_kinds=worth_recording(now.cpu_kinds),
                case_path=path,
                link=known.link,
                remarks=known.remarks,
            )
    return updated


def _judge_target(
    case: CaseResult, target: TargetResult, entries: dict[EntryKey, BaselineEntry], names: CaseNames
) -> TargetResult:
    target = changes.without_baseline(target)
    if changes.machine_failed(target):
        return target
    now = changes.entry_for(case, target, names)
    recorded = entries.get(now.key, BaselineEntry(now.name, now.spec, "match"))
    known = changes.in_current_terms(recorded, now, changes.culprits_of(case, target))
    regressions = changes.regressions(known, now)
    if regressions:
        fix = "If that is accepted, update the baseline."
        finding = Finding(changes.NEW, "error", f"New since the baseline: {'; '.join(regressions)}.", fix)
        status = "fallback" if passes(target.status) else target.status
        return replace(target, status=status, findings=(*target.findings, finding))
    if passes(target.status):
        return target
    finding = Finding(changes.KNOWN, "info", f"The baseline knows this failure. {known.link}".strip())
    return replace(target, known=True, findings=(*target.findings, finding))
