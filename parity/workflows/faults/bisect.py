"""The two adjacent releases of a runtime, or of the native provider, between which a verdict changes."""

from __future__ import annotations

from dataclasses import replace

from parity.checking.engine import Engine
from parity.model.cases import Inputs, find_cases
from parity.records.bisection import Bisection, Tried
from parity.records.errors import UnavailableError, UsageError
from parity.records.options import Options
from parity.records.status import passes
from parity.report.wording import cause_of
from parity.targets import npm
from parity.targets.native import releases
from parity.targets.spec import parse_spec
from parity.targets.web.runtime import PACKAGE, MissingVariantError

# The release cannot load the model, which says nothing about its kernels.
_CANNOT_LOAD = ("model-version", "unsupported-type")


def bisect(engine: Engine, path: str, inputs: Inputs | None, options: Options, ends: tuple[str, str]) -> Bisection:
    spec = parse_spec(options.targets[0])
    if len(options.targets) > 1 or spec.kind not in ("web", "native") or spec.source:
        raise UsageError("bisect takes one web or native target with no version, such as -t web:jsep or -t native.")
    if len(cases := find_cases(path)) > 1:
        raise UsageError(f"bisect takes one model or case, and {path} holds {len(cases)}.")
    engine.prepare(cases[0], options, inputs)  # Bad input is refused before any release is fetched.
    target = _target_to_follow(engine, options)
    candidates = _releases_between(spec.kind, *ends)
    tried: dict[str, Tried] = {}

    def attempt(version: str) -> Tried:
        own = replace(options, targets=(f"{target}@{version}",))
        try:
            result = engine.result(engine.check_case(cases[0], own, inputs, label=version))
        except (MissingVariantError, releases.NoProviderError) as error:
            return tried.setdefault(version, Tried(version, None, str(error)))
        engine.pool.discard(engine.pool.get(own.targets[0], own))
        outcome, cause = result.targets[0], cause_of(result.targets[0])
        if cause and result.verdict == "untestable":
            raise UnavailableError(cause.code, f"{version}: {cause.message}", cause.fix)
        note = cause.message if cause else ""
        unloaded = result.verdict == "error" and (outcome.placement is None and not result.culprits)
        if unloaded or (cause and cause.code in _CANNOT_LOAD):
            return tried.setdefault(version, Tried(version, None, f"It cannot load the model. {note}"))
        return tried.setdefault(version, Tried(version, result.verdict, note, result.culprits))

    # An end that must be skipped moves inwards.
    for end in (0, -1):
        while candidates and (tried.get(candidates[end]) or attempt(candidates[end])).verdict is None:
            del candidates[end]
    if len(candidates) < 2:
        why = next(each.note for each in tried.values() if each.verdict is None)
        raise UsageError(f"Fewer than two releases from {ends[0]} to {ends[1]} can run this as {target}. {why}")
    first = _side(tried[candidates[0]])
    changes = first != _side(tried[candidates[-1]])
    while changes and len(candidates) > 2:
        middle = len(candidates) // 2
        found = attempt(candidates[middle])
        if found.verdict is None:
            del candidates[middle]
        else:
            candidates = candidates[middle:] if _side(found) == first else candidates[: middle + 1]
    ordered = tuple(tried[version] for version in sorted(tried, key=npm.version_order))
    return Bisection(target, candidates[0] if changes else None, candidates[-1] if changes else None, ordered)


def _target_to_follow(engine: Engine, options: Options) -> str:
    """With its variant, so that every release is tried as the same build."""
    spec = parse_spec(options.targets[0])
    imported = [parse_spec(each).variant for each in engine.pool.builds_meant(options.targets[0])]
    if len(set(imported)) > 1:
        choices = " or ".join(f"-t web:{variant}" for variant in dict.fromkeys(imported))
        raise UsageError(f"bisect follows one build, and `web` stands for several in this project. Give {choices}.")
    unnamed = options.ep if spec.kind == "native" else next(iter(imported), None)
    return f"{spec.kind}:{spec.variant or unnamed or 'webgpu'}"


def _side(tried: Tried) -> str | None:
    """`match` and `rounding` are the same answer."""
    return "passes" if tried.verdict and passes(tried.verdict) else tried.verdict


def _releases_between(kind: str, one: str, other: str) -> list[str]:
    """Oldest first: both ends, which may be dev builds, and the stable releases between them."""
    if kind == "web":
        registry, package, published = "npm", PACKAGE, npm.versions(PACKAGE)
    else:
        registry, package = "PyPI", releases.package_of(other if one == "latest" else one)
        published = releases.published(package)
    stable = [version for version in published if "-" not in version]
    ends = [stable[-1] if end == "latest" else end.removeprefix("v") for end in (one, other)]
    for end in ends:
        if end not in published:
            raise UsageError(f"{registry} has no {package} {end}. Its latest releases are {', '.join(stable[-8:])}.")
    if ends[0] == ends[1]:
        raise UsageError("--from and --to are the same release.")
    low, high = sorted(ends, key=npm.version_order)
    between = [v for v in stable if npm.version_order(low) < npm.version_order(v) < npm.version_order(high)]
    return [low, *between, high]
