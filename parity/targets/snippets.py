"""What a user of a target would write: the option that cures a fault, and a program that shows one."""

from __future__ import annotations

import json
import platform
from collections.abc import Mapping
from pathlib import Path

from parity.records.files import write_atomically
from parity.records.results import WayOut
from parity.targets.base import Target

_PYTHON_LEVELS = {"basic": "ORT_ENABLE_BASIC", "disabled": "ORT_DISABLE_ALL"}
_OTHER_BUILD = {"jsep": "webgpu", "webgpu": "jsep", "jspi": "jsep"}


def snippet(target: Target, way: WayOut) -> str:
    if way.target:
        from parity.targets.spec import parse_spec
        from parity.targets.web.runtime import VARIANTS

        return f'import * as ort from "{VARIANTS[parse_spec(way.target).variant or "webgpu"].import_name}"'
    if target.language == "javascript":
        if way.opt_level:
            return f'graphOptimizationLevel: "{way.opt_level}"'
        return f'executionProviders: [{{ name: "webgpu", forceCpuNodeNames: {json.dumps(way.cpu_nodes)} }}]'
    if way.opt_level:
        return f"options.graph_optimization_level = ort.GraphOptimizationLevel.{_PYTHON_LEVELS[way.opt_level]}"
    option = json.dumps({"forceCpuNodeNames": "\n".join(way.cpu_nodes)}, ensure_ascii=False)
    return f"options.add_provider_for_devices(devices, {option})"


def other_build(target: Target) -> str | None:
    """The spec of the same release's other WebGPU build, whose kernels are its own."""
    variant = _OTHER_BUILD.get(getattr(target, "variant", "")) if target.spec.kind == "web" else None
    return variant and f"web:{variant}" + (f"@{target.spec.source}" if target.spec.source else "")


def write_reproduction(target: Target, folder: Path, values: Mapping[str, object]) -> None:
    """A script, a page and a bug report, beside a case."""
    # Imported here, so that a check with no browser in it never loads the server.
    from parity.targets.web.runtime import PACKAGE, PINNED_VERSION, VARIANTS
    from parity.targets.web.server import templates

    web = target.spec.kind == "web"
    own = {
        "target": target,
        "web": web,
        "variant": VARIANTS[getattr(target, "variant", "webgpu") if web else "webgpu"],
        "web_version": target.versions.get(PACKAGE, PINNED_VERSION),
        "system": platform.platform(terse=True),
    }
    environment = templates().overlay(
        autoescape=lambda name: "html" in (name or ""), keep_trailing_newline=True, trim_blocks=True
    )
    for name in ("repro.py", "repro.html", "report.md"):
        write_atomically(folder / name, environment.get_template(f"repro/{name}.jinja").render({**values, **own}))
