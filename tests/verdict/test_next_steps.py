"""The steps that a report prints are followed as printed, and the source of a node is in every report."""

import importlib.metadata
import json
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from support import (
    CASES,
    CPU_ONLY,
    LEAKY,
    NATIVE_0_4,
    SUPPORT,
    build,
    codes,
    normal,
    printed_command,
    real_models,
    run_cli,
    save,
    valid_json,
)
from support.pipeline_models import decoder
from support.planted import Kernel
from support.torch_nodes import CODE, as_dynamo

import parity
from parity import ParityAssertionError, Source
from parity.checker import require_ok
from parity.model.cases import write_data_set
from parity.model.naming import naming_command
from parity.model.reading import read_model
from parity.report import junit, terminal
from parity.targets.web.runtime import PINNED_VERSION

PLACE = "net/detector.py:46"
WIDE = "g (float[n,8] x) => (float[n,8] y) { [wrong] y = LeakyRelu<alpha=0.5>(x) }"
PAST_TEN = "g (float[8] x) => (float[8] y) { s = Sub(x, ten) r = Relu(s) [wrong] y = LeakyRelu<alpha=0.5>(r) }"
BRANCHED = """g (float[8] x) => (float[8] y) {
    n = Neg(x)  total = ReduceSum<keepdims=0>(x)  same = Equal(total, total)
    y = If(same) <then_branch = a () => (float[8] t) { t = LeakyRelu<alpha=0.5>(n) },
                  else_branch = b () => (float[8] e) { e = Identity(n) }> }"""
INT8 = """g (float[4,8] x) => (float[4,8] y) {
    q, scale, zero = DynamicQuantizeLinear(x)  both = Mul(scale, w_scale)  p = MatMulInteger(q, w, zero, w_zero)
    f = Cast<to=1>(p)  h = Mul(f, both)  [wrong] y = LeakyRelu<alpha=0.5>(h) }"""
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


def flags_after(words, printed):
    """The flag and its value that end the step which has these words."""
    return re.search(rf"{words}.*?:\s+(-\S+) (\S+)\n", printed, re.DOTALL).groups()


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


def test_junit_gives_the_line_and_the_cures_on_every_data_set(checker, plant):
    plant(Kernel(throws=True))
    checked = checker.check(exported(LEAKY, "m.onnx"), targets="native", runs=2)
    errors = [each.text for each in ElementTree.fromstring(junit.render(checked)).iter("error")]
    assert [PLACE in each and "parity fix m.onnx" in each for each in errors] == [True, True]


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


@pytest.mark.parametrize(("after", "said"), [("y = Identity(h)", True), ("t = Tanh(h) y = Neg(t)", False)])
def test_a_cure_says_when_it_leaves_the_gpu_nothing(cli, wrong_kernel, after, said):
    model = save(Path("m.onnx"), f"g (float[8] x) => (float[8] y) {{ [wrong] h = LeakyRelu<alpha=0.5>(x) {after} }}")
    assert ("Little stays on the GPU." in cli("check", model, *NATIVE).stdout) == said


def test_an_unnamed_node_is_named_first_and_the_option_alone_is_no_cure(cli, checker, wrong_kernel):
    printed = cli("check", save(Path("m.onnx"), LEAKY.replace("[wrong]", "")), *NATIVE).stdout
    program, *arguments = shlex.split(code_after("first add it", printed))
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


@pytest.mark.parametrize(
    ("wrong_at", "level"), [(("all", "extended"), "basic"), (("all", "extended", "basic"), "disabled")]
)
def test_the_line_that_lowers_optimisation_sets_a_level_that_cures(cli, checker, plant, wrong_at, level):
    plant(Kernel(only_at_levels=wrong_at))
    printed = cli("check", save(Path("m.onnx"), LEAKY), *NATIVE).stdout
    program = ["import onnxruntime as ort", "options = ort.SessionOptions()", code_after("with this line", printed)]
    program.append("print(ort.InferenceSession('m.onnx', options).get_session_options().graph_optimization_level.name)")
    in_force = subprocess.check_output([sys.executable, "-c", "\n".join(program)], text=True).strip()
    assert in_force == {"basic": "ORT_ENABLE_BASIC", "disabled": "ORT_DISABLE_ALL"}[level]
    assert checker.check("m.onnx", targets="native", runs=1, opt_level=level).verdict == "match"


