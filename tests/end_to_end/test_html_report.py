"""The HTML report, opened as a file in a real browser."""

import itertools
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from support import (
    LEAKY,
    RELU,
    build,
    made_results,
    run_cli,
)
from support.browsing import HOSTILE, chromium, opened, verdict_of
from support.planted import Kernel

from parity import diff
from parity.judge.compare import compare
from parity.records.comparison import Choice, ComparedExport, Comparison, ExportOnTarget, Part
from parity.records.details import Details
from parity.records.fixing import Fix, FixedTarget, Rewrite, Standing
from parity.records.generation import Candidate, FirstDifference, GeneratedText, Generation
from parity.records.pipeline import Parting, Pipeline, StageSummary, Transfer
from parity.records.results import (
    CaseResult,
    CpuNode,
    Culprit,
    DriftPoint,
    Finding,
    Placement,
    Replay,
    Result,
    TargetResult,
)
from parity.report import changes, charts, comparison, fixing, watching
from parity.report.html import render

PHONE = {"width": 360, "height": 700}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def mismatch(checker, planting):
    """A real one, whose model, node and output have names that are markup."""
    model = build(LEAKY)
    model.graph.name, model.graph.node[0].name = f"model {HOSTILE}", f"node {HOSTILE}"
    model.graph.node[0].output[0] = model.graph.output[0].name = f"output {HOSTILE}"
    with planting(Kernel()):
        result = checker.check(model, runs=1)
    assert result.verdict == "mismatch"
    return replace(result, command=("parity", "check", "my model.onnx"))


def shown(browser, result, folder, **options):
    (folder / "report.html").write_text(render(result), "utf-8")
    return opened(browser, (folder / "report.html").as_uri(), **options)


def case(name, *statuses, **fields):
    targets = (
        TargetResult(spec, spec, each, **fields) for spec, each in zip(("web", "native"), statuses, strict=False)
    )
    return CaseResult(name, 0, "cpu", (), tuple(targets))


def fits_the_width(page):
    """No table is cut off either."""
    cut = (
        "[document.documentElement, ...document.querySelectorAll('.scroll')].filter(e => e.scrollWidth > e.clientWidth)"
    )
    return page.evaluate(f"{cut}.map(e => e.ariaLabel)") == []


def test_a_mismatch_shows_the_verdict_and_next_step_first_and_then_the_evidence(browser, mismatch, tmp_path):
    with shown(browser, mismatch, tmp_path) as page:
        assert verdict_of(page) == "mismatch"
        first = page.inner_text("main > :first-child")
        assert f"LeakyRelu 'node {HOSTILE}' gives wrong values on web and native" in first
        assert "forceCpuNodeNames" in first
        assert page.locator("h3.name").all_inner_texts()[:2] == ["web", "native"]
        output = mismatch.targets[0].outputs[0]
        card = page.locator("article", has=page.locator(".heatmap")).first
        assert output.name in card.inner_text()
        assert card.locator(".histogram td:last-child").all_inner_texts()[::-1] == [*map(str, output.histogram.counts)]
        assert card.locator(".numbers tbody th").first.inner_text() == str(list(output.worst_index))
        text = page.inner_text("main")
        assert "parity check 'my model.onnx'" in text
        assert mismatch.versions["onnxruntime-web"] in text
        assert mismatch.targets[0].adapter.description in text

        page.set_viewport_size(PHONE)
        assert fits_the_width(page)
        ground = "getComputedStyle(document.body).backgroundColor"
        light = page.evaluate(ground)
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(ground) != light


def test_drift_placement_findings_and_pipelines_are_shown_as_text(browser, mismatch, tmp_path, cli):
    own, culprit = mismatch.cases[0], mismatch.culprits[0].node
    errors = {"a": 0.0, "b": 1e-7, culprit: 0.5, "d": 0.4, "e": float("inf")}
    drift = tuple(DriftPoint(position, node, "Op", errors[node]) for position, node in enumerate(errors))
    on_cpu = (*(CpuNode(f"{HOSTILE}{n}", "Hardmax", "no kernel") for n in range(3)), CpuNode("s", "Shape", "forced"))
    target = replace(
        own.targets[0],
        replay=Replay(5, drift=drift),
        placement=Placement(1, 4, on_cpu),
        outputs=(compare("y", np.float32([np.nan, np.inf, 1]), np.float32([1, 1, 1])),),
        findings=(Finding("unknown", "error", HOSTILE, HOSTILE, (f"\x1b[31m{HOSTILE}\u202e\ud800",), (HOSTILE,)),),
    )
    first = FirstDifference(1, Candidate(1, "b", 2.5, 2.0), Candidate(2, HOSTILE, 2.25, None))
    texts = (GeneratedText("reference", "a b", (0, 1)), GeneratedText("web", f"a {HOSTILE}", (0, 2), 3.0, first))
    stages = (StageSummary("decoder", "m.onnx", "gpu", 2, 2048, 10, {"web": "WebGpuExecutionProvider"}),)
    pipeline = Pipeline(HOSTILE, stages, (Transfer("a", "b", 1),), parted={"web": Parting("decoder", 2, "y", 0.25)})
    details = Details(generation=Generation(HOSTILE, (0,), texts), pipeline=pipeline)
    (tmp_path / "r.json").write_text(Result((replace(own, targets=(target,), details=details),)).to_json())
    assert cli("report", tmp_path / "r.json", "--html", tmp_path / "r.html").returncode == 1

    with opened(browser, (tmp_path / "r.html").as_uri(), viewport=PHONE) as page:
        assert page.locator(".drift path.blamed").all_text_contents() == [f"At fault: Op {culprit}"]
        assert "at fault" in page.locator(".jumps tr", has_text="3. Op").inner_text()
        rows = [" ".join(row.split()) for row in page.locator(".placement tbody tr").all_inner_texts()]
        assert rows == ["Hardmax no kernel 3 nodes", "Shape forced s"]
        assert page.locator(".heatmap .shade-nan").count() == 1
        worst = page.locator("[aria-label^=Worst] tbody td:nth-child(2)").all_inner_texts()
        assert worst == ["got nan, expected 1", "got inf, expected 1"]
        assert f"{HOSTILE}\\u202e\\ud800" in page.locator("details pre.log").first.inner_text()
        assert page.inner_text("mark") == HOSTILE
        assert page.locator(".stages tbody tr").first.inner_text().split() == "decoder 2 2 KiB 10 bytes".split()
        assert fits_the_width(page)


