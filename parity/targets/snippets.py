"""What a user of a target would write: the option that cures a fault, and a program that shows one."""

from __future__ import annotations

import ctypes.util
import json
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from parity.records.files import data_folder, relative_text, write_atomically
from parity.records.jobs import SessionOptions
from parity.records.results import WayOut
from parity.targets import lavapipe
from parity.targets.base import CPU_PROVIDER, Target
from parity.targets.ep_options import WEBGPU, as_wanted
from parity.targets.installed import find_swiftshader
from parity.targets.software import LAVAPIPE
from parity.targets.spec import parse_spec

_OTHER_BUILD = {"jsep": "webgpu", "webgpu": "jsep", "jspi": "jsep"}
_DEFAULTS = SessionOptions()


def snippet(target: Target, way: WayOut, session: SessionOptions = _DEFAULTS, model: Path | bytes = b"") -> str:
    """`session` has the options that the way out was tried on top of."""
    if way.target or target.language == "javascript":
        return javascript(way, transformers=target.through_transformers)
    if way.cpu_nodes:
        session = session.with_ep_option("forceCpuNodeNames", "\n".join(way.cpu_nodes))
    session = replace(session, opt_level=way.opt_level or session.opt_level)
    return "\n".join(_python(target, session, relative_text(model) if isinstance(model, Path) else "model.onnx"))


def javascript(way: WayOut, *, transformers: bool) -> str:
    """An import, or what goes among the options of InferenceSession.create() or of transformers.js."""
    if way.target:
        from parity.targets.web.runtime import VARIANTS

        bundle = VARIANTS[parse_spec(way.target).variant or "webgpu"].import_name
        return "" if transformers else f'import * as ort from "{bundle}"'  # It picks its build by itself.
    option = f'executionProviders: [{{ name: "webgpu", forceCpuNodeNames: {json.dumps(way.cpu_nodes)} }}]'
    if way.opt_level:
        option = f'graphOptimizationLevel: "{way.opt_level}"'
    return f"session_options: {{ {option} }}" if transformers else option


def _python(target: Target, session: SessionOptions, model: str) -> Iterator[str]:
    """A whole program for WebGPU and the CPU. Another provider is registered in ways of its own."""
    found = getattr(target, "found", {})
    plugin = found.get("package") == "onnxruntime-ep-webgpu"
    if target.provider == WEBGPU and found.get("device", {}).get("type") == "cpu":
        yield from _software_adapter(target)
    yield "import onnxruntime as ort"
    if plugin:
        yield "import onnxruntime_ep_webgpu as webgpu"
        yield 'ort.register_execution_provider_library("webgpu", webgpu.get_library_path())'
    yield "options = ort.SessionOptions()"
    if session.opt_level != _DEFAULTS.opt_level:
        level = "DISABLE_ALL" if session.opt_level == "disabled" else f"ENABLE_{session.opt_level.upper()}"
        yield f"options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_{level}"
    for key, value in session.session_config.items():
        yield f"options.add_session_config_entry({_literal(key)}, {_literal(value)})"
    if target.provider != CPU_PROVIDER:
        if not plugin:
            yield f"# Register {target.provider} first, unless your onnxruntime has it built in."
        yield f"devices = [each for each in ort.get_ep_devices() if each.ep_name == {_literal(target.provider)}][:1]"
        yield f"options.add_provider_for_devices(devices, {_literal(as_wanted(session.ep_options, target.provider))})"
    yield f"session = ort.InferenceSession({_literal(model)}, options, enable_fallback=False)"


def _software_adapter(target: Target) -> Iterator[str]:
    variables = {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
    driver, loader = _driver_and_loader(target)
    if driver:
        variables |= {"VK_DRIVER_FILES": driver, "VK_ICD_FILENAMES": driver}
        variables |= lavapipe.width_variables(subgroups=target.adapter_setup.subgroups)
    statements = ["import os", f"os.environ.update({_literal(variables)})"]
    if loader and not ctypes.util.find_library("vulkan"):
        statements += ["import ctypes", f"ctypes.CDLL({_literal(str(loader))})"]
    yield f"{'; '.join(statements)}  # Only here, where there is no GPU."


def _driver_and_loader(target: Target) -> tuple[str | None, Path | None]:
    if target.adapter_setup.name == LAVAPIPE.name:
        return lavapipe.vulkan_variables()["VK_DRIVER_FILES"], lavapipe.loader()
    swiftshader = find_swiftshader(target.machine.browser) if sys.platform == "linux" else None
    if swiftshader is None:
        return None, None
    return os.environ.get("VK_DRIVER_FILES") or str(swiftshader), swiftshader.with_name("libvulkan.so.1")


def _literal(value: str | Mapping[str, str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def other_build(target: Target) -> str | None:
    """The spec of the same release's other WebGPU build, whose kernels are its own. Early releases have only one."""
    if target.spec.kind != "web" or not (variant := _OTHER_BUILD.get(getattr(target, "variant", ""))):
        return None
    from parity.targets.web.runtime import whole_build

    source = target.spec.source
    return f"web:{variant}" + (f"@{source}" if source else "") if whole_build(variant, source) else None


def write_reproduction(target: Target, folder: Path, values: Mapping[str, object]) -> None:
    """A script, a page and a bug report, beside a case."""
    # Imported here, so that a check with no browser in it never loads the server.
    from parity.targets.web.runtime import PACKAGE, PINNED_VERSION, VARIANTS
    from parity.targets.web.server import templates

    web = target.spec.kind == "web"
    own = {
        "target": target,
        "web": web,
        "play": (data_folder("web") / "probe" / "play.js").read_text("utf-8").replace("export ", ""),
        "variant": VARIANTS[getattr(target, "variant", "webgpu") if web else "webgpu"],
        "web_version": target.versions.get(PACKAGE, PINNED_VERSION),
        "system": platform.platform(terse=True),
    }
    environment = templates().overlay(
        autoescape=lambda name: "html" in (name or ""), keep_trailing_newline=True, trim_blocks=True
    )
    for_node = ["repro.mjs"] if target.spec.kind == "node" else []
    for name in ("repro.py", "repro.html", *for_node, "report.md"):
        write_atomically(folder / name, environment.get_template(f"repro/{name}.jinja").render({**values, **own}))
