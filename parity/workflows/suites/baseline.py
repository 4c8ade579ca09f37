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
from parity.workflows.suites.baseline_builds import handed_down, heirs_of
from parity.workflows.suites.baseline_file import Entry, Key
from parity.workflows.suites.baseline_names import Names
from parity.workflows.suites.baseline_nodes import worth_recording


@dataclass(frozen=True)
class Baseline:
    path: Path
    entries: dict[Key, Entry] = field(default_factory=dict)
    updating: bool = False
    start: Path = field(default_factory=Path.cwd)  # Of the paths in results.
    adapters: dict[str, str] = field(default_factory=dict)

    @classmethod
    def open(cls, path: str | Path | None, *, update: bool, flag: str = "--") -> Baseline | None:
        """`flag` is how the caller's flags begin."""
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
        """The result under the baseline, which is first brought up to date if that was asked for."""
        if self.updating and result.missing:
            noted = replace(result, notes=(*result.notes, "The baseline was not updated, since cases are missing."))
            return replace(self, updating=False).settle(noted)
        doubts = list(dict.fromkeys(filter(None, map(self._names.doubt, result.cases))))
        notes = [*adapter_changes(self.adapters, result), *result.notes, *doubts[:3], *self.announcements(result)]
        if self.updating:
            notes.append(self.save(result))
        return replace(self.judge(result), notes=tuple(dict.fromkeys(notes)))

    def judge(self, result: Result) -> Result:
        if self.updating:
            entries = _updated(self.entries, result, self._names)
        else:
            entries = handed_down(self.entries, heirs_of(self.entries, result, self._names))
        cases = (
            replace(case, targets=tuple(_judged(case, target, entries, self._names) for target in case.targets))
            for case in result.cases
        )
        return replace(result, cases=tuple(cases))

    def announcements(self, result: Result) -> list[str]:
        heirs = heirs_of(self.entries, result, self._names)
        observed = _observed(result, handed_down(self.entries, heirs), self._names)
        gains = {now.key: changes.gain(known, now) for known, now in observed}
        for builds in heirs.values():
            if not all(map(gains.get, builds)):  # The others may never have had the fault.
                gains |= {key: "" for key in builds if key not in self.entries}
        notes = []
        for known, now in observed:
            if gain := gains[now.key]:
                notes.append(f"Fixed: {_title(now)} on {now.spec} {gain}. {known.link}".strip())
        if notes and not self.updating:
            notes.append(f"Update the baseline {self.path}, so that what was fixed cannot come back unnoticed.")
        return notes

    def save(self, result: Result) -> str:
        """Cases that did not run keep their entries. Read again under a lock, since shards may share the file."""
        from filelock import FileLock

        try:
            with FileLock(_lock_of(self.path)):
                text, before = _read(self.path)
                after = _updated(before, result, Names(before.values(), self.path, self.start))
                write_atomically(self.path, baseline_file.render(after.values(), adapters_of(result), text))
        except OSError as error:
            fix = "Set PARITY_CACHE to a folder that can be written."
            raise UsageError(f"Cannot lock the baseline {self.path} in {cache_folder()}: {error}. {fix}") from error
        changed = sum(before[key] != after[key] for key in before.keys() & after.keys())
        counts = f"{len(after.keys() - before)} added, {changed} changed, {len(before.keys() - after)} removed"
        note = f"The baseline {self.path} now holds {plural(len(after), 'record')}: {counts}."
        unsure = sum(_unsure(target) for case in result.cases for target in case.targets)
        if unsure:
            note += f" It takes nothing from {plural(unsure, 'run')} that could not be checked in full."
        return note

    @cached_property
    def _names(self) -> Names:
        return Names(self.entries.values(), self.path, self.start)


def _title(entry: Entry) -> str:
    title = f"{entry.test}: {entry.name}" if entry.test else entry.name
    return f"{title}, data set {entry.data_set}" if entry.data_set else title


def _lock_of(path: Path) -> Path:
    return cache_folder() / "locks" / hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]


def _read(path: Path) -> tuple[str, dict[Key, Entry]]:
    text = baseline_file.read_text(path) if path.exists() else ""
    return text, baseline_file.parse(text, path) if text.strip() else {}


def _unsure(target: TargetResult) -> bool:
    return changes.machine_failed(target) or changes.cut_short(target)


def _observed(result: Result, entries: dict[Key, Entry], names: Names) -> list[tuple[Entry, Entry]]:
    """Each row that is evidence, after its record. Where several machines ran the same, all that any of them saw."""
    seen: dict[Key, Entry] = {}
    culprits: dict[Key, list[Culprit]] = {}
    unsure = set()
    ran = ((case, changes.as_it_ran(target)) for case in result.cases for target in case.targets)
    for case, target in ran:
        if changes.machine_failed(target):
            continue
        now = changes.row_of(case, target, names)
        known = entries.get(now.key, now)
        if _hides_the_record(known, now):
            continue
        if changes.cut_short(target):
            unsure.add(now.key)
        if now.status == known.status and not (now.culprits or target.replay):  # No culprit was looked for.
            now = replace(now, culprits=known.culprits, throws=known.throws, culprit_kinds=known.culprit_kinds)
        seen[now.key] = _together(now, seen.get(now.key, now))
        culprits.setdefault(now.key, []).extend(changes.culprits_of(case, target))
    sure = (now for key, now in seen.items() if key not in unsure)
    return [(changes.restated(entries.get(now.key, now), now, culprits[now.key]), now) for now in sure]


def _hides_the_record(known: Entry, now: Entry) -> bool:
    """Whether the case did not run for a new reason, so that the recorded fault may still be there."""
    never_ran = now.status == "untestable" or now.cause == "unreadable-case"
    return never_ran and now.cause != known.cause and known.status != "untestable"


def _together(one: Entry, other: Entry) -> Entry:
    """One row for two runs of the same thing: the worse one, with all that either saw."""
    return replace(
        one if worst((one.status, other.status)) == one.status else other,
        outputs=changes.in_order(one.outputs + other.outputs),
        culprits=changes.in_order(one.culprits + other.culprits),
        throws=changes.in_order(one.throws + other.throws),
        cpu_nodes=changes.in_order(one.cpu_nodes + other.cpu_nodes),
        culprit_kinds=other.culprit_kinds | one.culprit_kinds,
        cpu_kinds=other.cpu_kinds | one.cpu_kinds,
    )


def _updated(entries: dict[Key, Entry], result: Result, names: Names) -> dict[Key, Entry]:
    entries = handed_down(entries, heirs_of(entries, result, names))
    updated = dict(entries)
    for known, now in _observed(result, entries, names):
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


def _judged(case: CaseResult, target: TargetResult, entries: dict[Key, Entry], names: Names) -> TargetResult:
    target = changes.as_it_ran(target)
    if changes.machine_failed(target):
        return target
    now = changes.row_of(case, target, names)
    recorded = entries.get(now.key, Entry(now.name, now.spec, "match"))
    known = changes.restated(recorded, now, changes.culprits_of(case, target))
    if news := changes.news(known, now):
        fix = "If that is accepted for now, update the baseline."
        finding = Finding(changes.NEW, "error", f"New since the baseline: {'; '.join(news)}.", fix)
        status = "fallback" if passes(target.status) else target.status
        return replace(target, status=status, findings=(*target.findings, finding))
    if passes(target.status):
        return target
    finding = Finding(changes.KNOWN, "info", f"The baseline knows this failure. {known.link}".strip())
    return replace(target, known=True, findings=(*target.findings, finding))