def test_a_matrix_of_5000_rows_lays_out_one_page_and_is_filtered_and_opened_by_keyboard(browser, mismatch, tmp_path):
    cases = [case(f"test_{n}", "match", "fallback" if n % 100 == 0 else "match") for n in range(4997)]
    cases += [case("known", "error", "error", known=True), case("parted", "match", "error"), mismatch.cases[0]]
    with shown(browser, Result(tuple(cases)), tmp_path) as page:
        names = page.locator(".matrix tr:not([hidden]) > th > button")
        assert names.all_inner_texts()[:3] == ["parted", f"model {HOSTILE}", "test_0"]
        assert page.inner_text(".more output") == "Showing 50 of 5,000"
        page.click(".more button")
        assert names.count() == 250

        page.select_option("[name=status]", "fallback")
        assert page.inner_text(".more output") == "Showing 50 of 50"
        page.select_option("[name=column]", label="web")
        assert names.count() == 0
        page.select_option("[name=status]", "")
        page.check("[name=disagree]")
        assert names.all_inner_texts() == ["parted"]
        page.uncheck("[name=disagree]")

        for words, name, inside in (("leakyRELU", f"model {HOSTILE}", ".heatmap"), ("_4996", "test_4996", "dl")):
            page.fill("[name=text]", words)
            assert names.all_inner_texts() == [name]
            names.focus()
            page.keyboard.press("Enter")
            page.wait_for_selector(f".opened:not([hidden]) {inside}")
        page.set_viewport_size(PHONE)
        assert fits_the_width(page)
    assert (tmp_path / "report.html").stat().st_size < 2_000_000


def test_the_filter_finds_every_row_that_has_it_and_comes_back_with_its_rows(browser, checker, tmp_path):
    made = made_results.case
    second = made("mismatch", "two culprits", culprits=["first"])
    second = replace(second, culprits=(*second.culprits, Culprit("web@1", "second", "Softmax")))
    cases = [
        second,
        made("mismatch", "wrong, and on the CPU", culprits=["first"], on_cpu=["slow"]),
        case("two data sets", "error", "match"),
        replace(case("two data sets", "fallback", "rounding"), data_set=1),
        replace(checker.check(build(RELU), targets="native", runs=1).cases[0], name="healthy"),
    ]
    with shown(browser, Result(tuple(cases)), tmp_path) as page:

        def state():
            chosen = [page.input_value(f"[name={name}]") for name in ("text", "status", "column")]
            return chosen, page.locator(".matrix tr:not([hidden]) > th > button").all_inner_texts()

        for words, name in {"softmax": "two culprits", "hardmax": "wrong, and on the CPU", "relu": "healthy"}.items():
            page.fill("[name=text]", words)
            assert state()[1] == [name]
        page.fill("[name=text]", "")
        page.select_option("[name=column]", label="web")
        on_web = state()
        page.select_option("[name=status]", "fallback")
        fell_back = (["", "fallback", "0"], ["two data sets"])
        assert state() == fell_back

        page.goto("about:blank")
        for move, expected in ((page.go_back, fell_back), (page.go_back, on_web), (page.go_forward, fell_back)):
            move()
            assert state() == expected
        page.reload()
        assert state() == fell_back


