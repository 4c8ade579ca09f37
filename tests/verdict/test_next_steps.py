"""The steps that a report prints are followed as printed, and the source of a node is in every report."""

import importlib.metadata
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import (
    CASES,
    LEAKY,
    NATIVE_0_4,
    SUPPORT,
    build,
    codes,
    normal,
    printed_command,
    real_models,
    save,
    valid_json,
)
from support.planted import Kernel
from support.torch_nodes import CODE, as_dynamo

from parity import ParityAssertionError, Source
from parity.checker import require_ok
from parity.model.naming import naming_command
from parity.model.reading import read_model
from parity.report import terminal

PLACE = "net/detector.py:46"
WIDE = "g (float[n,8] x) => (float[n,8] y) { [wrong] y = LeakyRelu<alpha=0.5>(x) }"
BRANCHED = """g (float[8] x) => (float[8] y) {
    n = Neg(x)  total = ReduceSum<keepdims=0>(x)  same = Equal(total, total)
    y = If(same) <then_branch = a () => (float[8] t) { t = LeakyRelu<alpha=0.5>(n) },
                  else_branch = b () => (float[8] e) { e = Identity(n) }> }"""
NATIVE = ("-t", "native", "--runs", "1")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(text, path):
    model = build(text)
    as_dynamo(model.graph.node[0])
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return path


def code_after(words, printed):
    """The code of the step that has these words."""
    return re.search(rf"{words}.*?\n {{7}}(\S[^\n]*)", printed, re.DOTALL)[1]


def test_a_culprit_has_its_file_and_line_everywhere(cli, checker, wrong_kernel):
    model = exported(LEAKY, "detector.onnx")
    files = {"--json": "r.json", "--html": "r.html", "--junit": "r.xml", "--markdown": "r.md"}
    done = cli("check", model, *NATIVE, *(word for pair in files.items() for word in pair))
    assert done.stdout.splitlines()[:2] == [
        "MISMATCH  detector.onnx: LeakyRelu 'wrong' gives wrong values on native",
        f"  {PLACE}  {CODE}",
    ]
    (culprit,) = valid_json(Path("r.json").read_text())["cases"][0]["culprits"]
    assert culprit["source"] == {"file": "net/detector.py", "line": 46, "code": CODE, "module": "stages.0"}
    with pytest.raises(ParityAssertionError) as failure:
        require_ok(checker.check(model, targets="native", runs=1))
    shown = [Path(name).read_text("utf-8") for name in ("r.html", "r.xml", "r.md")]
    shown += [str(failure.value), cli("report", "r.json", "--verbose").stdout]
    assert [PLACE in each and CODE in each for each in shown] == [True] * 5


@pytest.mark.parametrize("command", [("check",), ("analyze",), ("perf", "--profile", "--iterations=2")])
def test_a_node_on_the_cpu_and_a_slow_node_have_their_line(cli, command):
    model = exported("g (float[2,4] x) => (float[2,4] y) { [h] z = Hardmax(x) y = Neg(z) }", "m.onnx")
    assert f"{PLACE}  {CODE}" in cli(*command, model, "-t", "native").stdout


def test_the_fix_command_has_the_targets_inputs_and_options_of_the_run(cli, plant):
    plant(Kernel(elements=(400, 408)))  # Made-up inputs of the default size do not reach them.
    save(Path("my model.onnx"), WIDE)
    np.savez("in.npz", x=normal(60, 8))
    for flags in (("--shape", "x=60x8", "--range", "x=-2:2", "--atol", "y=1e-3", "--runs", "1"), ("-i", "in.npz")):
        printed = cli("check", "my model.onnx", "-t", "native", "-t", "cpu", *flags).stdout
        advised = printed_command(printed, "fix")
        assert advised[:4] == ["fix", "my model.onnx", "-t", "native"]
        done = cli(*advised)
        assert (done.returncode, done.stdout.split()[0]) == (0, "FIXED"), done.stdout + done.stderr
        assert "Ship my model.fixed.onnx in place of the old model" in done.stdout
        assert cli("check", "my model.fixed.onnx", "-t", "native", *flags).returncode == 0


def test_the_fix_command_leaves_out_settings_that_the_model_lacks(cli, wrong_kernel):
    save(Path("m.onnx"), WIDE)
    Path("pyproject.toml").write_text('[tool.parity]\nshapes = { other = "1x2", x = "3x8" }\ntext = ["a cat"]')
    advised = printed_command(cli("check", "m.onnx", *NATIVE).stdout, "fix")
    assert shlex.join(advised) == "fix m.onnx -t native --shape x=3x8 --runs 1 --out m.fixed.onnx"


@pytest.mark.linux
def test_float16_that_overflows_is_mended_as_printed(cli):
    printed = cli("check", CASES / "fp16_variance_overflow", "-t", "native", "--adapter", "lavapipe").stdout
    assert "overflow (native)" in printed
    assert cli(*printed_command(printed, "fix")).stdout.startswith("FIXED")


def test_the_provider_option_cures_as_printed(cli, checker, wrong_kernel):
    option = json.loads(code_after("provider option", cli("check", save(Path("m.onnx"), LEAKY), *NATIVE).stdout))
    assert checker.check("m.onnx", targets="native", ep_options=option, allow_fallback="all").verdict == "match"


