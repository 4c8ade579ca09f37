"""`parity diff`, and `perf --baseline`, which asks it."""

from dataclasses import replace

import pytest
from support import run_cli, valid_json
from support.made_results import case, result

import parity
from parity.records.comparison import ComparedExport, Comparison, ExportOnTarget
from parity.records.results import Adapter, OutputDiff
from parity.records.timing import TargetTiming, Timing
from parity.report import changes
from parity.workflows.shipping.diff import diff

GPU, OTHER_GPU = Adapter("One GPU", False), Adapter("Another GPU", False)


def directions(found):
    return [change.direction for change in found.changes]


def timing(median, p95, runs=100, adapter=GPU, **more):
    return Timing("m", (TargetTiming("web", "web@1", "match", 9, 9, median, p95, runs, adapter=adapter, **more),))


def with_target(row, **fields):
    return replace(row, targets=(replace(row.targets[0], **fields),))


@pytest.mark.parametrize(
    ("old", "new", "direction", "exit_code"),
    [
        (case(), case("mismatch"), "worse", 1),
        (case("rounding"), case("fallback", on_cpu=["a"]), "worse", 1),
        (case("mismatch"), case("error", cause="crash"), "worse", 1),
        (case(), case(on_cpu=["a"]), "worse", 1),
        (case("mismatch", culprits=["a"]), case("mismatch", culprits=["a", "b"]), "worse", 1),
        (case(), case("untestable", cause="shader-f16"), "worse", 1),
        (case(), case("untestable", cause="no-browser"), "lost", 3),
        (case("mismatch"), case("untestable", cause="no-browser"), "lost", 3),
        (case("untestable", cause="no-browser"), case("mismatch"), "new", 0),
        (case("mismatch"), case("rounding"), "better", 0),
        (case("mismatch"), case(on_cpu=["a"]), "better", 0),
        (case(on_cpu=["a", "b"]), case(on_cpu=["c"]), "better", 0),
        (case(), case("rounding"), "changed", 0),
        (case("error", cause="crash"), case("error", cause="timeout"), "changed", 0),
        (case(on_cpu=["a"]), case(on_cpu=["renamed"]), None, 0),
        (case("mismatch", known=True), case("mismatch"), None, 0),
    ],
)
def test_only_a_regression_exits_1(old, new, direction, exit_code):
    found = diff(result(old), result(new))
    assert (directions(found), found.exit_code) == ([direction] * bool(direction), exit_code)


def test_rows_are_matched_across_releases_and_typed_folders():
    old = result(case(name="a", spec="web@1.24.3", path="suite/a"), case(name="gone"), case(name="b", spec="web:jsep"))
    new = result(case("mismatch", "suite/a", "web@1.31.1", path="suite/a"), case(name="b", spec="web"))
    assert [(each.direction, each.name, each.spec, each.before, each.after) for each in diff(old, new).changes] == [
        ("worse", "a", "web@1.31.1", "match", "mismatch"),
        ("lost", "gone", "web", "match", None),
        ("lost", "b", "web:jsep", "match", None),
        ("new", "b", "web", None, "match"),
    ]


def test_lost_rows_are_no_pass_unless_the_user_says_so(cli, tmp_path):
    for file, count in (("old.json", 200), ("new.json", 10)):
        (tmp_path / file).write_text(result(*(case(name=f"case_{n}") for n in range(count))).to_json())
    files = (tmp_path / "old.json", tmp_path / "new.json")
    refused = cli("diff", *files)
    assert (refused.returncode, refused.stdout.split()[0]) == (3, "INCOMPLETE")
    assert "lost 190 of 200 rows" in refused.stdout
    assert cli("diff", *files, "--allow-lost").returncode == 0


def test_allowing_lost_rows_excuses_nothing_else():
    old = result(case(name="a"), case(name="b"))
    assert diff(old, result(case("mismatch", "a")), allow_lost=True).exit_code == 1
    assert diff(old, result(case("untestable", "a", cause="no-browser")), allow_lost=True).exit_code == 3
    assert diff(old, result(case(name="c")), allow_lost=True).exit_code == 3


