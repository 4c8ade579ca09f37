"""The terminal's short report keeps to its lines and columns, and every format has the same next steps."""

import html as entities
import random
import re
from dataclasses import replace
from functools import partial

import pytest
from support.made_results import case, on_targets, result

from parity import Adapter, CpuNode, Culprit, Element, Finding, InputInfo, OutputDiff, Placement, Source, WayOut
from parity.diagnose.placement import fallback_finding
from parity.graph.rewrites import RULES
from parity.records.pipeline import Pipeline, StageSummary
from parity.report import html, junit, markdown, terminal, text, wording
from parity.report.case_view import case_views
from parity.report.next_steps import INT8_PRODUCTS, steps_for

WEBGPU = "WebGpuExecutionProvider"
SENTENCE = "The runtime says a good many words about this, and then a few more that nobody needs. "
PROGRAM = "import onnxruntime as ort\noptions = ort.SessionOptions()"


def row(made, **fields):
    return replace(made, targets=(replace(made.targets[0], **fields),))


def remarks(draw):
    warnings = (
        Finding(f"code-{n}", "warning", SENTENCE * draw.randint(1, 3), SENTENCE) for n in range(draw.randint(0, 6))
    )
    return (*warnings, Finding("software-adapter", "info", SENTENCE * 2))


def drawn(seed, status):
    """A case on the two default targets, with names and remarks of every length."""
    draw = random.Random(seed)
    name = "/".join(["folder"] * draw.randint(0, 25) + ["model.onnx"])
    node = "/".join(["block"] * draw.randint(1, 8))
    source = draw.choice(
        [None, Source("/".join(["src"] * draw.randint(1, 40)), 7, "f = g(f) + " * draw.randint(1, 20))]
    )
    rows = []
    for spec, snippet in (("web", "executionProviders: []"), ("native", PROGRAM)):
        findings = remarks(draw)
        made = case(status, name, spec)
        if status != "match":
            findings += (Finding("way-out", "info", "It passed.", snippet),)
            made = replace(made, culprits=(Culprit(f"{spec}@1", node, "Conv", "wrong values", source=source),))
        if status == "error":
            findings += (Finding("kernel-error", "error", "A kernel threw.", evidence=(SENTENCE * 9,)),)
        adapter = Adapter("A GPU with a long name " * draw.randint(1, 3), software=seed % 2 == 0)
        way_out = None if status == "match" else WayOut((node,))
        rows.append(row(made, findings=findings, adapter=adapter, runs_on="runtime 1.31.1", way_out=way_out))
    inputs = (InputInfo("x", "float32", (1,), "made-up", ""),)
    notes = (SENTENCE,) * draw.randint(0, 2)
    return node, result(replace(on_targets(*rows), inputs=inputs, notes=notes, arguments=("m.onnx",)))


@pytest.mark.parametrize(("status", "most"), [("match", 8), ("mismatch", 20), ("error", 20)])
def test_a_pass_takes_8_lines_and_a_failure_of_one_node_20_within_100_columns(status, most):
    for seed in range(60):
        node, found = drawn(seed, status)
        lines = terminal.plain_text(found).split("\n")
        assert len(lines) <= most, seed
        assert max(map(len, lines)) <= 100, seed
        if status != "match":
            assert f"Conv '{node}'" in "\n".join(lines[:3]), seed
        warned = {
            finding.code for target in found.targets for finding in target.findings if finding.severity == "warning"
        }
        assert warned <= set(re.findall(r"code-\d", "\n".join(lines))), seed


def test_verbose_has_every_message_and_fix_whole():
    _, found = drawn(1, "mismatch")
    shown = " ".join(terminal.plain_text(found, verbose=True).split())
    for finding in found.targets[0].findings:
        assert " ".join(finding.message.split()) in shown
        assert " ".join(finding.fix.split()) in shown