def test_the_filter_picks_one_operator_and_back_closes_a_row_and_keeps_the_filter(browser, tmp_path):
    cases = (replace(case(f"test {op}", "match"), operators=(op, "Add")) for op in ("Conv", "ConvTranspose", "Relu"))
    with shown(browser, Result(tuple(cases)), tmp_path) as page:
        names = page.locator(".matrix tr:not([hidden]) > th > button")
        page.fill("[name=text]", "Conv")
        assert names.all_inner_texts() == ["test Conv"]
        page.fill("[name=text]", "conv")
        assert names.all_inner_texts() == ["test Conv", "test ConvTranspose"]
        page.select_option("[name=operator]", "Conv")
        assert names.all_inner_texts() == ["test Conv"]
        names.click()
        page.wait_for_selector(".opened h4")
        page.go_back()
        assert (page.locator(".opened").count(), names.get_attribute("aria-expanded")) == (0, "false")
        assert (page.input_value("[name=operator]"), names.all_inner_texts()) == ("Conv", ["test Conv"])
        page.go_forward()
        page.reload()
        page.wait_for_selector(".opened h4")


def made_comparison():
    """Eight exports, most of which are equally good and equally fast."""

    def export(number):
        status = "mismatch" if number == 0 else "match"
        targets = tuple(
            ExportOnTarget(
                spec, f"{spec}@1", status, 20.0, 30.0, 10 + number % 2 / 10, 11.0, cosine=0.3 if number == 0 else 1
            )
            for spec in ("web:webgpu", "native")
        )
        return ComparedExport(f"model_export_{number}.onnx", 10**7, 1.0, targets, True, dtype="q8", part="model")

    choices = tuple(Choice(spec, "model_export_1.onnx") for spec in ("web:webgpu", "native"))
    return Comparison(tuple(map(export, range(8))), (Part("model", "model.onnx", choices),))


def test_the_other_pages_keep_their_verdicts_and_labels_apart_on_a_phone(browser, tmp_path):
    name = "a/folder/with/a/rather_long_model_name.onnx"
    sides = (
        FixedTarget("web:jsep@1.24.3", "web:jsep@1.24.3", Standing("mismatch", 3, 9.5), Standing("match", 0, 9.9)),
    )
    rewrite = Rewrite(
        "/encoder/layer.0/attention/self/Softmax", "Softmax", "softmax-on-last-axis", True, 2, "It moves."
    )
    pages = {
        "diff": changes.as_html(diff(Result((case(name, "match"),)), Result((case(name, "mismatch"),)))),
        "fix": fixing.as_html(Fix(name, True, "mismatch", "match", (rewrite,), targets=sides)),
        "watch": watching.as_html(made_results.watched_page("wrong")),
        "compare": comparison.as_html(made_comparison()),
    }
    for kind, text in pages.items():
        (tmp_path / f"{kind}.html").write_text(text, "utf-8")
        with opened(browser, (tmp_path / f"{kind}.html").as_uri(), viewport=PHONE) as page:
            assert fits_the_width(page), kind
            assert page.locator(".next li").count(), kind
            labels = [each.bounding_box() for each in page.locator(".scatter").first.locator("text.number").all()]
    assert len(labels) == 8
    for one, other in itertools.combinations(labels, 2):
        halo = 8  # A label's box takes in the stroke around its digit.
        assert abs(one["x"] - other["x"]) >= one["width"] - halo or abs(one["y"] - other["y"]) >= one["height"] - halo
    assert "In transformers.js 4:" in pages["compare"]
    assert "transformers.js 3 has other kernels" in pages["compare"]


def test_no_table_is_cut_off_on_a_phone(browser, mismatch, tmp_path):
    own, specs = mismatch.cases[0], ("web", "web:jsep@1.24.3", "web:jspi", "native")
    wide = replace(own, targets=tuple(replace(own.targets[0], spec=spec) for spec in specs))
    for found in (Result((wide,)), made_results.pipeline_result()):
        with shown(browser, found, tmp_path, viewport=PHONE) as page:
            assert fits_the_width(page)


def test_a_result_with_no_case_and_one_that_a_baseline_knows_are_rendered():
    assert "0 cases" in render(Result(()))
    assert "known to the baseline" in render(Result((case("a", "mismatch", known=True),)))


def test_the_file_names_no_address(mismatch):
    assert not re.search(r"https?://|@import|\bsrc=\"", render(mismatch))


def test_a_heatmap_and_its_histogram_agree_on_the_shades():
    reference = np.zeros((2, 4), "f4")
    output = compare("y", reference + np.float32([[0, 0, 5e-6, 5e-6], [0, 0.05, 3, 0]]), reference)
    grid = charts.grid(output.heatmap)
    assert (grid.columns, grid.rows, grid.worst) == (4, 2, (2, 1))
    cells = {shade: sum(map(int, re.findall(r"h(\d+)", path))) for shade, path in grid.paths.items()}
    assert cells == {bar.shade: bar.count for bar in charts.bars(output.histogram) if bar.count}


@pytest.mark.slow
def test_the_report_of_a_minilm_mismatch_is_under_2_mb(tmp_path):
    model = "hf:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
    done = run_cli("check", model, "-t", "web:jsep", "-t", "native", "--json", "-", "--html", tmp_path / "r.html")
    assert json.loads(done.stdout)["verdict"] == "mismatch"
    assert (tmp_path / "r.html").stat().st_size < 2_000_000