def test_an_unnamed_node_is_named_first_and_the_option_alone_is_no_cure(cli, checker, wrong_kernel):
    printed = cli("check", save(Path("m.onnx"), LEAKY.replace("[wrong]", "")), *NATIVE).stdout
    program, *arguments = shlex.split(code_after("That takes names", printed))
    option = json.loads(code_after("Then load that model", printed))
    options = {"targets": "native", "runs": 1, "ep_options": option, "allow_fallback": "all"}
    unnamed = checker.check("m.onnx", **options)
    assert (unnamed.verdict, "ignored-option" in codes(unnamed.targets[0])) == ("mismatch", True)
    assert program == "python"
    subprocess.run([sys.executable, *arguments], check=True)
    assert checker.check("m.named.onnx", **options).verdict == "match"


def test_a_node_in_a_branch_is_named_too_whatever_the_file_is_called():
    model = read_model(save(Path("it's $HOME.onnx"), BRANCHED))
    (name,) = (each for each in model.unnamed if each.startswith("LeakyRelu"))
    subprocess.run([sys.executable, *shlex.split(naming_command(model, [name]))[1:]], check=True)
    assert read_model(Path("it's $HOME.named.onnx")).unnamed == model.unnamed - {name}


def test_an_old_release_is_told_to_upgrade_only_if_the_new_one_passes(cli, checker, plant):
    model = save(Path("m.onnx"), LEAKY)
    plant(Kernel(on=("native:webgpu@1.32.0+0.4.0",)))
    old = checker.check(model, targets=NATIVE_0_4, runs=1)
    if importlib.metadata.version("onnxruntime-ep-webgpu") == "0.4.0":  # The default one is then no newer.
        assert (old.verdict, "Upgrade the runtime" in terminal.plain_text(old)) == ("mismatch", False)
        return
    command = code_after("Upgrade the runtime", terminal.plain_text(old))
    release = re.fullmatch(r"pip install onnxruntime-ep-webgpu==(\S+)", command)[1]
    new = checker.check(model, targets=f"native@{release}", runs=1)
    assert (old.verdict, new.verdict) == ("mismatch", "match")

    Path("before.json").write_text(new.to_json())
    Path("after.json").write_text(old.to_json())
    printed = cli("diff", "before.json", "after.json").stdout
    assert f"pip install onnxruntime-ep-webgpu=={release}" in printed
    assert "LeakyRelu 'wrong'" in cli(*printed_command(printed, "report")).stdout

    plant(Kernel())
    assert "newer-release" not in codes(checker.check(model, targets=NATIVE_0_4, runs=1).targets[0])


def test_diff_counts_a_model_once(cli, plant):
    save(Path("m.onnx"), LEAKY)
    cli("check", "m.onnx", "-t", "native", "--json", "old.json")
    plant(Kernel())
    cli("check", "m.onnx", "-t", "native", "--json", "new.json")
    printed = cli("diff", "old.json", "new.json").stdout
    assert printed.startswith("WORSE  1 case worse")
    assert (printed.count("\n  worse"), "on 3 data sets" in printed) == (1, True)


def test_compare_names_the_node_that_a_target_gets_wrong_and_plots_what_the_target_computed(cli, plant):
    plant(Kernel(elements=(0, 4), factor=-1.0))
    save(Path("onnx/model.onnx"), "g (float[8] x) => (float[8] y) <float a = {0.5}> { h = Mul(x, a) y = Max(x, h) }")
    exported(LEAKY, "onnx/model_q4.onnx")
    done = cli("compare", "onnx", *NATIVE, "--json", "c.json", "--html", "c.html", "--markdown", "c.md")
    page = Path("c.html").read_text("utf-8")
    for shown in (done.stdout, page.replace("&#39;", "'"), Path("c.md").read_text("utf-8")):
        assert "on native: LeakyRelu 'wrong' gives wrong values" in shown
        assert PLACE in shown
    assert "In transformers.js" not in done.stdout  # No release of it runs on this target.
    (plotted,) = re.findall(r'model_q4.onnx</code> <span class="muted">(-?[\d.]+),', page)
    assert float(plotted) < 0.99
    assert "Keep the node on the CPU" in cli(*printed_command(done.stdout, "check")).stdout


@pytest.mark.slow
def test_the_release_that_made_it_worse_is_found_as_diff_says(cli, plant):
    plant(Kernel(on=("native:webgpu@0.5.0",)))
    for release in ("0.4.0", "0.5.0"):
        cli("check", save(Path("m.onnx"), LEAKY), "-t", f"native@{release}", "--runs=1", "--json", f"{release}.json")
    found = cli(*printed_command(cli("diff", "0.4.0.json", "0.5.0.json").stdout, "bisect"))
    assert "changes between 0.4.0 and 0.5.0: match becomes mismatch" in found.stdout


@pytest.mark.slow
def test_the_real_exporters_leave_what_the_other_tests_take_them_to(checker, plant):
    script = SUPPORT / "export_detector.py"
    subprocess.run([real_models.pytorch(), script], check=True, capture_output=True)
    code = "return functional.avg_pool2d(f, 3, 2)"
    line = [each.strip() for each in script.read_text().splitlines()].index(code) + 1
    plant(Kernel("AveragePool"))
    for model, source in {
        "dynamo.onnx": Source(str(script), line, code, "stages.0"),
        "torchscript.onnx": Source(str(script), line, None, "stages.0"),
        "quiet.onnx": Source(module="stages.0"),
    }.items():
        assert [each.source for each in checker.check(model, targets="native", runs=1).culprits] == [source]