@pytest.mark.parametrize(
    "whole",
    [
        "`parity check some/model.onnx -t web:jsep --text 'a b'`",
        "https://example.org/" + "long/" * 30,
        "parity fix 'my model.onnx' -t web:jsep --out 'my model.fixed.onnx'",
    ],
)
def test_a_command_or_a_url_is_never_wrapped(whole):
    for words in range(25):
        lines = [line.plain for line in text.paragraph("word " * words + f"try this: {whole}")]
        assert any(whole in line for line in lines)


def test_the_terminal_the_page_markdown_and_junit_give_the_same_steps():
    _, found = drawn(3, "mismatch")
    steps = steps_for(case_views(found.cases)[0])
    assert [step.code for step in steps][2:] == [
        "parity fix m.onnx -t web -t native --out m.fixed.onnx",
        "parity check m.onnx -t web -t native --repro repro",
    ]
    for shown in (
        terminal.plain_text(found, verbose=True),
        entities.unescape(html.render(found)),
        markdown.render(found),
    ):
        places = [shown.find(step.code, shown.index("What to do")) for step in steps]
        assert places == sorted(places)
        assert -1 not in places
    assert "parity fix m.onnx -t native --out m.fixed.onnx" in junit.render(found)


def test_a_culprit_that_targets_share_shows_the_wrong_value_of_each():
    def wrong(spec, got):
        worst = Element((0,), got, 1.0, f"got {got}, expected 1")
        culprit = Culprit(f"{spec}@1", "n", "Add", "wrong values", output="y", worst=worst, share_off=1.0)
        return replace(case("mismatch", spec=spec), culprits=(culprit,))

    found = result(on_targets(wrong("web", 2), wrong("native", 3)))
    for shown in (terminal.plain_text(found, verbose=True), html.render(found)):
        assert re.search(r"n web: [^\n]*got 2,.*n native: [^\n]*got 3,", shown, re.DOTALL)


@pytest.mark.parametrize(("allowed", "exceeds"), [("some", False), ("shape", True), ("none", True)])
def test_the_counts_of_nodes_add_up(allowed, exceeds):
    on_cpu = [CpuNode(f"s{n}", "Shape", "shape arithmetic") for n in range(23)]
    on_cpu += [CpuNode(f"h{n}", "Hardmax", "no kernel") for n in range(20)]
    placement = Placement(74, len(on_cpu), tuple(on_cpu), WEBGPU)
    finding = fallback_finding(placement, exceeds, allowed)
    shown = terminal.plain_text(
        result(row(case("fallback" if exceeds else "match"), placement=placement, findings=(finding,)))
    )
    assert "74 of 94" in shown
    assert "20 nodes ran on the CPU" in shown
    assert ("23 of shape arithmetic" in " ".join(shown.split())) == (allowed == "none")


def test_a_run_that_passes_under_its_baseline_is_not_shown_as_a_failure():
    found = result(case("mismatch", culprits=["a"], known=True))
    assert terminal.plain_text(found).startswith("PASSED  model: the baseline knows that Add 'a' gives wrong values")
    assert 'class="verdict match"' in html.render(found)
    assert markdown.render(found).startswith("## parity: passed (every failure is known)")
    assert "What to do" not in terminal.plain_text(found)


def test_the_table_names_the_browser():
    found = result(row(case(), runs_on="onnxruntime-web 1.31.1", browser="Firefox 153.0"))
    assert "onnxruntime-web 1.31.1, Firefox" in terminal.plain_text(found)
    assert "Firefox 153.0" in html.render(found)


@pytest.mark.parametrize(
    ("old", "new", "command"),
    [
        ("1.24.3", "1.31.1", "npm install onnxruntime-web@1.31.1"),
        ("1.9.0", "1.10.0", "npm install onnxruntime-web@1.10.0"),
        ("1.31.1", "1.24.3", None),
    ],
)
def test_an_upgrade_is_advised_only_where_a_newer_release_of_the_same_build_passes(old, new, command):
    def on(status, build, release):
        spec = f"web:{build}@{release}"
        return row(case(status, spec=spec), id=spec, releases={"onnxruntime-web": release})

    def codes(*rows):
        return [step.code for step in steps_for(case_views([on_targets(*rows)])[0])]

    assert codes(on("mismatch", "jsep", old), on("match", "jsep", new)) == ([command] if command else [])
    assert codes(on("mismatch", "jsep", old), on("match", "webgpu", new)) == []


