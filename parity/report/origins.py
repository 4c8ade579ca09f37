"""A result that was merged from unlike machines, as reports show it: no row under another's adapter or versions."""

from __future__ import annotations

from dataclasses import replace

from parity.records.results import CaseResult, Result

ORIGIN = "origin"  # In a case's details: the files that it was merged from.


def versions_by_origin(result: Result) -> dict[str, dict[str, str]]:
    """The origin is "" where the result has but one."""
    own = {str(case.details[ORIGIN]): case.versions for case in result.cases if ORIGIN in case.details}
    return own or {"": result.versions}


def versions_lines(result: Result) -> list[str]:
    return [
        f"[{origin}] " * bool(origin) + ", ".join(f"{name} {version}" for name, version in versions.items())
        for origin, versions in versions_by_origin(result).items()
    ]


def told_apart(result: Result) -> Result:
    """Each target is named with its origin, so that whatever groups by target keeps the machines apart."""
    return replace(result, cases=tuple(_named(case) if ORIGIN in case.details else case for case in result.cases))


def _named(case: CaseResult) -> CaseResult:
    suffix = f" [{case.details[ORIGIN]}]"
    return replace(
        case,
        targets=tuple(replace(each, spec=each.spec + suffix, id=each.id + suffix) for each in case.targets),
        pairs=tuple(replace(each, a=each.a + suffix, b=each.b + suffix) for each in case.pairs),
        culprits=tuple(replace(each, target=each.target + suffix) for each in case.culprits),
        details={name: value for name, value in case.details.items() if name != ORIGIN},
    )
