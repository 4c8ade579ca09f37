"""What this machine has, shown by running a tiny model on each side."""

from __future__ import annotations

import contextlib
import platform
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import onnx

from parity.checking.engine import Engine
from parity.diagnose.findings import diagnose
from parity.diagnose.playing import gaps_in_browser
from parity.records.errors import UnavailableError
from parity.records.jobs import Case
from parity.records.machine import BrowserInfo, Examination, PlayableDevice, Trial
from parity.records.options import Options
from parity.records.profiles import Profile, built_in
from parity.records.results import Adapter, Finding, TargetResult
from parity.records.status import passes
from parity.targets import installed, selection
from parity.targets.cache import cache_folder
from parity.targets.native.inventory import Inventory, take_inventory

_WINDOWS_24H2 = 26100
_F16 = "shader-f16"


def list_providers(engine: Engine) -> Examination:
    """List the native providers and their devices, and run no model."""
    selection.require_consistent(engine.options)
    inventory = take_inventory(engine.options)
    return Examination(
        inventory.providers, tuple(_inventory_findings(inventory)), versions=engine.versions | inventory.versions
    )


def examine(engine: Engine) -> Examination:
    """Run a tiny model natively and in each installed browser, and report what works and what is missing."""
    selection.require_consistent(engine.options)
    options = Options(**asdict(engine.options.machine), timeout=engine.options.timeout, replay="never")
    options = replace(options, web_build="web")  # One build tells what the browser can do.
    engine.start(options)
    engine.progress("listing providers, and running a tiny model on each side")
    inventory = take_inventory(options)
    web, native = _check_tiny_model(engine, options)
    native = _with_float16_tested(engine, options, native)
    versions = {**engine.versions, **inventory.versions, "python": platform.python_version()}
    browsers = list(_browsers(engine, options, web))
    findings = [_with_prefix(finding, side.spec) for side in (web, native) for finding in side.findings]
    for _, browser_findings in browsers:
        findings += browser_findings
    findings += compare_adapters(web.adapter, native.adapter)
    findings += _float16_findings(web.adapter, native.adapter)
    if passes(native.status) or not inventory.events:  # Otherwise the native run has reported the same failure.
        findings += _inventory_findings(inventory)
    files = [path for path in cache_folder().rglob("*") if path.is_file()]
    return Examination(
        providers=inventory.providers,
        findings=tuple(sorted(findings, key=lambda finding: ("error", "warning", "info").index(finding.severity))),
        browsers=tuple(browser for browser, _ in browsers),
        targets=tuple(Trial(side.id, side.status, side.adapter, side.runtime) for side in (web, native)),
        versions=versions,
        cache=str(cache_folder()),
        profiles=tuple(_playable(profile, web.adapter) for profile in built_in().values()),
        cache_bytes=sum(map(_file_size, files)),
    )


def _file_size(path: Path) -> int:
    with contextlib.suppress(OSError):  # Another run may be tidying the cache.
        return path.lstat().st_size
    return 0


def _check_tiny_model(engine: Engine, options: Options, dtype: str = "float32") -> tuple[TargetResult, ...]:
    kind = dtype.removesuffix("32")  # ONNX's text format calls float32 `float`.
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> tiny ({kind}[4,4] x) => ({kind}[4,4] y)'
        "{ [product] square = MatMul(x, x)\n [relu] y = Relu(square) }"
    )
    inputs = {"x": np.arange(-8, 8).reshape(4, 4).astype(dtype)}
    return engine.check_case(Case("tiny model", model.SerializeToString()), options, inputs)[0].targets


def _with_float16_tested(engine: Engine, options: Options, native: TargetResult) -> TargetResult:
    """Find out whether the native adapter has float16, by running a model.

    Natively no API lists an adapter's features, and Dawn may withhold what the driver has.
    """
    if native.adapter is None or not passes(native.status):
        return native
    (half,) = _check_tiny_model(engine, replace(options, targets=("native",)), "float16")
    features = (_F16,) if passes(half.status) else ()
    return replace(native, adapter=replace(native.adapter, features=features))


