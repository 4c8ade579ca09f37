"""Dividing a suite among machines, and putting their results together again."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from parity.records.errors import UsageError
from parity.records.results import INCOMPLETE, CaseResult, Result

T = TypeVar("T")
_LACKING = f"{INCOMPLETE}no result was given for shard "
_NOTE = re.compile(r"This is shard (\d+)/(\d+)\.")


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
        return replace(result, notes=(*result.notes, f"This is shard {self.index}/{self.count}."))


def merge_results(results: Sequence[Result]) -> Result:
    """As if one run had made them. A case that ran on other targets elsewhere becomes one case with all of them."""
    if len(results) == 1:
        return replace(results[0], notes=_notes(results))
    groups: dict[tuple[str, tuple[str, ...], int], list[CaseResult]] = {}
    for case in (case for result in results for case in result.cases):
        key = (str(case.details.get("test", "")), tuple(case.name.split("/")), case.data_set)
        _join(groups.setdefault(key, []), case)
    versions: dict[str, dict[str, None]] = {}
    for name, version in (item for result in results for item in result.versions.items()):
        versions.setdefault(name, {})[version] = None
    return Result(
        cases=tuple(case for key in sorted(groups, key=_place) for case in groups[key]),
        versions={name: ", ".join(each) for name, each in versions.items()},
        notes=_notes(results),
    )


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
        if same_question and specs.isdisjoint(target.spec for target in other.targets):
            group[position] = replace(
                other,
                targets=other.targets + case.targets,
                pairs=other.pairs + case.pairs,
                culprits=other.culprits + case.culprits,
            )
            return
    group.append(case)


def _notes(results: Sequence[Result]) -> tuple[str, ...]:
    """Shards that are all there need no mention."""
    kept = []
    seen: dict[int, set[int]] = {}
    for note in dict.fromkeys(note for result in results for note in result.notes):
        if match := _NOTE.fullmatch(note):
            seen.setdefault(int(match[2]), set()).add(int(match[1]))
        elif note.startswith(_LACKING):  # An earlier merge, which holds every shard but those.
            lacking = re.findall(r"(\d+)/(\d+)", note)
            count = int(lacking[0][1])
            seen.setdefault(count, set()).update(set(range(1, count + 1)) - {int(index) for index, _ in lacking})
        else:
            kept.append(note)
    for count, indices in seen.items():
        if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in indices]:
            kept.append(f"{_LACKING}{', '.join(missing)}.")
    if seen and not any(result.cases for result in results) and not any(note.startswith(INCOMPLETE) for note in kept):
        kept.append(f"{INCOMPLETE}no shard ran a case.")
    return tuple(kept)
