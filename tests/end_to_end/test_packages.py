"""The runtime is the one that the user's project has, or one from its registry, in a cache that mends itself."""

import functools
import http.server
import io
import json
import os
import sys
import tarfile
import threading

import pytest
from support import RELU, build, codes

from parity.records.errors import UnavailableError, UsageError
from parity.targets import npm
from parity.targets.cache import CONTENTS
from parity.targets.web.runtime import PINNED_VERSION, resolve

WEB, TRANSFORMERS, OLD = "onnxruntime-web", "@huggingface/transformers", "1.21.0"


def project(folder, **manifest):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "package.json").write_text(json.dumps(manifest))
    return folder


def install(folder, version):
    (folder / "node_modules").mkdir(parents=True, exist_ok=True)
    (folder / "node_modules" / WEB).symlink_to(resolve("jsep", version).bundle.parent.parent)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_runtime_is_the_one_that_the_project_resolves(root, monkeypatch):
    (root / "src").mkdir()
    monkeypatch.chdir(root / "src")
    assert resolve("jsep", None).origin == "parity's default"
    install(root, PINNED_VERSION)
    assert (resolve("jsep", None).version, resolve("jsep", None).origin) == (PINNED_VERSION, "node_modules")
    install(project(root / "node_modules" / TRANSFORMERS), OLD)
    assert (resolve("jsep", None).version, resolve("jsep", WEB).version) == (OLD, PINNED_VERSION)
    project(root, dependencies={WEB: "*"})  # The wrapper is then a neighbour's.
    assert resolve("jsep", None).version == PINNED_VERSION


@pytest.mark.parametrize(("wrapper", "variant"), [("3.8.1", "jsep"), ("4.3.2", "webgpu")])
def test_a_bare_web_is_the_build_that_transformers_js_imports(root, wrapper, variant):
    install(project(root / "node_modules" / TRANSFORMERS, version=wrapper), PINNED_VERSION)
    found = resolve(None, None)
    assert (found.variant, codes(found)) == (variant, ["project-build"] * (variant == "jsep"))
    assert resolve("webgpu", None).variant == "webgpu"


def test_a_variant_that_was_named_is_never_swapped(root):
    install(root, OLD)
    assert resolve(None, None).variant == "jsep"
    for variant, source in (("webgpu", None), (None, OLD)):
        with pytest.raises(UsageError, match="has no variant 'webgpu'"):
            resolve(variant, source)


def test_in_a_monorepo_the_default_is_not_taken_in_silence_and_the_advice_works(root, checker):
    install(project(root / "apps/front end", dependencies={WEB: OLD}), OLD)
    install(project(root / "apps/same"), PINNED_VERSION)
    (warning,) = resolve(None, None).findings
    assert (warning.code, warning.severity) == ("other-version", "warning")
    assert f"./apps/front end has {OLD}." in warning.message and warning.fix.endswith('-t "web@./apps/front end"')
    (target,) = checker.check(build(RELU), targets="web@./apps/front end", runs=1).targets
    assert (target.id, target.status, "project-build" in codes(target)) == (f"web:jsep@{OLD}", "match", True)
    assert not resolve(None, PINNED_VERSION).findings


def test_a_package_that_is_not_installed_yet_is_named(root):
    project(root / "frontend", devDependencies={TRANSFORMERS: "^3"})
    (root / "broken").mkdir()
    (root / "broken/package.json").write_text("[")
    assert f"./frontend asks for {TRANSFORMERS} ^3, which is not" in resolve(None, None).findings[0].message
    with pytest.raises(UsageError, match="Run npm install"):
        resolve(None, "./frontend")


def test_a_folder_resolves_what_is_hoisted_unless_it_holds_a_build_or_is_no_package(root):
    install(root, OLD)
    project(root / "app")
    assert resolve("jsep", "./app").version == OLD
    (root / "app/dist").symlink_to(resolve("jsep", PINNED_VERSION).bundle.parent)
    assert (resolve("jsep", "./app").version, resolve("jsep", "./app").origin) == (PINNED_VERSION, "own build")
    (root / "failed-build").mkdir()
    with pytest.raises(UsageError, match=r"no ort\*\.mjs bundle"):
        resolve("jsep", "./failed-build")


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def registry(root, monkeypatch):
    """The company's, which only the project's .npmrc names. It has one package, `thing`."""
    served = root / "registry"
    served.mkdir()
    with tarfile.open(served / "thing.tgz", "w:gz") as archive:
        for name, data in {"package.json": b'{"name": "thing", "version": "1.0.0"}', "a.wasm": b"whole"}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=served)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        release = {"name": "thing", "version": "1.0.0", "dist": {"tarball": f"{url}/thing.tgz"}}
        (served / "thing").write_text(json.dumps({"name": "thing", "versions": {"1.0.0": release}}))
        for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PARITY_CACHE", str(root.with_name(f"{root.name}-cache")))
        (root / ".npmrc").write_text(f"registry={url}\nnoproxy=127.0.0.1\ncache=.npm\nupdate-notifier=false\n")
        project(root, devEngines={"packageManager": {"name": "pnpm"}})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_damaged_download_is_fetched_again_from_the_projects_registry(registry, root):
    before = set(root.iterdir())
    wasm = npm.package("thing", "1.0.0") / "a.wasm"
    for damage in (lambda: wasm.write_bytes(b"who"), wasm.unlink, lambda: wasm.write_bytes(bytes(5))):
        damage()
        assert (npm.package("thing", "1.0.0") / "a.wasm").read_bytes() == b"whole"
    assert set(root.iterdir()) - before == {root / ".npm"}


def test_with_no_npm_a_copied_or_older_cache_serves_and_a_damaged_one_is_untestable(registry, monkeypatch):
    folder = npm.package("thing", "1.0.0")
    monkeypatch.setattr(npm, "command", lambda: [sys.executable, "-c", "exit(1)"])
    monkeypatch.setattr(npm, "_unchecked", set())
    os.utime(folder / "a.wasm", (1, 1))
    assert npm.package("thing", "1.0.0") == folder
    (folder / "a.wasm").write_bytes(b"who")
    with pytest.raises(UnavailableError, match="npm could not fetch"):
        npm.package("thing", "1.0.0")
    (folder / CONTENTS).unlink()
    assert npm.package("thing", "1.0.0") == folder