def test_a_result_with_missing_cases_or_nothing_in_common_is_no_pass():
    assert diff(result(case()), replace(result(case()), missing=("It was stopped.",))).exit_code == 3
    assert diff(result(case(name="a")), result(case(name="b"))).exit_code == 3


@pytest.mark.parametrize(("status", "direction"), [("rounding", "worse"), ("mismatch", "changed")])
def test_an_error_that_grows_tenfold_is_worse_unless_it_was_wrong_already(status, direction):
    old, same, new = (
        result(with_target(case(status), outputs=(OutputDiff("y", status, e),))) for e in (1e-3, 3e-3, 0.1)
    )
    assert (directions(diff(old, same)), directions(diff(old, new))) == ([], [direction])


@pytest.mark.parametrize(
    ("old", "new", "direction"),
    [
        (timing(10, 11), timing(20, 21), "worse"),
        (timing(20, 21), timing(10, 11), "better"),
        (timing(10, 25), timing(20, 21), None),
        (timing(10, 11), timing(20, 40), None),
        (timing(10, 10), timing(10.5, 10.5), None),
        (timing(10, 10, runs=1), timing(90, 90, runs=1), None),
        (timing(10, 11), timing(20, 21, adapter=OTHER_GPU), "changed"),
        (timing(10, 11, peak_gpu_bytes=2**20), timing(10, 11, peak_gpu_bytes=2**21), "worse"),
    ],
)
def test_a_time_counts_only_beyond_its_spread_and_on_the_same_adapter(old, new, direction):
    assert directions(diff(old, new)) == [direction] * bool(direction)


def test_the_time_of_a_check_never_counts():
    assert not diff(*(result(with_target(case(), run_ms=ms)) for ms in (1, 1000))).changes


def test_an_export_that_lost_fidelity_is_worse():
    target = ExportOnTarget("web", "web@1", "match", 1, 1, 1, 1)
    old, new = (
        Comparison((ComparedExport("q4.onnx", 9, cosine, (target,), faithful=True),)) for cosine in (0.99, 0.95)
    )
    assert [(each.spec, each.direction, each.reasons) for each in diff(old, new).changes] == [
        ("export", "worse", ("cosine 0.9900 to 0.9500",))
    ]


def test_results_of_different_kinds_are_refused(tmp_path):
    with pytest.raises(parity.UsageError, match=r'"check".*"perf"'):
        diff(result(case()), timing(1, 1))
    (tmp_path / "d.json").write_text(diff(result(case()), result(case())).to_json())
    with pytest.raises(parity.UsageError, match='of the kind "diff"'):
        diff(tmp_path / "d.json", result(case()))


def test_the_command_names_each_side_and_keeps_names_as_text(tmp_path):
    name = "<b>|x"
    for file, status, adapter in (("old", "match", GPU), ("new", "mismatch", OTHER_GPU)):
        ran = result(with_target(case(status, name), adapter=adapter))
        (tmp_path / file).write_text(replace(ran, versions={"onnxruntime-web": f"{file}-release"}).to_json())
    done = run_cli("diff", "old", "new", "--json", "-", cwd=tmp_path)
    entry = {"name": name, "data_set": 0, "spec": "web", "before": "match", "after": "mismatch"}
    assert done.returncode == 1
    assert entry.items() <= valid_json(done.stdout)["changes"][0].items()
    found = diff(tmp_path / "old", tmp_path / "new")
    html, markdown = changes.as_html(found), changes.as_markdown(found)
    for report in (done.stderr, html, markdown):
        assert all(word in report for word in ("old-release", "new-release", "One GPU", "Another GPU"))
    assert name not in html + markdown


def test_a_row_of_web_finds_its_build_among_the_several_that_web_has_become():
    old = result(with_target(case(spec="web@1.24.3"), id="web:webgpu@1.24.3"))
    rows = (("web:webgpu@1.31.1", "mismatch"), ("web:jsep@1.31.1", "match"))
    new = result(*(with_target(case(status, spec=spec), id=spec) for spec, status in rows))
    assert directions(diff(old, new)) == ["worse", "new"]
