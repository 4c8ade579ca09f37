"""A result that was merged from unlike machines, as reports show it: no row under another's adapter or versions."""

from __future__ import annotations

from dataclasses import replace

from parity.records.results import CaseResult, Result


def versions_by_origin(result: Result) -> dict[str, dict[str, str]]:
    """The origin is "" where the result has but one."""
    own = {case.details.origin: case.versions for case in result.cases if case.details.origin}
    return own or {"": result.versions}


def versions_lines(result: Result) -> list[str]:
    return [
        f"[{origin}] " * bool(origin) + ", ".join(f"{name} {version}" for name, version in versions.items())
        for origin, versions in versions_by_origin(result).items()
    ]


def told_apart(result: Result) -> Result:
    """Each target is named with its origin, so that whatever groups by target keeps the machines apart."""
    return replace(result, cases=tuple(_named(case) if case.details.origin else case for case in result.cases))


def _named(case: CaseResult) -> CaseResult:
    suffix = f" [{case.details.origin}]"
    return replace(
        case,
        targets=tuple(replace(each, spec=each.spec + suffix, id=each.id + suffix) for each in case.targets),
        pairs=tuple(replace(each, a=each.a + suffix, b=each.b + suffix) for each in case.pairs),
        culprits=tuple(replace(each, target=each.target + suffix) for each in case.culprits),
        details=replace(case.details, origin=None),
    )
