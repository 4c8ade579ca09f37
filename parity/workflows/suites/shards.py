"""Dividing a suite among machines, and putting their results together again."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from parity.records.errors import UsageError
from parity.records.lists import first_few
from parity.records.results import INCOMPLETE, CaseResult, Result
from parity.report.wording import adapter_text

T = TypeVar("T")


@dataclass(frozen=True)
class Shard:
    index: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> Shard:
        match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", "1/1" if text is None else text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"'{text}' is no shard. Write I/N with I from 1 to N, such as 1/4.")
        return cls(int(match[1]), int(match[2]))

    def of(self, items: Sequence[T]) -> list[T]:
        """Dealt out in turn, since neighbours tend to cost alike."""
        return list(items[self.index - 1 :: self.count])

    def noted_in(self, result: Result) -> Result:
        if self.count == 1:
            return result
        return replace(result, notes=(*result.notes, _shard_note(str(self))), shards=(str(self),))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


def incomplete(result: Result, reasons: Iterable[str]) -> Result:
    """With the reasons why cases are missing from it. They stand in the notes too, for whoever reads only those."""
    missing = tuple(INCOMPLETE + reason for reason in reasons)
    return replace(result, notes=(*result.notes, *missing), missing=(*result.missing, *missing))


def merge_results(results: Sequence[Result], names: Sequence[str] = ()) -> Result:
    """As if one run had made them. A case that ran on other targets elsewhere becomes one case with all of them.

    Given the `names` of their files, results from unlike machines stay apart, and each case says where it is from.
    """
    cases = _cases(_with_origins(results, names) if names else results)
    versions: dict[str, dict[str, None]] = {}
    for name, version in (item for result in results for item in result.versions.items()):
        versions.setdefault(name, {})[version] = None
    held = tuple(dict.fromkeys(shard for result in results for shard in result.shards))
    # What each said of its own shards is said anew of them all.
    outdated = {*map(_shard_note, held), *(INCOMPLETE + gap for each in results for gap in _lacking(each.shards))}
    lacking = _lacking(held)
    merged = Result(
        cases=cases,
        versions={name: ", ".join(each) for name, each in versions.items()},
        command=results[0].command if len(results) == 1 else (),
        notes=tuple(dict.fromkeys(note for each in results for note in each.notes if note not in outdated)),
        missing=tuple(dict.fromkeys(gap for each in results for gap in each.missing if gap not in outdated)),
        shards=held if lacking else (),
    )
    return incomplete(merged, lacking or ["no shard ran a case."] * bool(held and not cases and not merged.missing))


def _shard_note(shard: str) -> str:
    return f"This is shard {shard}."


def _lacking(held: Sequence[str]) -> list[str]:
    counts = dict.fromkeys(Shard.parse(shard).count for shard in held)
    wholes = ([str(Shard(index, count)) for index in range(1, count + 1)] for count in counts)
    absent = ([shard for shard in whole if shard not in held] for whole in wholes)
    return [f"no result was given for shard {', '.join(shards)}." for shards in absent if shards]


def _with_origins(results: Sequence[Result], names: Sequence[str]) -> Sequence[Result]:
    """Results that contradict each other in nothing count as one machine's, which is named after its files."""
    machines: list[tuple[dict[object, object], list[int]]] = []
    for position, result in enumerate(results):
        setup = _setup(result)
        alike = (each for each in machines if all(each[0].get(key, value) == value for key, value in setup.items()))
        if (machine := next(alike, None)) is None:
            machines.append(machine := ({}, []))
        machine[0].update(setup)
        machine[1].append(position)
    if len(machines) == 1:
        return results
    marked: list[CaseResult] = []
    for _, positions in machines:
        origin = first_few([names[position] for position in positions], 2)
        versions = {name: version for position in positions for name, version in results[position].versions.items()}
        cases = (case for position in positions for case in results[position].cases)
        marked += [
            case if case.versions else replace(case, versions=versions).with_details(origin=origin) for case in cases
        ]
    return [Result((case,)) for case in marked]


def _setup(result: Result) -> dict[object, object]:
    """Its versions, and for each spec the runtimes and adapters that stood behind it."""
    seen: dict[object, set[str]] = {}
    for target in (target for case in result.cases for target in case.targets if target.adapter):
        seen.setdefault(("target", target.spec), set()).add(f"{target.id} {adapter_text(target.adapter)}")
    return {**seen, **dict[object, object](result.versions.items())}


def _cases(results: Sequence[Result]) -> tuple[CaseResult, ...]:
    if len(results) == 1:
        return results[0].cases
    groups: dict[tuple[str, tuple[str, ...], int], list[CaseResult]] = {}
    for case in (case for result in results for case in result.cases):
        key = (case.details.test or "", tuple(case.name.split("/")), case.data_set)
        _join(groups.setdefault(key, []), case)
    return tuple(case for key in sorted(groups, key=_place) for case in groups[key])


def _place(key: tuple[str, tuple[str, ...], int]) -> tuple[str, tuple[str, ...]]:
    """By name, as a folder is walked. Within one pytest test the order stays, since it may be a pipeline's."""
    test, name, _ = key
    return test, () if test else name


def _join(group: list[CaseResult], case: CaseResult) -> None:
    """The same target twice stays twice, so that one machine's pass never hides another's failure."""
    specs = {target.spec for target in case.targets}
    for position, other in enumerate(group):
        if repr(other) == repr(case):  # NaN equals nothing, but reads alike.
            return
        same_question = (other.inputs, other.reference) == (case.inputs, case.reference)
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
