"""Known failures: under a baseline only what is new fails, and what has been fixed is announced."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from parity.records.errors import UsageError
from parity.records.files import write_atomically
from parity.records.lists import first_few
from parity.records.results import CaseResult, Finding, Result, TargetResult
from parity.records.status import passes, worst
from parity.report.wording import cause_of, plural
from parity.targets.cache import cache_folder
from parity.workflows.suites import baseline_file
from parity.workflows.suites.baseline_file import Entry, Key
from parity.workflows.suites.baseline_names import Names

# Reasons for `untestable` that lie in the case. Any other, such as a lost browser, can never become known.
_LASTING = {"shader-f16", "unsupported-type", "needs-inputs", "no-replay", "no-reference", "random-operator"}
# A later parity may put a name to an `unknown` error. These it could always tell, so they are another failure.
_NEVER_UNKNOWN = {"crash", "timeout", "unreadable-case"}
_KNOWN, _NEW = "known-failure", "not-in-baseline"


@dataclass(frozen=True)
class Baseline:
    path: Path
    entries: dict[Key, Entry] = field(default_factory=dict)
    updating: bool = False
    start: Path = field(default_factory=Path.cwd)  # Of the paths in results.

    @classmethod
    def open(cls, path: str | Path | None, *, update: bool, flag: str = "--") -> Baseline | None:
        """`flag` is how the caller's flags begin."""
        if path is None:
            if update:
                raise UsageError(f"{flag}update-baseline needs {flag}baseline FILE.")
            return None
        if not update and not Path(path).exists():
            raise UsageError(f"The baseline {path} does not exist. Make it with {flag}update-baseline.")
        return cls(Path(path), _read(Path(path))[1], update)

    def settle(self, result: Result) -> Result:
        """The result under the baseline, which is first brought up to date if that was asked for."""
        doubts = list(dict.fromkeys(filter(None, map(self._names.doubt, result.cases))))
        notes = [*doubts[:3], *self.announcements(result), *([self.save(result)] if self.updating else [])]
        return replace(self.judge(result), notes=tuple(dict.fromkeys((*result.notes, *notes))))

    def judge(self, result: Result) -> Result:
        entries = _updated(self.entries, result, self._names) if self.updating else self.entries
        cases = (
            replace(case, targets=tuple(_judged(case, target, entries, self._names) for target in case.targets))
            for case in result.cases
        )
        return replace(result, cases=tuple(cases))

    def announcements(self, result: Result) -> list[str]:
        notes = []
        for now in _observed(result, self.entries, self._names).values():
            if (known := self.entries.get(now.key)) and (gain := _gain(known, now)):
                where = f"{now.test}: " * bool(now.test) + now.name + f", data set {now.data_set}" * bool(now.data_set)
                notes.append(f"Fixed: {where} on {now.spec} {gain}." + f" {known.link}" * bool(known.link))
        if notes and not self.updating:
            notes.append(f"Update the baseline {self.path}, so that what was fixed cannot come back unnoticed.")
        return notes

    def save(self, result: Result) -> str:
        """Cases that did not run keep their entries. Read again under a lock, since shards may share the file."""
        from filelock import FileLock

        lock = cache_folder() / "locks" / hashlib.sha256(bytes(self.path.resolve())).hexdigest()[:16]
        with FileLock(lock):
            text, before = _read(self.path)
            after = _updated(before, result, Names(before.values(), self.path, self.start))
            write_atomically(self.path, baseline_file.render(after.values(), text))
        changed = sum(before[key] != after[key] for key in before.keys() & after.keys())
        counts = f"{len(after.keys() - before)} added, {changed} changed, {len(before.keys() - after)} removed"
        return f"The baseline {self.path} now holds {plural(len(after), 'record')}: {counts}."

    @cached_property
    def _names(self) -> Names:
        return Names(self.entries.values(), self.path, self.start)


def _read(path: Path) -> tuple[str, dict[Key, Entry]]:
    text = baseline_file.read_text(path) if path.exists() else ""
    return text, baseline_file.parse(text, path) if text.strip() else {}


def machine_failed(target: TargetResult) -> bool:
    """Whether the result says something of this machine today, and nothing of the case."""
    return target.status == "untestable" and _cause(target) not in _LASTING


def _cause(target: TargetResult) -> str:
    cause = cause_of(target) or next((each for each in target.findings if each.code in _LASTING), None)
    return cause.code if cause else ""


def _entry(case: CaseResult, target: TargetResult, names: Names) -> Entry:
    wrong, (test, name) = target.status == "mismatch", names.of(case)
    return Entry(
        name=name,
        spec=target.spec,
        status=target.status,
        data_set=case.data_set,
        test=test,
        cause=_cause(target) if target.status in ("error", "untestable") else "",
        outputs=_sorted(output.name for output in target.outputs if wrong and output.status == "mismatch"),
        culprits=_sorted(c.node for c in case.culprits if c.target == target.id and not passes(target.status)),
        cpu_nodes=_sorted(_unwanted_on_cpu(target)),
        case_path=names.path_to_record(case),
    )


