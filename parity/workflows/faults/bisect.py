"""Finds the two adjacent releases of a runtime, or of the native provider, between which a verdict changes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from parity.checking.engine import NOTHING_NAMED, Engine
from parity.model.cases import Inputs, find_cases
from parity.records.bisection import Bisection, Tried
from parity.records.codes import Property, codes_with
from parity.records.errors import UnavailableError, UsageError
from parity.records.jobs import Case
from parity.records.options import Options
from parity.records.results import Result
from parity.records.status import passes
from parity.report.wording import cause_of
from parity.targets import npm
from parity.targets.native import releases
from parity.targets.spec import parse_spec
from parity.targets.web.runtime import PACKAGE, MissingVariantError


def bisect(engine: Engine, path: str, inputs: Inputs | None, typed: Options, ends: tuple[str, str]) -> Bisection:
    """Search the releases between `ends`, the versions of --from and --to. One that cannot run the model is skipped."""
    options = engine.options
    spec = parse_spec(options.targets[0])
    has_version = bool(spec.source)  # What follows the @.
    if len(options.targets) > 1 or spec.kind not in ("web", "native") or has_version:
        raise UsageError("bisect takes one web or native target with no version, such as -t web:jsep or -t native.")
    cases = find_cases(path)
    if len(cases) > 1:
        raise UsageError(f"bisect takes one model or case, and {path} holds {len(cases)}.")
    engine.prepare(cases[0], options, inputs, must_fit=typed)  # Bad input is refused before any release is fetched.
    target = _target_to_follow(engine, options)
    search = _ReleaseSearch(engine, cases[0], inputs, options, target)
    versions = search.with_usable_ends(_releases_between(spec.kind, *ends))
    if len(versions) < 2:
        why = next(each.note for each in search.tried.values() if each.verdict is None)
        raise UsageError(f"Fewer than two releases from {ends[0]} to {ends[1]} can run this as {target}. {why}")
    before, after = search.find_change(versions) or (None, None)
    tried = tuple(search.tried[version] for version in sorted(search.tried, key=npm.version_order))
    return Bisection(target, before, after, tried)


@dataclass
class _ReleaseSearch:
    """Checks one case on releases of one target, each at most once."""

    engine: Engine
    case: Case
    inputs: Inputs | None
    options: Options
    target: str
    tried: dict[str, Tried] = field(default_factory=dict)

    def with_usable_ends(self, versions: Sequence[str]) -> list[str]:
        """Drop releases from both ends until the one at each end can run the model."""
        versions = list(versions)
        for end in (0, -1):
            while versions and self._answer(versions[end]) is None:
                del versions[end]
        return versions

    def find_change(self, versions: Sequence[str]) -> tuple[str, str] | None:
        """Return the last release that answers as the first does, and the next. Return None if both ends agree."""
        versions = list(versions)
        first_answer = self._answer(versions[0])
        if first_answer == self._answer(versions[-1]):
            return None
        while len(versions) > 2:
            middle = len(versions) // 2
            answer = self._answer(versions[middle])
            if answer is None:
                del versions[middle]
            elif answer == first_answer:
                versions = versions[middle:]
            else:
                versions = versions[: middle + 1]
        return versions[0], versions[1]

    def _answer(self, version: str) -> str | None:
        """Return a release's verdict, with `match` and `rounding` as one, or None if it must be skipped."""
        if version not in self.tried:
            self.tried[version] = self._check(version)
        verdict = self.tried[version].verdict
        return "passes" if verdict and passes(verdict) else verdict

    def _check(self, version: str) -> Tried:
        engine = self.engine
        spec = f"{self.target}@{version}"
        options = replace(self.options, targets=(spec,))
        try:
            cases = engine.check_case(self.case, options, self.inputs, label=version, must_fit=NOTHING_NAMED)
        except (MissingVariantError, releases.NoProviderError) as error:
            return Tried(version, None, str(error))
        engine.pool.discard(engine.pool.get(spec, options))
        return _read_result(version, engine.result(cases))


def _read_result(version: str, result: Result) -> Tried:
    outcome = result.targets[0]
    cause = cause_of(outcome)
    if cause and cause.code == "is-reference":  # The other releases are measured against it.
        return Tried(version, "match", "It is the reference.")
    if cause and result.verdict == "untestable":
        raise UnavailableError(cause.code, f"{version}: {cause.message}", cause.fix)
    note = cause.message if cause else ""
    failed_to_load = result.verdict == "error" and outcome.placement is None and not result.culprits
    if failed_to_load or (cause and cause.code in codes_with(Property.NOT_SUPPORTED)):
        return Tried(version, None, f"It cannot load the model. {note}")
    return Tried(version, result.verdict, note, result.culprits)


def _target_to_follow(engine: Engine, options: Options) -> str:
    """Return the target's spec with its variant spelt out, so that every release is tried as the same build."""
    spec = parse_spec(options.targets[0])
    # A bare `web` stands for the builds that the user's project imports.
    project_variants = [parse_spec(each).variant for each in engine.pool.builds_meant(options.targets[0])]
    if len(set(project_variants)) > 1:
        choices = " or ".join(f"-t web:{variant}" for variant in dict.fromkeys(project_variants))
        raise UsageError(f"bisect follows one build, and `web` stands for several in this project. Give {choices}.")
    implied_variant = options.ep if spec.kind == "native" else next(iter(project_variants), None)
    return f"{spec.kind}:{spec.variant or implied_variant or 'webgpu'}"


def _releases_between(kind: str, one: str, other: str) -> list[str]:
    """Return both ends, which may be dev builds, and the stable releases between them, oldest first."""
    if kind == "web":
        registry = "npm"
        package = PACKAGE
        published = npm.versions(PACKAGE)
    else:
        registry = "PyPI"
        # A version tells the package: the provider's begin with 0, and onnxruntime's with 1.
        numbered_end = other if one == "latest" else one
        package = releases.package_of(numbered_end)
        published = releases.published(package)
    stable = [version for version in published if "-" not in version]
    ends = [stable[-1] if end == "latest" else end.removeprefix("v") for end in (one, other)]
    for end in ends:
        if end not in published:
            raise UsageError(f"{registry} has no {package} {end}. Its latest releases are {', '.join(stable[-8:])}.")
    if ends[0] == ends[1]:
        raise UsageError("--from and --to are the same release.")
    order = npm.version_order
    oldest, newest = sorted(ends, key=order)
    between = [version for version in stable if order(oldest) < order(version) < order(newest)]
    return [oldest, *between, newest]