@pytest.mark.parametrize(
    ("body", "allowed", "advised"),
    [
        ("r = Tanh(x) h = Hardmax(r) y = Neg(h)", "shape", "some"),
        ("y = Hardmax(x)", "some", "all"),
        ("s = Shape(x) half = Div(s, s) size = Mul(half, s) r = Reshape(x, size) y = Neg(r)", "none", "shape"),
    ],
)
def test_a_fallback_is_accepted_as_printed_with_the_strictest_level_that_passes(cli, body, allowed, advised):
    model = save(Path("m.onnx"), f"g (float[n,4] x) => (float[n,4] y) {{ {body} }}")
    failed = cli("check", model, *NATIVE, "--allow-fallback", allowed)
    accepting = printed_command(failed.stdout, "check")
    assert (failed.returncode, accepting[-2:], cli(*accepting).returncode) == (1, ["--allow-fallback", advised], 0)


@pytest.fixture(scope="module")
def parity_checker(checker):
    return checker


@pytest.mark.parametrize("text", [CPU_ONLY, LEAKY], ids=["fallback", "mismatch"])
def test_a_test_is_advised_keywords_of_its_fixture(parity_check, wrong_kernel, text):
    def failure(**options):
        try:
            parity_check(build(text), targets="native", runs=1, **options)
        except ParityAssertionError as error:
            return str(error)

    keyword, value = re.search(r'again with:\s+(\w+)="(\w+)"', failure()).groups()
    assert failure(**{keyword: value}) is None or list(Path("repro").glob("*/report.md"))


def test_assert_parity_is_advised_a_keyword_too(warm_workers):
    with pytest.raises(ParityAssertionError) as caught:
        parity.assert_parity(build(CPU_ONLY), targets="native", runs=1)
    keyword, value = re.search(r'again with:\s+(\w+)="(\w+)"', str(caught.value)).groups()
    assert parity.assert_parity(build(CPU_ONLY), targets="native", runs=1, **{keyword: value}).ok


def test_a_fallback_is_moved_to_the_gpu_as_printed(cli):
    printed = cli("check", save(Path("m.onnx"), CPU_ONLY), *NATIVE).stdout
    advised = printed_command(printed, "fix")
    assert ("--gpu" in advised, cli(*advised).stdout.split()[0]) == (True, "FIXED")
    assert cli("check", "m.fixed.onnx", *NATIVE, "--allow-fallback", "shape").returncode == 0


def test_int64_goes_to_the_gpu_with_the_option_that_is_advised(cli):
    model = save(Path("m.onnx"), "g (int64[4] x, int64[4] z) => (int64[4] y) { y = Sub(x, z) }")
    failed = cli("check", model, *NATIVE)
    flags = re.search(r"--ep-options \S+", failed.stdout)[0].split()
    assert (failed.stdout.split()[0], cli("check", model, *NATIVE, *flags).returncode) == ("FALLBACK", 0)


@pytest.mark.slow
def test_int8_products_are_moved_off_the_cpu_as_printed(cli, checker, wrong_kernel):
    save(Path("m.onnx"), INT8, w=(normal(8, 8) * 30).astype("i1"), w_zero=np.int8(0), w_scale=np.float32(0.02))
    advised = printed_command(cli("check", "m.onnx", "-t", "web:jsep", "--runs", "1").stdout, "fix")
    done = cli(*advised)
    assert ("--gpu" in advised, done.stdout.split()[0], "Outputs change slightly" in done.stdout) == (
        True,
        "FIXED",
        True,
    )
    assert checker.check("m.fixed.onnx", targets="web:jsep", allow_fallback="shape").verdict == "match"


def test_what_fix_leaves_is_reported_as_printed_on_the_inputs_of_the_run(cli, plant):
    plant(Kernel("Sin", elements=(400, 408)))  # No rule rewrites it.
    save(Path("case/model.onnx"), "g (float[n,8] x) => (float[n,8] y) { [wrong] y = Sin(x) }")
    write_data_set(Path("case"), 0, input={"x": normal(60, 8)})
    done = cli("fix", "case", "-t", "native", "--out", "new.onnx")
    assert done.stdout.startswith("NOT FIXED")
    assert cli(*printed_command(done.stdout, "check")).returncode == 1
    (report,) = Path("repro").glob("*/report.md")
    assert "Sin" in report.read_text("utf-8")


