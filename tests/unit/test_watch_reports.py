"""What `watch` saw, as files, under a baseline and through `report`."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support import valid_json
from support.browsing import HOSTILE
from support.made_results import case, on_targets, result, watched_page
from support.warm import run_in_process

from parity import Culprit, Finding, Source
from parity.records.results import Adapter
from parity.records.watching import Watched
from parity.report import watching

LOST = Finding("device-lost", "error", "The device was lost.", "Reload the page.")
MISSING = Finding("asset-missing", "error", "A file is missing.", "Serve it.")


def headline(watched):
    return watching.lines(watched)[0].plain


@pytest.fixture
def report(tmp_path):
    """Runs `parity report` on these documents."""

    def run(*documents, flags=()):
        for number, document in enumerate(documents):
            (tmp_path / f"{number}.json").write_text(document.to_json())
        return run_in_process("report", *(f"{number}.json" for number in range(len(documents))), *flags, cwd=tmp_path)

    return run


def test_the_headline_tells_garbage_from_right_values_and_from_values_that_were_not_judged():
    assert headline(watched_page()) == "OK  dist: inference ran on WebGPU, and its values are right"
    assert headline(watched_page("wrong")) == "MISMATCH  dist: Add 'wrong' gives wrong values in the page"
    assert headline(replace(watched_page(), judged=())).endswith("and its values were not judged")
    assert headline(replace(watched_page(), findings=(LOST,))).startswith("ERROR  dist: inference began")


def test_report_writes_a_page_junit_and_markdown_from_the_json_of_watch(report, tmp_path):
    flags = ("--html", "w.html", "--junit", "w.xml", "--markdown", "w.md", "--json", "w.json")
    done = report(watched_page(HOSTILE), flags=flags)
    assert (done.returncode, done.stdout.split()[0]) == (1, "MISMATCH")
    assert valid_json((tmp_path / "w.json").read_text())["kind"] == "watch"
    tests = ElementTree.parse(tmp_path / "w.xml").findall(".//testcase")
    assert [(each.get("name"), len(each)) for each in tests] == [("dist", 0), ("dist: /model.onnx", 1)]
    page, summary = ((tmp_path / name).read_text("utf-8") for name in ("w.html", "w.md"))
    assert "<img" not in page
    for shown in (done.stdout, page, summary, tests[1][0].text):
        assert "net/a.py:4" in shown
        assert "forceCpuNodeNames" in shown.partition("What to do")[2]


def test_a_node_that_throws_in_the_page_has_its_line_and_its_cure_everywhere():
    thrown = Finding("kernel-error", "error", "A kernel threw.", "Look for the node.")
    cure = Finding("way-out", "info", "It fails outside the page too.", "Add this.\n  the: option")
    pool = Culprit("web:jsep@1", "pool", "AveragePool", throws=True, source=Source("net/a.py", 4))
    page = replace(watched_page(), findings=(thrown, cure), judged=(), throwers=(pool,))
    assert headline(page) == "ERROR  dist: AveragePool 'pool' fails in the page"
    printed = "\n".join(each.plain for each in watching.lines(page))
    for shown in (printed, *(render(page) for render in watching.RENDERERS.values())):
        to_do = shown.partition("What to do")[2].partition("</section>")[0]
        assert ("net/a.py:4" in shown, "the: option" in to_do, "Look for the node" in to_do) == (True, True, False)


def test_a_baseline_knows_what_it_recorded_and_no_more(report, tmp_path):
    known = replace(watched_page("wrong"), findings=(LOST, *watched_page("wrong").findings))
    assert report(known, flags=("--baseline", "b.json", "--update-baseline")).returncode == 0
    done = report(known, flags=("--baseline", "b.json", "--json", "w.json"))
    assert (done.returncode, done.stdout.split()[0], Watched.load(tmp_path / "w.json").ok) == (0, "PASSED", True)
    another_node = replace(known, judged=watched_page("other").judged)
    another_error = replace(known, findings=(LOST, MISSING, *known.findings[1:]))
    for worse in (another_node, another_error):
        done = report(worse, flags=("--baseline", "b.json"))
        assert (done.returncode, "New since the baseline" in done.stdout) == (1, True)
    done = report(watched_page(), flags=("--baseline", "b.json"))
    assert (done.returncode, done.stdout.count("Fixed: ")) == (0, 2)


def test_a_page_whose_values_could_not_be_judged_does_not_pass_under_a_baseline(report):
    unjudged = replace(watched_page(), findings=(Finding("values-not-judged", "error", "The reference died."),))
    assert report(unjudged, flags=("--baseline", "b.json", "--update-baseline")).returncode == 3


def test_a_watched_page_is_merged_with_checks(report):
    checks = result(on_targets(case(), case(spec="native")))
    assert report(checks, watched_page()).returncode == 0
    done = report(checks, watched_page("wrong"))
    assert (done.returncode, "Add 'wrong' gives wrong values on page" in done.stdout) == (1, True)
    assert "-t page" not in done.stdout


def test_a_healthy_page_takes_8_lines_and_one_wrong_node_20():
    lavapipe = Adapter("llvmpipe (LLVM 23.1.1, 512 bits)", software=True)
    runtimes = ("ONNX Runtime 1.22.0-dev.20250409-89f8206ba4 (webgpu, cpu)",)
    for page, most in ((watched_page(), 8), (watched_page("wrong"), 20)):
        lines = watching.lines(replace(page, adapter=lavapipe, runtimes=runtimes))
        assert (len(lines) <= most, max(each.cell_len for each in lines) <= 100) == (True, True)
