"""Providers from Windows ML's catalog. It cannot run here, so a stand-in hands out the real WebGPU library."""

import ast
import os
import subprocess
import sys
import zipfile

import pytest
from support import RELU, SUPPORT, build, codes

import parity
from parity.checker import engine_of
from parity.workflows.shipping.doctor import list_providers

STAND_IN = SUPPORT / "catalog_stand_in"
WEBGPU, QNN, VITISAI = (f"{name}ExecutionProvider" for name in ("WebGpu", "QNN", "VitisAI"))


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    for name in (WEBGPU, QNN, VITISAI):
        (tmp_path / name).write_text("NotPresent")
    (tmp_path / "downloads.log").touch()
    monkeypatch.setenv("CATALOG_FOLDER", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN), prepend=os.pathsep)
    return tmp_path


def downloads(catalog):
    return (catalog / "downloads.log").read_text().split()


def test_a_provider_is_downloaded_only_when_allowed_and_then_runs(catalog):
    with parity.Checker("native", ep="webgpu@winml", runs=1) as checker:
        (refused,) = checker.check(build(RELU)).targets
        assert (refused.status, codes(refused), downloads(catalog)) == ("untestable", ["no-provider"], [])
        assert "--install-ep" in refused.findings[0].fix

        (ran,) = checker.check(build(RELU), install_ep=True).targets
        assert (ran.status, ran.id, ran.placement.on_provider) == ("match", "native:webgpu@winml", 1)
        assert downloads(catalog) == [WEBGPU]

        # With a session still alive, which would abort the process unless it is released first.
        engine = engine_of(checker)
        target = engine.pool.get("native", engine.options.updated(install_ep=True))
        assert target.ask({"job": "unregister"}).failure == ""


def test_doctor_installs_the_certified_providers_and_webgpu_and_warns_of_an_old_windows(catalog, monkeypatch):
    monkeypatch.setenv("CATALOG_WINDOWS_BUILD", "22631")
    with parity.Checker(install_ep=True) as checker:
        found = list_providers(engine_of(checker))
    assert downloads(catalog) == [QNN, WEBGPU]
    from_catalog = {provider.name: provider for provider in found.providers if provider.source == "winml"}
    assert {name: len(each.devices) for name, each in from_catalog.items()} == {WEBGPU: 1, QNN: 0, VITISAI: 0}
    assert "not applicable" in from_catalog[QNN].note
    assert any(finding.code == "windows-version" and "24H2" in finding.message for finding in found.findings)


def _members(source):
    """Each public method of each class with its parameters, and each constant with its value."""
    members = set()
    for owner in (node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)):
        for member in owner.body:
            if isinstance(member, ast.FunctionDef):
                members.add(
                    (owner.name, member.name, ast.unparse(member.args), *map(ast.unparse, member.decorator_list))
                )
            elif isinstance(member, ast.Assign):
                members.add((owner.name, ast.unparse(member)))
    return members


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.5.96", "2.7.2021a0"])
def test_the_stand_in_has_the_signatures_of_the_real_wheel(tmp_path, version):
    download = ["download", "--quiet", "--no-deps", "--platform", "win_amd64", "--only-binary", ":all:"]
    subprocess.run([sys.executable, "-m", "pip", *download, "-d", tmp_path, f"windowsml=={version}"], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = [
            name for name in wheel.namelist() if name.endswith(("windowsml/__init__.py", "windowsml/_bindings.py"))
        ]
        real = set().union(*(_members(wheel.read(name)) for name in names))
    assert _members((STAND_IN / "windowsml.py").read_text()) <= real