@pytest.mark.parametrize("name", ["", pytest.param("[wrong]", marks=pytest.mark.slow)])
def test_the_program_for_what_fix_leaves_loads_a_model_that_has_the_node_by_that_name(cli, plant, name):
    plant(Kernel("Sin"))
    save(Path("m.onnx"), f"g (float[8] x) => (float[8] y) {{ n = Neg(x) {name} y = Sin(n) }}")
    printed = cli("fix", "m.onnx", *NATIVE, "--out", "new.onnx").stdout
    if not name:
        subprocess.run([sys.executable, *shlex.split(code_after("first add it", printed))[1:]], check=True)
    program = textwrap.dedent(re.search(r"Tried: it passes.\n((?: {7}.*\n)+)", printed)[1])
    recording = "options.add_session_config_entry('session.record_ep_graph_assignment_info', '1')\nsession ="
    parts = "session.get_provider_graph_assignment_info()"
    program = program.replace("session =", recording)
    program += f"print([n.op_type for p in {parts} if p.ep_name == 'CPUExecutionProvider' for n in p.get_nodes()])"
    assert "'Sin'" in subprocess.check_output([sys.executable, "-c", program], text=True)


@pytest.mark.slow
def test_a_fallback_that_fix_leaves_is_accepted_as_printed(cli):
    command = ("fix", save(Path("m.onnx"), "g (float[2,2] x) => (float y) { y = Det(x) }"), *NATIVE, "--out=new.onnx")
    left = cli(*command)
    assert (left.returncode, cli(*command, *flags_after("To accept", left.stdout)).returncode) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("command", [("fix", "onnx/model.onnx", "--out=new.onnx"), ("compare", "onnx")])
def test_the_other_build_is_tried_as_fix_and_compare_say(cli, plant, command):
    plant(Kernel(on=("web:jsep",)))
    for name in ("model", "model_q4"):
        save(Path(f"onnx/{name}.onnx"), LEAKY)
    command = (*command, "-t", "web", "--runs=1")
    flags = flags_after("has other kernels", cli(*command).stdout)
    assert re.search(r"web:jsep.*mismatch", cli(*command, *flags).stdout, re.DOTALL)


@pytest.mark.slow
def test_the_import_that_is_advised_makes_the_projects_check_pass(plant):
    plant(Kernel(on=("web:jsep",)))
    Path("package.json").write_text(json.dumps({"dependencies": {"onnxruntime-web": PINNED_VERSION}}))
    Path("main.js").write_text('import * as ort from "onnxruntime-web"')
    command = ("check", save(Path("m.onnx"), LEAKY), "-t", "web", "--runs=1")
    Path("main.js").write_text(code_after("import the other build", run_cli(*command).stdout))
    assert run_cli(*command).returncode == 0


@pytest.mark.parametrize(("shape", "flag"), [("n,8", "--dim"), ("?,8", "--shape")])
def test_a_fault_that_exploring_finds_is_mended_and_reported_as_printed(cli, plant, shape, flag):
    plant(Kernel(elements=(400, 408)))
    save(Path("m.onnx"), WIDE.replace("n,8", shape))
    printed = cli("check", "m.onnx", *NATIVE, "--explore", "60").stdout
    advised = printed_command(printed, "fix")
    assert advised[advised.index(flag) + 1] in ("n=51", "x=51x8")
    assert cli(*advised).stdout.startswith("FIXED")
    assert cli("check", "m.fixed.onnx", *NATIVE, "--shape", "x=51x8").returncode == 0


@pytest.mark.slow
def test_a_fault_that_sizes_alone_do_not_repeat_is_explored_for_again(cli, plant):
    plant(Kernel(elements=(400, 408)))
    save(Path("case/model.onnx"), WIDE)
    write_data_set(Path("case"), 0, input={"x": normal(2, 8)})  # Beside stored inputs, --dim says nothing.
    printed = cli("check", "case", "-t", "native", "--explore", "60", "--dim", "n=1:99").stdout
    advised = printed_command(printed, "fix")
    assert shlex.join(advised) == "fix case -t native --explore 60 --dim n=1:99 --out case.fixed.onnx"
    assert cli(*advised).stdout.startswith("FIXED")
    assert cli("check", "case.fixed.onnx", *NATIVE, "--dim", "n=51").returncode == 0
    assert cli(*printed_command(printed, "check")).returncode == 1
    assert list(Path("repro").glob("*/report.md"))


def pipeline_on(model, x):
    """The arguments that check a pipeline of one call."""
    Path("app.py").write_text(f"import numpy as np\ndef main(run):\n    return run({model!r}, {{'x': {x}}})['y']")
    return "pipeline", "app.py:main", "-t", "native"


