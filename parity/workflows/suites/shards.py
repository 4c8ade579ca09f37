"""Dividing a suite among machines, and putting their results together again."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from parity.records.errors import UsageError
from parity.records.lists import first_few
from parity.records.results import INCOMPLETE, CaseResult, Result
from parity.report.wording import adapter_text

T = TypeVar("T")


@dataclass(frozen=True)
class Shard:
    """Share number `index` of `count`, counted from 1."""

    index: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> Shard:
        if text is None:
            return cls()
        match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"'{text}' is no shard. Write I/N with I from 1 to N, such as 1/4.")
        return cls(int(match[1]), int(match[2]))

    def of(self, items: Sequence[T]) -> list[T]:
        """Return this shard's items. They are dealt out round-robin, since neighbours tend to cost alike."""
        return list(items[self.index - 1 :: self.count])

    def noted_in(self, result: Result) -> Result:
        """Return the result, marked as this shard's."""
        if self.count == 1:
            return result
        return replace(result, notes=(*result.notes, _shard_note(str(self))), shards=(str(self),))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


def incomplete(result: Result, reasons: Iterable[str]) -> Result:
    """Add the reasons why cases are missing from a result.

    They go into its notes too, for reports and programs that show only the notes.
    """
    missing = tuple(INCOMPLETE + reason for reason in reasons)
    return replace(result, notes=(*result.notes, *missing), missing=(*result.missing, *missing))


def merge_results(results: Sequence[Result], names: Sequence[str] = ()) -> Result:
    """Merge results as if one run had made them. A case that ran on other targets elsewhere becomes one case.

    Given the `names` of their files, cases from different machines stay apart, and each says where it is from.
    """
    cases = _merge_cases(_with_origins(results, names) if names else results)
    shards = _unique(result.shards for result in results)
    outdated = _remarks_on_shards(results)
    missing_shards = _missing_shard_reasons(shards)
    merged = Result(
        cases=cases,
        versions=_merge_versions(results),
        command=results[0].command if len(results) == 1 else (),
        notes=_unique((result.notes for result in results), without=outdated),
        missing=_unique((result.missing for result in results), without=outdated),
        shards=shards if missing_shards else (),
        visits=tuple(dict.fromkeys(visit for result in results for visit in result.visits)),
    )
    if missing_shards:
        return incomplete(merged, missing_shards)
    if shards and not cases and not merged.missing:
        return incomplete(merged, ["no shard ran a case."])
    return merged


def _unique(groups: Iterable[Iterable[str]], without: Container[str] = ()) -> tuple[str, ...]:
    """Return each text of the groups once, in order."""
    return tuple(dict.fromkeys(text for group in groups for text in group if text not in without))


def _merge_versions(results: Sequence[Result]) -> dict[str, str]:
    versions: dict[str, list[str]] = {}
    for result in results:
        for name, version in result.versions.items():
            versions.setdefault(name, []).append(version)
    return {name: ", ".join(dict.fromkeys(found)) for name, found in versions.items()}


def _shard_note(shard: str) -> str:
    return f"This is shard {shard}."


def _remarks_on_shards(results: Sequence[Result]) -> set[str]:
    """Return what the results say of the shards that each has and lacks, which no longer holds once they are merged."""
    remarks = set()
    for result in results:
        remarks |= {_shard_note(shard) for shard in result.shards}
        remarks |= {INCOMPLETE + reason for reason in _missing_shard_reasons(result.shards)}
    return remarks


def _missing_shard_reasons(present: Sequence[str]) -> list[str]:
    """Return a reason for each division of a suite, such as that into four, of which some shards are absent."""
    reasons = []
    for count in dict.fromkeys(Shard.parse(shard).count for shard in present):
        all_shards = [str(Shard(index, count)) for index in range(1, count + 1)]
        absent = [shard for shard in all_shards if shard not in present]
        if absent:
            reasons.append(f"no result was given for shard {', '.join(absent)}.")
    return reasons


@dataclass
class _Machine:
    """Results whose setups agree wherever they overlap, and which therefore count as one machine's."""

    setup: dict[object, object] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    file_names: list[str] = field(default_factory=list)

    def agrees_with(self, setup: Mapping[object, object]) -> bool:
        return all(self.setup.get(key, value) == value for key, value in setup.items())

    def cases_with_origin(self) -> Iterator[CaseResult]:
        origin = first_few(self.file_names, 2)
        versions: dict[str, str] = {}
        for result in self.results:
            versions |= result.versions
        for result in self.results:
            for case in result.cases:
                if case.versions:  # An earlier merge has given it its origin.
                    yield case
                else:
                    yield replace(case, versions=versions).with_details(origin=origin)


def _with_origins(results: Sequence[Result], names: Sequence[str]) -> Sequence[Result]:
    """If the results come from several machines, mark each case with its machine's files and versions."""
    machines: list[_Machine] = []
    for result, name in zip(results, names, strict=True):
        setup = _setup(result)
        machine = next((machine for machine in machines if machine.agrees_with(setup)), None)
        if machine is None:
            machine = _Machine()
            machines.append(machine)
        machine.setup.update(setup)
        machine.results.append(result)
        machine.file_names.append(name)
    if len(machines) == 1:
        return results
    # A result for each case, so that `_merge_cases` also joins and sorts the cases that came from one file.
    return [Result((case,)) for machine in machines for case in machine.cases_with_origin()]


def _setup(result: Result) -> dict[object, object]:
    """Return what tells machines apart: the versions, and the runtimes and adapters that each spec ran on."""
    hardware: dict[object, set[str]] = {}
    for case in result.cases:
        for target in case.targets:
            if target.adapter:
                hardware.setdefault(("target", target.spec), set()).add(f"{target.id} {adapter_text(target.adapter)}")
    setup: dict[object, object] = dict(hardware)
    setup.update(result.versions.items())
    return setup


class _CaseKey(NamedTuple):
    test: str  # The pytest test that made the case, if one did.
    name_parts: tuple[str, ...]
    data_set: int


def _merge_cases(results: Sequence[Result]) -> tuple[CaseResult, ...]:
    if len(results) == 1:
        return results[0].cases
    groups: dict[_CaseKey, list[CaseResult]] = {}
    for result in results:
        for case in result.cases:
            key = _CaseKey(case.details.test or "", tuple(case.name.split("/")), case.data_set)
            _add_to_group(groups.setdefault(key, []), case)
    return tuple(case for key in sorted(groups, key=_sort_key) for case in groups[key])


def _sort_key(key: _CaseKey) -> tuple[str, tuple[str, ...]]:
    """Sort by name, as a folder is walked. Within one pytest test the order stays, since it may be a pipeline's."""
    if key.test:
        return key.test, ()
    return "", key.name_parts


def _add_to_group(group: list[CaseResult], case: CaseResult) -> None:
    """Join the case to an earlier one that has the same inputs and other targets, or else add it.

    Two results of one target are both kept, so that one machine's pass never hides another's failure.
    """
    specs = {target.spec for target in case.targets}
    for position, other in enumerate(group):
        if repr(other) == repr(case):  # A duplicate. `==` would miss one that holds NaN.
            return
        same_question = other.inputs == case.inputs and other.reference == case.reference
        same_machine = other.details.origin == case.details.origin
        if same_question and same_machine and specs.isdisjoint(target.spec for target in other.targets):
            group[position] = replace(
                other,
                targets=other.targets + case.targets,
                pairs=other.pairs + case.pairs,
                culprits=other.culprits + case.culprits,
            )
            return
    group.append(case)
