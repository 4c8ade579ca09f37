"""What differs on Windows and macOS, as far as it can be shown from any system. See also build_scripts/wine.py."""

import importlib
import sys
from types import SimpleNamespace

import pytest
import typer.main

from parity.cli import build_app
from parity.cli.wildcards import expanded
from parity.records.files import data_folder
from parity.records.jobs import Loaded
from parity.records.options import Machine
from parity.targets import installed
from parity.targets.frames import wire
from parity.targets.native.target import NativeTarget
from parity.targets.process import ProcessWorker
from parity.targets.spec import Spec

RTX, IRIS, WARP = ("RTX 4070", 0x10DE, 1), ("Iris Xe", 0x8086, 2), ("Microsoft Basic Render Driver", 0x1414, 3)
LUID_OF_RTX = "0x00000000_0x00000001"


@pytest.fixture
def adapter_on_direct3d(monkeypatch):
    """The adapter that is reported, where the runtime lists these GPUs."""
    monkeypatch.syspath_prepend(data_folder("native"))
    adapters, sources = map(importlib.import_module, ("adapters", "sources"))
    monkeypatch.setattr(adapters, "sys", SimpleNamespace(platform="win32"))

    def offer(name, vendor, luid):
        told = {"Description": name, "LUID": str(luid)}
        device = SimpleNamespace(device=SimpleNamespace(vendor="", vendor_id=vendor, device_id=1, metadata=told))
        return sources.Offer(sources.WEBGPU, "pypi", "", "", "gpu", device)

    def report(*gpus, **settings):
        try:
            found = adapters.Adapters({"adapter": "auto", **settings}, [offer(*gpu) for gpu in gpus]).require({})
        except adapters.WorkerUnavailableError as error:
            return error.code
        adapter = NativeTarget(Spec("native"), Machine(), None).read_adapter(Loaded(extra={"adapters": found}))
        return adapter.description, adapter.software

    return report


@pytest.mark.parametrize(
    ("gpus", "settings", "expected"),
    [
        ([RTX, WARP], {}, ("RTX 4070", False)),
        ([IRIS, RTX, WARP], {}, ("not known: Iris Xe or RTX 4070", False)),
        ([WARP], {}, ("Microsoft Basic Render Driver", True)),
        ([WARP], {"adapter": "software"}, ("Microsoft Basic Render Driver", True)),
        ([WARP], {"adapter": "hardware"}, "no-adapter"),
        ([RTX, WARP], {"luid": LUID_OF_RTX}, ("RTX 4070", False)),
        ([IRIS, RTX], {"luid": LUID_OF_RTX}, "no-adapter"),
    ],
)
def test_an_adapter_is_named_only_where_no_other_can_be_taken(adapter_on_direct3d, gpus, settings, expected):
    assert adapter_on_direct3d(*gpus, **settings) == expected


@pytest.mark.posix
@pytest.mark.parametrize("line", ['exec "{}/the browser/chrome" "$@"', 'exec "$(dirname "$0")/../real/chrome" "$@"'])
def test_swiftshader_is_found_behind_a_browsers_wrapper_script(tmp_path, line):
    folder = tmp_path / ("real" if "real" in line else "the browser")
    for path in (folder / "chrome", folder / "vk_swiftshader_icd.json", script := tmp_path / "bin/browser"):
        path.parent.mkdir(exist_ok=True)
        path.touch(0o755)
    script.write_text(f"#!/bin/sh\n{line.format(tmp_path)}\n")
    assert installed.find_swiftshader(str(script)) == folder / "vk_swiftshader_icd.json"


def test_utf_16_lines_between_plain_ones_are_read_whole(tmp_path):
    printed = "Dawn: é\n".encode() + "2026 (nœud 節点 Ā)\r\n\r\nnext\r\n".encode("utf-16-le") + b"last words"
    (tmp_path / "worker.py").write_text(f"import os; os.write(2, {printed!r})")
    worker = ProcessWorker(sys.executable, str(tmp_path / "worker.py"), {})
    events = worker.exchange(wire.Frame({"job": "load"}), 60).header["events"]
    worker.stop()
    assert [event["text"] for event in events[:-1]] == ["Dawn: é", "2026 (nœud 節点 Ā)", "next", "last words"]


def test_wildcards_are_expanded_in_paths_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.onnx", "b.onnx", "[ab].onnx", "y=1e-3"):
        (tmp_path / name).touch()
    command = typer.main.get_command(build_app(["check"])).commands["check"]
    values = ["--atol", "*=1e-3", "--session-config", "k=%PATH%", "--ep-options", "~/x"]
    assert list(expanded([*values, "--headed", "?.onnx", "[ab].onnx", "none*"], command)) == [
        *values,
        *("--headed", "a.onnx", "b.onnx", "[ab].onnx", "none*"),
    ]
    assert "~" not in list(expanded(["--json", "~/out.json"], command))[1]
