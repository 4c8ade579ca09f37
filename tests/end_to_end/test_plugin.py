"""The plugin as users meet it: pytest in a process of its own, on the real targets."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import (
    CPU_ONLY,
    LEAKY,
    RELU,
    TESTS,
    leaky_case,
    save,
    valid_json,
)
from support.planted import Kernel
from support.watching import write_folder, wrong_files

from parity import Result

OTHER_PLUGINS_OFF = ("-p", "no:playwright", "-p", "no:asyncio", "-p", "no:base_url", "-p", "no:hypothesispytest")

SERVE_ONCE = """
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver

socketserver.execmodel = get_execmodel("main_thread_only")
listener = socketserver.bind_and_listen("127.0.0.1:0", socketserver.execmodel)
print(listener.getsockname()[1], flush=True)
socketserver.startserver(listener)
"""


@pytest.fixture
def project(pytester, monkeypatch):
    save(pytester.path / "cases/right/model.onnx", RELU)
    leaky_case(pytester.path / "cases/wrong")
    pytester.makepyprojecttoml("[tool.parity]\ntargets = ['native']\nruns = 1\n")
    return pytester


@pytest.fixture(autouse=True)
def same_cache(monkeypatch, request):
    """pytester moves the home folder, and the cache and browsers would move with it."""
    from parity.targets.cache import cache_folder

    monkeypatch.setenv("PARITY_CACHE", str(cache_folder()))
    home = {name: os.environ[name] for name in ("HOME", "USERPROFILE") if name in os.environ}
    request.getfixturevalue("pytester")
    for name, value in home.items():
        monkeypatch.setenv(name, value)


def run(pytester, *arguments):
    return pytester.runpytest_subprocess(*OTHER_PLUGINS_OFF, *arguments, timeout=600)


def reported(pytester):
    return valid_json((pytester.path / "out/parity.json").read_text())["cases"]


def test_an_unrelated_run_imports_nothing_heavy_and_reads_no_settings(pytester):
    pytester.makepyprojecttoml("[tool.parity]\nnonsense = 1\n")
    pytester.makepyfile("""
        import sys

        def test_light():
            assert "parity.plugin" in sys.modules
            assert not {"numpy", "onnx", "playwright", "aiohttp", "rich", "parity.checker"} & set(sys.modules)
    """)
    outcome = run(pytester)
    outcome.assert_outcomes(passed=1)
    outcome.stdout.no_fnmatch_line("*= parity =*")


def test_the_fixtures_work_beside_asyncio_and_playwright(project, wrong_kernel):
    save(project.path / "hardmax.onnx", CPU_ONLY)
    project.makepyfile("""
        import numpy as np
        import pytest

        def test_each_target(parity_check, parity_target, playwright):
            result = parity_check("cases/right", {"x": np.ones((2, 4), np.float32)})
            assert [target.spec for target in result.targets] == [parity_target]

        def test_pipeline(parity_check_pipeline):
            def twice(run):
                once = run("cases/right/model.onnx", {"x": np.ones((2, 4), np.float32)})
                return run("cases/right/model.onnx", {"x": once["y"]})["y"]

            assert len(parity_check_pipeline(twice, targets="native").cases) >= 2

        def test_options(parity_check):
            with pytest.raises(AssertionError, match="Hardmax"):
                parity_check("hardmax.onnx", targets="native")
            parity_check("hardmax.onnx", targets="native", allow_fallback="all")

        def test_wrong(parity_check):
            parity_check("cases/wrong", targets="native")

        def test_missing(parity_check):
            parity_check("missing.onnx")
    """)
    project.makepyfile(
        test_a_async="""
        import pytest

        @pytest.mark.asyncio
        async def test_in_a_loop(parity_check):
            assert parity_check("cases/right").verdict == "match"
    """
    )
    targets = ("--parity-target", "web", "--parity-target", "native")
    outcome = project.runpytest_subprocess(*targets, "--parity-report", "out", timeout=600)
    outcome.assert_outcomes(passed=5, failed=2)
    outcome.stdout.fnmatch_lines(["MISMATCH  wrong: LeakyRelu 'wrong' * native", "What to do", "test_the_*.py:21"])
    outcome.stdout.fnmatch_lines(["missing.onnx: no such file*"])
    outcome.stdout.no_re_match_line(r".*(checks|checker)\.py")
    tests = [case["details"]["test"].partition("::")[2] for case in reported(project)]
    assert {"test_each_target[web]", "test_options", "test_options#2", "test_wrong"} <= set(tests)
    assert all((project.path / f"out/parity.{suffix}").stat().st_size for suffix in ("html", "xml", "md"))


def test_xdist_workers_give_one_report_and_one_baseline_which_a_gateway_then_uses(project, wrong_kernel):
    flags = ("--parity-cases=cases", "--parity-report=out", "--parity-baseline=known.json")
    run(project, "-n", "2", *flags, "--parity-update-baseline").assert_outcomes(passed=2)
    assert [(case["name"], case["verdict"]) for case in reported(project)] == [
        ("right", "match"),
        ("wrong", "mismatch"),
    ]
    baseline = json.loads((project.path / "known.json").read_text())
    (entry,) = baseline["known"]
    assert (entry["test"], entry["spec"]) == ("cases::wrong", "native")

    baseline["known"].append({**entry, "test": "cases::right", "name": "right"})
    (project.path / "known.json").write_text(json.dumps(baseline))
    other_machine = project.mkdir("other_machine")
    shutil.copytree(project.path / "cases", other_machine / "cases")
    shutil.copy(project.path / "pyproject.toml", other_machine)
    save(other_machine / "cases/new/model.onnx", CPU_ONLY)
    with subprocess.Popen([sys.executable, "-c", SERVE_ONCE], cwd=other_machine, stdout=subprocess.PIPE) as server:
        try:
            gateway = f"socket=127.0.0.1:{int(server.stdout.readline())}//chdir={other_machine}"
            outcome = run(project, "-d", "--tx", gateway, *flags)
        finally:
            server.kill()
    outcome.assert_outcomes(passed=2, failed=1)
    outcome.stdout.fnmatch_lines(["FALLBACK  new: *", "Fixed: cases::right: right on native now passes*"])
    assert [case["targets"][0]["known"] for case in reported(project)] == [False, False, True]


@pytest.mark.slow
def test_a_watched_page_is_in_the_report_and_the_baseline_whatever_its_port(project, plant):
    project.makepyfile(f"""
        import sys
        sys.path.insert(0, {str(TESTS)!r})
        from pathlib import Path
        from support.watching import serving

        def test_app(parity_watch):
            files = {{each.relative_to("dist").as_posix(): each for each in Path("dist").rglob("*.*")}}
            with serving(files) as url:
                parity_watch(url)
    """)

    def build_app():
        write_folder(project.path / "dist", wrong_files(LEAKY.replace("[8]", "[2,4]")))

    flags = ("--parity-baseline=known.json", "--parity-report=out")
    plant(Kernel(on=()))  # Only in the app's own copy of the runtime.
    build_app()
    run(project, *flags, "--parity-update-baseline").assert_outcomes(passed=1)
    run(project, *flags).assert_outcomes(passed=1)
    assert [(case["name"], case["targets"][0]["known"]) for case in reported(project)] == [
        ("http://127.0.0.1/", False),
        ("http://127.0.0.1/: http://127.0.0.1/model.onnx", True),
    ]
    (project.path / "dist/model.onnx").unlink()
    outcome = run(project, *flags)
    outcome.assert_outcomes(failed=1)
    outcome.stdout.fnmatch_lines(["*New since the baseline*"])
    plant()
    build_app()
    run(project, *flags).stdout.fnmatch_lines(["Fixed: *test_app*"])


def test_a_lost_browser_fails_unless_told_to_skip(project):
    project.makepyprojecttoml("[tool.parity]\ntargets = ['web']\nbrowser = './gone/chrome'\nruns = 1\n")
    flags = ("--parity-cases", "cases", "-k", "right", "-rs")
    outcome = run(project, *flags, "--parity-baseline", "known.json", "--parity-update-baseline")
    outcome.assert_outcomes(failed=1)
    outcome.stdout.fnmatch_lines(["UNTESTABLE  right: *"])
    outcome = run(project, *flags, "--parity-untestable", "skip")
    outcome.assert_outcomes(skipped=1)
    outcome.stdout.fnmatch_lines(["SKIPPED*no-browser*"])


def test_the_report_is_not_green_where_checks_are_missing(project):
    project.makepyprojecttoml("""
        [tool.parity]
        targets = ["native"]
        runs = 1
        models.right.targets = ["native", "web:jsep"]
    """)
    project.makepyfile("""
        import os

        def test_right(parity_check, parity_target):
            parity_check("cases/right")

        def test_typo(parity_check):
            parity_check("cases/rihgt")

        def test_dies(parity_check):
            os._exit(1)

        def test_unrelated():
            assert False
    """)
    outcome = run(project, "-n", "1", "--parity-report=out")
    outcome.assert_outcomes(passed=1, failed=3)
    outcome.stdout.fnmatch_lines(["parity_target does not go through web:jsep*"])
    outcome.stdout.re_match_lines([r"Incomplete: \S+::test_dies, \S+::test_typo failed outside a check"])
    assert Result.load(project.path / "out/parity.json").exit_code == 3
    run(project, "-k", "unrelated", "--parity-report=out")
    emptied = Result.load(project.path / "out/parity.json")
    assert (emptied.cases, emptied.notes) == ((), ("Incomplete: no check ran.",))


def test_a_part_of_the_cases_finds_its_records(project, wrong_kernel):
    (project.path / "cases/wrong").rename(project.mkdir("cases/quantised") / "wrong")
    flags = ("--parity-baseline=known.json", "-k", "wrong")
    run(project, "--parity-cases=cases", *flags, "--parity-update-baseline").assert_outcomes(passed=1)
    assert len(json.loads((project.path / "known.json").read_text())["known"]) == 1
    run(project, "--parity-cases=cases/quantised", *flags).assert_outcomes(passed=1)


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_shard_with_no_test_passes_unless_no_shard_has_one(project, workers):
    flags = ("-n", workers, "--parity-cases=cases", "--parity-shard=3/3")
    assert run(project, *flags).ret == 0
    assert run(project, *flags, "-k", "nothing").ret == pytest.ExitCode.NO_TESTS_COLLECTED


def test_shards_divide_the_tests(project):
    outcome = run(project, "--parity-cases", "cases", "--parity-shard", "2/2", "--collect-only", "-q")
    assert [line for line in outcome.outlines if "::" in line] == ["cases::wrong"]


def test_a_folder_with_no_case_is_exit_2(pytester):
    outcome = run(pytester, "--parity-cases", pytester.mkdir("empty"))
    assert outcome.ret == 2
    outcome.stdout.fnmatch_lines(["*holds no case*"])