def _browsers(engine: Engine, options: Options, web: TargetResult) -> Iterator[tuple[BrowserInfo, list[Finding]]]:
    """Yield each browser with its findings, the default one first. With --browser, yield only that one.

    Each is launched, since only a page can tell which adapter it gets. `web` is the default one's result.
    """
    default = _executable(options.browser)
    executables = {name: _executable(name) for name in installed.NAMES}
    default_name = next((name for name, path in executables.items() if default and path == default), None)
    if default or passes(web.status):
        name = default_name or options.browser or "chrome or edge"
        version = engine.versions.get("browser", "")
        yield BrowserInfo(name, str(default or ""), version, web.adapter, web.status, True), []
    if options.browser:
        return
    for name, path in sorted(executables.items()):
        if name != default_name and _may_be_installed(name, path):
            yield from _other_browser(engine, options, name, path)


def _may_be_installed(name: str, path: Path | None) -> bool:
    """Return True also for a browser with no known path that Playwright may find, as it can outside Linux."""
    return bool(path or (sys.platform != "linux" and installed.channels(name)))


def _executable(browser: str | None) -> Path | None:
    with contextlib.suppress(UnavailableError):
        return installed.find_browser(browser)
    return None


def _other_browser(
    engine: Engine, options: Options, name: str, path: Path | None
) -> Iterator[tuple[BrowserInfo, list[Finding]]]:
    """Try a browser that is not the default. One with no known path is listed only if Playwright finds it."""
    engine.progress(f"trying {name}")
    other = replace(options, browser=name, targets=("web",), timeout=min(options.timeout, 60))
    (result,) = _check_tiny_model(engine, other)
    target = engine.pool.get("web", other)
    engine.pool.discard(target)
    version = target.versions.get("browser", "")
    if path or version:
        errors = [finding for finding in result.findings if finding.severity == "error"]
        remarks = [replace(_with_prefix(error, name), severity="info") for error in errors]
        yield BrowserInfo(name, str(path or ""), version, result.adapter, result.status), remarks


def _playable(profile: Profile, adapter: Adapter | None) -> PlayableDevice:
    gaps = gaps_in_browser(profile, adapter) if adapter else ["anything, as no browser has WebGPU here"]
    return PlayableDevice(profile.name, profile.about, profile.limits, profile.without, profile.info, tuple(gaps))


def _with_prefix(finding: Finding, side: str) -> Finding:
    return replace(finding, message=f"{side}: {finding.message}")


def compare_adapters(web: Adapter | None, native: Adapter | None) -> Iterator[Finding]:
    if web is None or native is None:
        return
    if web.software != native.software or not (_may_be_same(web, native) or _may_be_same(native, web)):
        message = f"The browser runs on {web.description}, and the native provider on {native.description}."
        fix = "A difference between the two may be the adapters'. Choose with --adapter, or the option powerPreference."
        yield Finding("adapters-differ", "warning", message, fix)
    if (_F16 in web.features) != (_F16 in native.features):
        has, lacks = ("browser", "native") if _F16 in web.features else ("native", "browser")
        message = f"The {has} side has {_F16} and the {lacks} side lacks it, so float16 models run on one only."
        yield Finding("features-differ", "warning", message, "Ship a float32 model too.")


def _may_be_same(one: Adapter, other: Adapter) -> bool:
    """Return True if `one` may be a vaguer description of `other`.

    A browser may give no more than the vendor and the architecture, and macOS no more than the vendor.
    """
    name = one.description.lower()
    other_name = other.description.lower()
    vague = name.startswith(one.vendor or "unnamed") and len(name.split()) <= 2
    return name in other_name or (vague and one.vendor in f"{other.vendor} {other_name}")


def _float16_findings(web: Adapter | None, native: Adapter | None) -> Iterator[Finding]:
    lacking = [side for side, each in (("web", web), ("native", native)) if each and _F16 not in each.features]
    if not lacking:
        return
    fix = "Use a GPU that has it."
    if sys.platform == "linux":
        fix += " Without one, lavapipe has it: --adapter lavapipe"
    yield Finding(_F16, "warning", f"Float16 models are untestable on {' and '.join(lacking)}: no {_F16}.", fix)


def _inventory_findings(inventory: Inventory) -> Iterator[Finding]:
    yield from diagnose(inventory.events, None)
    build = inventory.catalog.get("windows_build")
    if build and build < _WINDOWS_24H2:
        message = f"Windows ML's providers need Windows 11 24H2 (build {_WINDOWS_24H2}), and this is build {build}."
        yield Finding("windows-version", "warning", message, "Update Windows, or take providers from PyPI.")
    for absence in inventory.absences:
        # Away from Windows, nobody expects the catalog.
        if absence["source"] != "winml" or build or inventory.catalog["installed"]:
            yield Finding("no-provider", "info", absence["why"], absence["fix"])
