"""The commands that reports and pages print can be typed as they stand, and do what the text says."""

import ast
import html as entities
import re
import shlex
import subprocess
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer
from support import (
    CASES,
    LEAKY,
    RELU,
    build,
    leaky_case,
    normal,
    printed_command,
    run_cli,
    save,
    valid_json,
)
from support.made_results import case
from support.planted import Kernel
from support.watching import app_files, write_folder

import parity
from parity import Result
from parity.checking.arguments import arguments_of
from parity.cli import build_app
from parity.diagnose.catalogue import CATALOGUE
from parity.model.reading import read_model
from parity.records.changes import Change, Diff, Side
from parity.records.fixing import Fix, FixedTarget, Standing
from parity.records.jobs import Case, DataSet
from parity.records.options import OPTIONS, Options
from parity.report import changes, fixing, html, terminal
from parity.report.case_view import CaseView
from parity.report.next_steps import steps_for
from parity.targets import npm
from parity.targets.installed import install_advice
from parity.targets.web.runtime import PINNED_VERSION

HALF_INSIDE = "g (float[2,4] x) => (float[2,4] y) { h = Cast<to=10>(x) s = Mul(h, h) y = Cast<to=1>(s) }"
COMMANDS = typer.main.get_command(build_app([])).commands
# A command with arguments: between backticks, or from a colon to the end of the text.
TYPED = re.compile(rf"(?:`|: |then |^)parity ({'|'.join(COMMANDS)}) ([^`]+)(?:`|$)")