def test_a_source_below_the_working_folder_is_shown_from_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert wording.source_text(Source(str(tmp_path / "net" / "a.py"), 4, "y = f(x)")) == "net/a.py:4  y = f(x)"


def test_several_culprits_are_counted_in_the_headline_and_listed_below_it():
    lines = terminal.plain_text(result(case("mismatch", culprits=["a", "b"]))).splitlines()
    assert lines[:3] == ["MISMATCH  model: 2 Add nodes give wrong values on web", "  Add 'a'", "  Add 'b'"]


@pytest.mark.parametrize(("provider", "flag"), [("JsExecutionProvider", " --gpu"), (WEBGPU, "")])
def test_fix_is_advised_with_gpu_where_jsep_leaves_int8_products_on_the_cpu(provider, flag):
    assert {op for rule in RULES.values() if rule.moves and not rule.exact for op in rule.ops} == INT8_PRODUCTS
    placement = Placement(1, 1, (CpuNode("m", "MatMulInteger", "no kernel"),), provider)
    found = replace(row(case("mismatch", culprits=["a"]), placement=placement), arguments=("m.onnx",))
    assert f"parity fix m.onnx -t web{flag} --out" in terminal.plain_text(result(found))


def test_the_table_has_a_key_to_the_names_that_a_newcomer_cannot_guess():
    adapter = Adapter("llvmpipe (LLVM 23.1.1, 512 bits)", software=True)
    found = row(case(spec="web:jsep"), adapter=adapter, outputs=(OutputDiff("y", "match", 1e-7),))
    shown = " ".join(terminal.plain_text(result(found)).split())
    for words in (
        'web:jsep is what a plain import "onnxruntime-web" loads',
        "lavapipe emulates a GPU",
        "Rel. error is",
    ):
        assert words in shown


def test_steps_are_numbered_only_where_there_are_several_and_every_further_cure_is_a_choice():
    alone = terminal.plain_text(
        result(row(case("error"), findings=(Finding("crash", "error", "It broke.", "Retry."),)))
    )
    assert alone.endswith("What to do\n  Retry.")
    overflow = Finding("overflow", "error", "It overflows.", "Keep it in float32.")
    shown = terminal.plain_text(result(replace(row(case("mismatch"), findings=(overflow,)), arguments=("m.onnx",))))
    assert re.findall(r"\d\. \w+", shown) == ["1. Try", "2. Or"]


def test_a_target_that_is_wrong_is_not_also_said_to_only_amplify_rounding():
    drifts = Finding("amplified", "warning", "No node is at fault.")
    wrong = row(case("mismatch"), findings=(Finding("unexplained", "error", "It differs."), drifts))
    renders = (terminal.plain_text, partial(terminal.plain_text, verbose=True), html.render_body, junit.render)
    assert [drifts.message in render(result(wrong)) for render in renders] == [False] * 4
    assert drifts.message in terminal.plain_text(result(row(case("rounding"), findings=(drifts,))))


def test_the_stages_of_a_pipeline_on_many_targets_fit_100_columns():
    specs = ("web", "web:jsep", "native", "genai")
    step = on_targets(*(case("rounding", "step", spec=spec, stage="int4/model.onnx", step=1) for spec in specs))
    stage = StageSummary("int4/model.onnx", "", "gpu", 8, 6_500_000, 11_700_000, {})
    last = on_targets(*(case("match", "free run", spec=spec, pipeline=Pipeline("lm", (stage,))) for spec in specs))
    shown = terminal.plain_text(result(step, last))
    assert (max(map(len, shown.splitlines())) <= 100, shown.count("on GPU")) == (True, 4)
