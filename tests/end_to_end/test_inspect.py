"""`parity inspect` on the real builds, and before a check of the user's own."""

import shutil

import pytest
from support import RELU, build, codes
from support.wasm_modules import module
from support.watching import GLUE, WASM, dist

from parity.diagnose.builds import inspect_file

BUILDS = {  # By the end of the file's name: Asyncify, JSPI and the providers.
    "": (False, False, ("cpu",)),
    ".jsep": (True, False, ("jsep", "cpu")),
    ".asyncify": (True, False, ("webgpu", "cpu")),
    ".jspi": (False, True, ("webgpu", "cpu")),
}


@pytest.mark.parametrize(("version", "count"), [("1.21.0", 2), ("1.23.2", 3), ("1.31.1", 4)])
def test_every_build_of_a_release_is_told_under_another_name_and_without_its_glue(version, count, tmp_path):
    files = list(dist(version).glob("*.wasm"))
    assert len(files) == count
    for file in files:
        expected = BUILDS[file.stem.removeprefix("ort-wasm-simd-threaded")]
        for found in map(inspect_file, (file, shutil.copyfile(file, tmp_path / "a.bin"))):
            assert (found.asyncify, found.jspi, found.providers) == expected, file.name
            assert (found.version, found.threads, found.simd) == (version, True, True)
            assert codes(found) == ["thread-bound-device"] * (len(found.providers) > 1)


def test_check_inspects_the_users_own_build_first(checker, tmp_path):
    for name in ("ort.webgpu.min.mjs", GLUE.removeprefix("ort/")):
        shutil.copyfile(dist() / name, tmp_path / name)
    (tmp_path / WASM.removeprefix("ort/")).write_bytes(module())
    target = checker.check(build(RELU), targets=[f"web@{tmp_path}"]).targets[0]
    assert (target.status, codes(target)) == ("error", ["asyncify-missing", "wasm-version"])