def texts_in(source):
    """Its strings but docstrings, each value in an f-string standing as X."""
    tree = ast.parse(source.read_text("utf-8"))
    inner = {id(each) for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for each in node.values}
    inner |= {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            yield "".join(each.value if isinstance(each, ast.Constant) else "X" for each in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in inner:
            yield node.value


def test_every_command_in_the_products_texts_is_one_that_the_command_line_takes():
    sources = Path(parity.__file__).parent.rglob("*.py")
    found = {each for source in sources for text in texts_in(source) for each in TYPED.findall(text)}
    assert len(found) >= 6
    refused = {}
    for name, arguments in found:
        try:
            COMMANDS[name].make_context(name, shlex.split(arguments))
        except Exception as error:
            refused[f"parity {name} {arguments}"] = str(error)
    assert refused == {}


def test_every_flag_that_a_report_names_is_a_flag_of_some_command():
    folders = ("checking", "diagnose", "judge", "locate", "report", "workflows")
    sources = (source for folder in folders for source in Path(parity.__file__).with_name(folder).rglob("*.py"))
    texts = (text for source in sources for text in texts_in(source) if "playwright install" not in text)
    named = {flag for text in texts for flag in re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", text)}
    known = {flag for command in COMMANDS.values() for parameter in command.params for flag in parameter.opts}
    assert (len(named) > 30, named - known) == (True, set())


@pytest.mark.slow
@pytest.mark.parametrize(("browser", "installed"), [(None, "chromium"), ("chrome", "chrome"), ("edge", "msedge")])
def test_playwright_takes_the_command_that_installs_a_browser(browser, installed):
    """A dry run, since the real one changes the system."""
    command = install_advice(browser).partition(": ")[2].split()
    done = subprocess.run([sys.executable, "-m", *command, "--dry-run"], capture_output=True, text=True)
    assert f"(playwright {installed} v" in done.stdout, done.stderr


def steps_with(arguments):
    """The steps of each report that makes its commands from a case's arguments."""
    for failing in (
        case("mismatch", culprits=["a"]),
        case("fallback", on_cpu=["a"]),
        case("error", cause="invalid-model"),
    ):
        yield from steps_for(CaseView("m", [replace(failing, arguments=arguments)]))
    releases = {"old_releases": {"onnxruntime-web": "1.24.3"}, "new_releases": {"onnxruntime-web": "1.31.1"}}
    for after in ("match", "mismatch"):
        change = Change("m", 0, "web", "match", after, "worse", (), arguments=arguments, **releases)
        yield from changes.steps(Diff((change,), Side("old", {}, {}), Side("new", {}, {}), compared="perf"))
    left = FixedTarget("web", "web@1", Standing("mismatch"), Standing("mismatch"))
    yield from fixing.steps(Fix("m.onnx", False, "mismatch", "mismatch", targets=(left,), arguments=arguments))


def test_every_command_that_is_made_from_a_run_takes_each_flag_that_the_run_can_have(tmp_path):
    values = {"--shape": "x=1x4", "--dim": "batch=2", "--range": "x=0:1", "--as": "mac"}
    values |= {"--ep-options": "a=1", "--session-config": "a=1"}
    model = save(tmp_path / "m.onnx", RELU)
    given = [DataSet(0, {"x": normal(1, 4)}, {"x": "file"})]
    names = set()
    for name, option in OPTIONS.items():
        usual = getattr(Options(), name)
        if not option.flags or name in ("targets", "min_cosine", "min_top1"):
            continue
        choices = [each for each in option.kind.choices if each != usual]
        value = usual is False or values.get(option.flags[0].usage.split()[0], choices[0] if choices else "7")
        options = Options().updated(**{name: value})
        arguments = arguments_of(Case("m", model), ["in.npz"], options, read_model(model), given)
        for step in steps_with(arguments):
            if step.code.startswith("parity "):
                _, command, *words = shlex.split(step.code)
                COMMANDS[command].make_context(command, words)
                names.add(command)
    assert names == {"bisect", "check", "fix", "perf"}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, warm_workers):
    """Runs a command line in this process, and gives its exit code, what it printed and its result."""
    monkeypatch.chdir(tmp_path)

    def run(typed):
        program, *arguments = shlex.split(typed)
        assert program == "parity"
        monkeypatch.setattr(sys, "argv", [program, *arguments])
        Path("r.json").unlink(missing_ok=True)
        code = build_app(arguments)(arguments, standalone_mode=False)
        return code, capsys.readouterr().out, Result.load("r.json")

    return run


def rerun_command(result):
    return entities.unescape(re.search(r'<pre class="command">(.*?)</pre>', html.render(result))[1])


def gist(result):
    return [(each.name, each.verdict, each.inputs) for each in result.cases]


def test_the_rerun_command_repeats_the_run_and_repro_saves_a_case_that_fails(run, wrong_kernel):
    leaky_case(Path("it's a $case"))
    code, printed, first = run('parity check "it\'s a $case" -t native --json r.json')
    saving = re.search(r"parity check .*--repro repro", printed)[0]
    for typed in (rerun_command(first), f"{saving} --json r.json"):
        again_code, _, again = run(typed)
        assert (again_code, gist(again)) == (code, gist(first))
    assert list(Path("repro").glob("*/report.md"))
    assert run("parity check repro -t native --json r.json")[2].culprits[0].op == "LeakyRelu"


def test_a_model_is_rewritten_as_the_report_says(run, checker, wrong_kernel):
    save(Path("MODEL.onnx"), LEAKY)
    page = html.render(checker.check("MODEL.onnx", targets="native", runs=1))
    typed = re.search(r">(parity fix [^<]*)<", page)[1]
    assert typed == "parity fix MODEL.onnx -t native --runs 1 --out MODEL.fixed.onnx"
    arguments = shlex.split(typed)[1:]
    assert not build_app(arguments)(arguments, standalone_mode=False)
    assert checker.check("MODEL.fixed.onnx", targets="native", runs=1).ok


@pytest.fixture
def typed(tmp_path, monkeypatch, capsys, warm_workers):
    """Runs the arguments in this process, and gives the exit code and what was printed, or the refusal."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "400")

    def run(*arguments):
        try:
            code = build_app(list(arguments))(list(map(str, arguments)), standalone_mode=False)
        except parity.UsageError as error:
            return 2, str(error)
        return code or 0, capsys.readouterr().out

    return run


def test_an_invalid_model_is_mended_as_the_report_says(typed):
    save(Path("m.onnx"), "g (float[4] x) => (float[4] y) { half = Cast<to=10>(x) y = Add(half, x) }")
    code, printed = typed("check", "m.onnx", "-t", "cpu")
    assert (code, "tensors 'half' (float16[4]), 'x' (float32[4])" in " ".join(printed.split())) == (1, True)
    assert typed(*printed_command(printed, "fix"))[0] == 0
    assert typed("check", "m.fixed.onnx", "-t", "cpu")[0] == 0


@pytest.mark.parametrize("first", [("perf", "--iterations=2"), ("check", "--replay=never")])
def test_check_names_the_node_where_a_report_without_one_says_so(typed, first, wrong_kernel):
    arguments = (leaky_case(Path("case")), "-t", "native")
    advised = printed_command(typed(*first, *arguments)[1], "check")
    code, printed = typed(*advised, *(arguments if advised == ["check"] else ()))
    assert (code, "LeakyRelu 'wrong' gives wrong values on native" in printed) == (1, True)


def test_a_model_whose_values_were_not_judged_is_checked_as_watch_says(typed):
    advised = printed_command(CATALOGUE["values-not-judged"].fix, "check", MODEL=save(Path("m.onnx"), RELU))
    assert typed(*advised, "-t", "cpu")[0] == 0


def test_the_demo_ends_with_a_command_that_checks_ones_own_model(typed):
    save(Path("model.onnx"), RELU)
    assert typed(*printed_command(typed("demo", "-t", "native")[1], "check"), "-t", "cpu")[0] == 0


def test_a_refused_flag_is_taken_by_the_command_that_the_refusal_names(typed):
    model = save(Path("m.onnx"), RELU)
    code, printed = typed(*printed_command(typed("check", model, "--ep", "all")[1], "analyze"), model, "--ep", "all")
    assert (code, "webgpu" in printed.lower()) == (0, True)
    code, printed = typed(*printed_command(typed("check", model, "--device-luid", "gpu")[1], "doctor"))
    assert (code, "luid" in printed.lower()) == (0, True)


def test_safari_is_pointed_to_a_page_that_it_can_open(typed):
    model = save(Path("model.onnx"), RELU)
    code, refusal = typed("check", model, "--browser", "safari")
    assert (code, typed(*printed_command(refusal, "export"))[0], Path("site/index.html").is_file()) == (2, 0, True)


@pytest.mark.slow
def test_an_exported_site_is_served_as_printed(typed):
    printed = typed("export", save(Path("model.onnx"), RELU), "--out", "my site")[1]
    words = shlex.split(re.search(r"Try it: python (.*)", printed)[1])
    with subprocess.Popen(
        [sys.executable, "-u", *words, "0"], stdout=subprocess.PIPE, text=True
    ) as server:  # Any port.
        try:
            with urllib.request.urlopen(re.search(r"http://[\d.:]+", server.stdout.readline())[0]) as answer:
                assert answer.read() == Path("my site/index.html").read_bytes()
        finally:
            server.kill()


def test_real_inputs_can_be_given_as_the_report_says(run):
    save(Path("cases/a/model.onnx"), RELU)
    np.savez("inputs.npz", x=normal(2, 4))
    _, printed, alone = run("parity check cases/a -t cpu --json r.json")
    advice = re.search(r"real ones test more. Add: (.*)", printed)[1]
    assert run(f"{rerun_command(alone)} {advice}")[2].cases[0].inputs[0].source == "file"

    save(Path("cases/b/model.onnx"), RELU)
    _, printed, suite = run("parity check cases -t cpu --json r.json")
    place = re.search(r"Store real ones in each case, as: (\S+)", printed)[1]
    for name in "ab":
        (file := Path("cases", name, place)).parent.mkdir()
        onnx.save_tensor(onnx.numpy_helper.from_array(normal(2, 4)), file)
    assert [each.inputs[0].source for each in run(rerun_command(suite))[2].cases] == ["file", "file"]


def test_the_other_build_is_checked_as_the_report_says(checker):
    model = CASES / "pow_square"
    (spec,) = re.findall(r"Check those with: -t (\S+)", terminal.plain_text(checker.check(model, targets="web")))
    assert 'import "onnxruntime-web" ' in checker.check(model, targets=spec, replay="never").targets[0].runtime


def test_a_target_that_fails_too_is_not_advised(checker, wrong_kernel):
    result = checker.check(build(LEAKY), runs=1, targets=["web", "web:jsep"])
    assert [target.status for target in result.targets] == ["mismatch", "mismatch"]
    steps = html.render_body(result).partition("</section>")[0]
    assert "-t web" not in steps
    assert "import the other build" not in steps
    assert "On web: Keep the node on the CPU" in steps


@pytest.mark.slow
def test_npm_installs_a_release_that_passes(tmp_path, monkeypatch, plant):
    monkeypatch.chdir(tmp_path)
    plant(Kernel(on=("web:webgpu@1.24.3",)))
    Path("package.json").write_text("{}")

    def install(text):
        subprocess.run([*npm.command(), *shlex.split(re.search(r"npm (install .*)", text)[1])], check=True)

    check = ("check", save(Path("m.onnx"), LEAKY), "-t", "web:webgpu", "--runs=1", "--json", "r.json")
    install("npm install onnxruntime-web@1.24.3")
    failed = run_cli(*check)
    assert failed.returncode == 1
    install(failed.stdout)
    assert run_cli(*check).returncode == 0
    assert PINNED_VERSION in Path("node_modules/onnxruntime-web/package.json").read_text("utf-8")
    assert Result.load("r.json").targets[0].id == f"web:webgpu@{PINNED_VERSION}"


@pytest.mark.slow
@pytest.mark.linux
def test_the_line_that_chooses_a_float32_twin_loads_the_file_that_works_on_each_device(cli, tmp_path):
    app = write_folder(tmp_path, app_files())
    save(tmp_path / "half.onnx", HALF_INSIDE)
    printed = cli("fix", "half.onnx", "-t", "web", "--as", "minimum", "--out", "m.onnx", cwd=app).stdout
    script = (app / "infer.js").read_text("utf-8").replace('here("model.onnx")', "here(model)")
    (app / "infer.js").write_text(f"{re.search(r'const model = .*', printed)[0]}\n{script}", "utf-8")
    for device, file in (("mac", "/m.onnx"), ("minimum", "/m_fp32.onnx")):
        watched = valid_json(cli("watch", app, "--as", device, "--json", "-").stdout)
        assert (watched["ok"], [each["name"] for each in watched["judged"]]) == (True, [file])
