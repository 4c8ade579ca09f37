"""A result that was merged from unlike machines, as reports show it: no row under another's adapter or versions."""

from __future__ import annotations

from dataclasses import replace

from parity.records.results import CaseResult, Result


def versions_by_origin(result: Result) -> dict[str, dict[str, str]]:
    """The origin is "" where the result has but one."""
    own = {case.details.origin: case.versions for case in result.cases if case.details.origin}
    return own or {"": result.versions}


def versions_lines(result: Result) -> list[str]:
    lines = []
    for origin, versions in versions_by_origin(result).items():
        listed = ", ".join(f"{name} {version}" for name, version in versions.items())
        lines.append(f"[{origin}] {listed}" if origin else listed)
    return lines


def told_apart(result: Result) -> Result:
    """The result with each target named after its origin, so that whatever groups by target keeps machines apart."""
    return replace(result, cases=tuple(_named(case) if case.details.origin else case for case in result.cases))


def as_typed(spec: str, case: CaseResult) -> str:
    """A target's spec without the origin that `told_apart` gave it."""
    return spec.removesuffix(_suffix(case))


def _suffix(case: CaseResult) -> str:
    return f" [{case.details.origin}]"


def _named(case: CaseResult) -> CaseResult:
    suffix = _suffix(case)
    return replace(
        case,
        targets=tuple(replace(each, spec=each.spec + suffix, id=each.id + suffix) for each in case.targets),
        pairs=tuple(replace(each, a=each.a + suffix, b=each.b + suffix) for each in case.pairs),
        culprits=tuple(replace(each, target=each.target + suffix) for each in case.culprits),
    )
