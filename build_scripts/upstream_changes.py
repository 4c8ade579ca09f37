"""Tells, as Markdown, how the newest releases differ from the locked ones: versions, operators, options and bugs."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

import environment

import parity
from parity.records.status import passes
from parity.targets import npm
from parity.targets.installed import find_swiftshader
from parity.targets.native import releases
from parity.targets.web.runtime import PACKAGE, PINNED_VERSION

CASES = environment.ROOT / "tests" / "cases"
# It runs in native/, since only a worker may load the runtime.
_ASK_PROVIDER = """
import json, sys, vulkan, webgpu_options
if sys.platform == "linux":
    vulkan.prepare(sys.argv[1], "auto")
import onnxruntime, onnxruntime_ep_webgpu as ep
from onnxruntime.capi import onnxruntime_pybind11_state as state
onnxruntime.register_execution_provider_library("webgpu", ep.get_library_path())
def names(kernels):
    return [f"{kernel.domain}.{kernel.op_name}".lstrip(".") for kernel in kernels]
print(json.dumps({
    "operators": names(state.get_registered_ep_kernel_defs(ep.get_ep_name())),
    "cpu_operators": names(state.get_all_opkernel_def()),
    "options": webgpu_options.names_in(ep.get_library_path()),
}))
"""


@dataclass(frozen=True)
class Provider:
    operators: set[str]
    cpu_operators: set[str]
    options: set[str]


def provider_of(source: str) -> Provider:
    """Ask the release that `native@SOURCE` names which operators and options it has."""
    folders = releases.resolve(source, webgpu=True).import_path()
    variables = {
        **os.environ,
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")])),
    }
    command = [sys.executable, "-c", _ASK_PROVIDER, str(find_swiftshader(None) or "")]
    answer = subprocess.run(command, cwd=environment.ROOT / "native", env=variables, capture_output=True, check=True)
    return Provider(**{field: set(names) for field, names in json.loads(answer.stdout).items()})


def locked_versions() -> dict[str, list[str]]:
    """Return each package's versions in the lock file. It has several if they differ by Python or system."""
    versions: dict[str, list[str]] = {}
    for name, version in re.findall(r"^([\w.-]+)==(\S+)", environment.LOCK.read_text(), re.MULTILINE):
        versions.setdefault(name, []).append(version)
    return versions


def package_changes() -> Iterator[str]:
    locked = locked_versions()
    installed = {re.sub(r"[_.]", "-", each.name.lower()): each.version for each in distributions()}
    for name, versions in locked.items():
        if name in installed and installed[name] not in versions:
            yield f"{name} {' or '.join(versions)} is now {installed[name]}."
    newest_web = [version for version in npm.versions(PACKAGE) if "-" not in version][-1]
    if newest_web != PINNED_VERSION:
        yield f"{PACKAGE} {PINNED_VERSION} is now {newest_web}."


def provider_changes(locked: Provider, newest: Provider) -> Iterator[str]:
    changes = {
        "New operators": newest.operators - locked.operators,
        "Operators that are gone": locked.operators - newest.operators,
        "New options": newest.options - locked.options,
        "Options that are gone": locked.options - newest.options,
    }
    for title, names in changes.items():
        if names:
            yield f"{title} in the WebGPU provider: {', '.join(sorted(names))}."


def verdict_changes(locked_spec: str, newest_spec: str) -> Iterator[str]:
    """Check the bugs that were reported upstream on both releases, and yield each whose verdict has changed."""
    result = parity.check(CASES, targets=[locked_spec, newest_spec], replay="never", allow_fallback="all")
    for case in result.cases:
        before, after = (target.status for target in case.targets)
        if before != after and not (passes(before) and passes(after)):
            report = json.loads((CASES / case.name / "about.json").read_bytes())["report"]
            yield f"{case.name} was `{before}` on {locked_spec}, and is `{after}` on {newest_spec}: {report}"


def changes() -> Iterator[str]:
    locked = locked_versions()
    native = f"{locked[releases.PACKAGE][0]}+{locked[releases.PROVIDER_PACKAGE][0]}"
    yield from package_changes()
    yield from provider_changes(provider_of(native), provider_of("latest"))
    yield from verdict_changes(f"native@{native}", "native@latest")
    for variant in ("webgpu", "jsep"):
        yield from verdict_changes(f"web:{variant}@{PINNED_VERSION}", f"web:{variant}@latest")


def main() -> None:
    items = [f"- {change}" for change in dict.fromkeys(changes())] or ["Nothing."]
    text = "\n".join(["## What upstream changed", "", *items, ""])
    print(text)
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if summary:
        Path(summary).write_text(text, "utf-8")


if __name__ == "__main__":
    main()