def _sorted(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


def _unwanted_on_cpu(target: TargetResult) -> Iterator[str]:
    """Those that the report warns of or fails for: not shape arithmetic, nor any under --allow-fallback all."""
    severity = next((each.severity for each in target.findings if each.code == "cpu-fallback"), "info")
    if target.placement and severity != "info":
        nodes = target.placement.cpu_nodes if severity == "error" else target.placement.beyond_shapes
        yield from (node.node for node in nodes if node.reason != "forced" or severity == "error")


def _observed(result: Result, entries: dict[Key, Entry], names: Names) -> dict[Key, Entry]:
    """Where several machines ran the same thing, all that any of them saw."""
    seen: dict[Key, Entry] = {}
    ran = ((case, _as_it_ran(target)) for case in result.cases for target in case.targets)
    for case, target in (each for each in ran if not machine_failed(each[1])):
        now = _entry(case, target, names)
        known = entries.get(now.key, now)
        if now.cause == "unreadable-case" and known.cause != now.cause:  # It says nothing of the recorded fault.
            continue
        if now.status == known.status and not (now.culprits or target.replay):  # No culprit was looked for.
            now = replace(now, culprits=known.culprits)
        other = seen.get(now.key, now)
        seen[now.key] = replace(
            now if worst((now.status, other.status)) == now.status else other,
            outputs=_sorted(now.outputs + other.outputs),
            culprits=_sorted(now.culprits + other.culprits),
            cpu_nodes=_sorted(now.cpu_nodes + other.cpu_nodes),
        )
    return seen


def _updated(entries: dict[Key, Entry], result: Result, names: Names) -> dict[Key, Entry]:
    updated = dict(entries)
    for key, now in _observed(result, entries, names).items():
        known = updated.pop(key, now)
        if now.cpu_nodes or not passes(now.status):
            # Whether it matches or rounds varies with the adapter, and would only churn the file.
            status = "match" if passes(now.status) else now.status
            path = now.case_path or known.case_path
            updated[key] = replace(now, status=status, case_path=path, link=known.link, remarks=known.remarks)
    return updated


def _as_it_ran(target: TargetResult) -> TargetResult:
    """Without what a baseline did to it, since a saved result may be held against another."""
    own = tuple(finding for finding in target.findings if finding.code not in (_KNOWN, _NEW))
    only_warned = any((each.code, each.severity) == ("cpu-fallback", "warning") for each in own)
    if target.status == "fallback" and only_warned:
        target = replace(target, status=worst(output.status for output in target.outputs))
    return replace(target, known=False, findings=own)


def _judged(case: CaseResult, target: TargetResult, entries: dict[Key, Entry], names: Names) -> TargetResult:
    target = _as_it_ran(target)
    if machine_failed(target):
        return target
    now = _entry(case, target, names)
    known = entries.get(now.key, Entry(now.name, now.spec, "match"))
    if news := _news(known, now):
        fix = "If that is accepted for now, update the baseline."
        finding = Finding(_NEW, "error", f"New since the baseline: {'; '.join(news)}.", fix)
        status = "fallback" if passes(target.status) else target.status
        return replace(target, status=status, findings=(*target.findings, finding))
    if passes(target.status):
        return target
    finding = Finding(_KNOWN, "info", f"The baseline knows this failure. {known.link}".strip())
    return replace(target, known=True, findings=(*target.findings, finding))


def _news(known: Entry, now: Entry) -> list[str]:
    news = []
    only_placement_is_left = now.status == "fallback" and now.cpu_nodes and not passes(known.status)
    only_named_now = known.cause == "unknown" and now.cause not in _NEVER_UNKNOWN
    if not passes(now.status) and now.status != known.status and not only_placement_is_left:
        news.append(f"{now.status}, where it {'passed' if passes(known.status) else f'had {known.status}'}")
    elif now.cause != known.cause and now.cause and known.cause and not only_named_now:
        news.append(f"the cause is {now.cause}, where it was {known.cause}")
    for what, ours, theirs in (
        ("the culprit", now.culprits, known.culprits),
        ("the wrong output", () if news else now.outputs, known.outputs),
        ("on the CPU, the node", now.cpu_nodes, known.cpu_nodes),
    ):
        if added := [name for name in ours if name not in theirs]:
            news.append(f"{what}{'s' * (len(added) > 1)} {_listed(added)}")
    return news


def _gain(known: Entry, now: Entry) -> str:
    """What is better than the baseline has it. A run that threw or could not be made shows nothing of the kind."""
    if now.status in ("error", "untestable"):
        return ""
    if passes(now.status) and not passes(known.status):
        return f"now passes (was {known.status})"
    if now.status == "fallback" and known.status in ("error", "mismatch"):
        return f"now gives the right outputs (was {known.status})"
    if cleared := [name for name in known.culprits if name not in now.culprits]:
        return f"no longer has the culprit {_listed(cleared)}"
    moved = [name for name in known.cpu_nodes if name not in now.cpu_nodes]
    return f"no longer falls to the CPU for {_listed(moved)}" if moved else ""


def _listed(names: list[str]) -> str:
    return first_few([f"'{name}'" for name in names], 6)