def test_a_stage_of_a_pipeline_is_mended_as_printed_at_the_sizes_of_its_step(cli, plant):
    plant(Kernel(elements=(400, 408)))
    save(Path("m.onnx"), WIDE)
    advised = printed_command(cli(*pipeline_on("m.onnx", "np.ones((60, 8), 'f')")).stdout, "fix")
    assert shlex.join(advised) == "fix m.onnx -t native --dim n=60 --out m.fixed.onnx"
    assert cli(*advised).stdout.startswith("FIXED")
    assert cli(*pipeline_on("m.fixed.onnx", "np.ones((60, 8), 'f')")).returncode == 0


def test_a_stage_that_only_its_own_values_break_is_saved_first(cli, wrong_kernel):
    save(Path("m.onnx"), PAST_TEN, ten=np.float32(10))
    command = pipeline_on("m.onnx", "np.full(8, 20, 'f')")
    printed = cli(*command).stdout
    assert "parity fix" not in printed
    advised = printed_command(cli(*command, *re.search(r"--save \S+", printed)[0].split()).stdout, "fix")
    assert cli(*advised).stdout.startswith("FIXED")
    assert cli(*pipeline_on(advised[-1], "np.full(8, 20, 'f')")).returncode == 0


def test_a_test_of_a_pipeline_is_advised_the_keyword_that_saves_its_step(cli, parity_check_pipeline, wrong_kernel):
    model = save(Path("m.onnx"), PAST_TEN, ten=np.float32(10))

    def failure(**options):
        with pytest.raises(ParityAssertionError) as caught:
            parity_check_pipeline(lambda run: run(model, {"x": np.full(8, 20, "f")})["y"], targets="native", **options)
        return str(caught.value)

    keyword, value = re.search(r'prints the command, with:\s+(\w+)="(\w+)"', " ".join(failure().split())).groups()
    assert cli(*printed_command(failure(**{keyword: value}), "fix")).stdout.startswith("FIXED")


@pytest.mark.slow
def test_a_pipeline_writes_a_bug_report_and_accepts_a_fallback_as_printed(cli, wrong_kernel):
    save(Path("m.onnx"), LEAKY)
    command = pipeline_on("m.onnx", "-np.ones(8, 'f')")
    cli(*command, *flags_after("bug report", cli(*command).stdout))
    assert list(Path("repro").glob("**/report.md"))
    save(Path("cpu.onnx"), CPU_ONLY)
    command = pipeline_on("cpu.onnx", "np.ones((2, 4), 'f')")
    assert cli(*command, *flags_after("accept that", cli(*command).stdout)).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--save", "calls")])
def test_a_language_model_is_mended_as_printed(cli, wrong_kernel, flags):
    command = ("generate", decoder(Path("lm"), wrong_kernel=True), "--prompt", "the cat", "--tokens=3", "-t", "native")
    advised = printed_command(cli(*command, *flags).stdout, "fix")
    assert cli(*advised).stdout.startswith("FIXED")
    Path(advised[-1]).replace("lm/onnx/model.onnx")
    assert cli(*command).returncode == 0


def test_what_diff_finds_wrong_in_a_timing_is_named_by_its_check(cli, plant):
    timing = ("perf", save(Path("m.onnx"), WIDE), "-t", "native", "--dim", "n=60", "--iterations=2", "--json")
    cli(*timing, "old.json")
    plant(Kernel(elements=(400, 408)))
    cli(*timing, "new.json")
    done = cli(*printed_command(cli("diff", "old.json", "new.json").stdout, "check"))
    assert "LeakyRelu 'wrong' gives wrong values on native" in done.stdout


def test_what_diff_finds_slower_is_profiled_as_printed(cli):
    Path("parity.toml").write_text('as = ["minimum"]')  # `perf` has no such flag.
    for age, operator in (("old", "Softmax"), ("new", "Hardmax")):
        save(Path("m.onnx"), f"g (float[2,4] x) => (float[2,4] y) {{ [slow] h = {operator}(x) y = Neg(h) }}")
        cli("perf", "m.onnx", "-t", "native", "--iterations=2", "--json", f"{age}.json")
    done = cli(*printed_command(cli("diff", "old.json", "new.json").stdout, "perf"), "--json", "-")
    assert (done.returncode, "Hardmax" in json.dumps(valid_json(done.stdout)["targets"][0]["profile"])) == (0, True)


def test_diff_counts_a_model_once(cli, plant):
    save(Path("m.onnx"), LEAKY)
    cli("check", "m.onnx", "-t", "native", "--json", "old.json")
    plant(Kernel())
    cli("check", "m.onnx", "-t", "native", "--json", "new.json")
    printed = cli("diff", "old.json", "new.json").stdout
    assert printed.startswith("WORSE  1 case worse\n")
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
