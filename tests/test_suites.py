"""Folders of cases from the command line: shards, merging, JUnit, Markdown, and the workflow that users copy."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import tools
from made_results import case, result
from support import CASES, CPU_ONLY, RELU, codes, run_cli, save, valid_json

from parity import Result, UsageError
from parity.records.results import Adapter
from parity.report import html, junit, markdown, terminal
from parity.workflows.suites.shards import Shard, merge_results

AWKWARD = "a|b<script>&`[x](y)\x00\n# c"


def test_shards_merge_into_one_result_which_a_baseline_turns_green(tmp_path):
    shutil.copytree(CASES / "dequant_blocked_1d", tmp_path / "cases/wrong")
    save(tmp_path / "cases/on_cpu/model.onnx", CPU_ONLY)
    save(tmp_path / "cases/right/model.onnx", RELU).with_name("notes.txt").touch()
    save(tmp_path / "cases/cut/model.onnx", RELU).write_bytes(b"\x08")

    def parity(*arguments):
        return run_cli(*arguments, cwd=tmp_path)

    for index in (1, 2):
        flags = ("--shard", f"{index}/2", "--json", f"{index}.json", "--baseline", "known.json", "--update-baseline")
        assert parity("check", "cases", "-t", "native", "--runs", "1", *flags).returncode == 0
    baseline = json.loads((tmp_path / "known.json").read_text())
    assert [entry["name"] for entry in baseline["known"]] == ["cut", "on_cpu", "wrong"]
    assert [entry["case_path"] for entry in baseline["known"]] == ["cases/cut", "cases/on_cpu", "cases/wrong"]

    baseline["known"][2]["culprits"] = ["another"]
    (tmp_path / "known.json").write_text(json.dumps(baseline))
    files = ("--json", "-", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    merged = parity("report", "2.json", "1.json", "--baseline", "known.json", *files)
    assert merged.returncode == 1
    assert "New since the baseline: the culprit" in merged.stderr
    assert [(c["name"], c["verdict"], c["targets"][0]["known"]) for c in valid_json(merged.stdout)["cases"]] == [
        ("cut", "error", True),
        ("on_cpu", "fallback", True),
        ("right", "match", False),
        ("wrong", "mismatch", False),
    ]
    counts = ElementTree.parse(tmp_path / "r.xml").getroot().attrib
    assert [counts[name] for name in ("tests", "failures", "errors", "skipped")] == ["4", "1", "0", "2"]
    assert all("DequantizeLinear" in (tmp_path / name).read_text("utf-8") for name in ("r.xml", "r.md", "r.html"))
    lacking = parity("report", "1.json")
    assert lacking.returncode == 3
    assert "no result was given for shard 2/2" in lacking.stdout


def test_a_case_that_hangs_neither_stops_nor_taints_the_rest(checker, tmp_path):
    endless = """g (float[1] x) => (float[1] y) <int64 count = {9000000000000000000}, bool on = {1}> {
        y = Loop(count, on, x) <body = step (int64 i, bool go, float[1] a) => (bool still, float[1] b) {
            still = Identity(go)
            b = Neg(a)
        }>
    }"""
    save(tmp_path / "a_hangs/model.onnx", endless)
    save(tmp_path / "b_right/model.onnx", RELU)
    hung, right = (each.targets[0] for each in checker.check(tmp_path, targets="native", timeout=5, runs=1).cases)
    assert (hung.status, codes(hung)[0], right.status) == ("error", "timeout", "match")


def test_a_broken_link_and_a_model_in_no_case_do_not_drop_out_unseen(checker, tmp_path):
    save(tmp_path / "right/model.onnx", RELU)
    save(tmp_path / "right/variant.onnx", RELU)
    save(tmp_path / "misnamed/encoder.onnx", RELU)
    (tmp_path / "linked").symlink_to(tmp_path / "gone")
    (tmp_path / "README.md").symlink_to(tmp_path / "gone")
    found = checker.check(tmp_path, targets="native", runs=1)
    assert [(each.name, each.verdict) for each in found.cases] == [("linked", "error"), ("right", "match")]
    assert found.notes == (
        "Not checked, since a case is a folder with model.onnx in it: misnamed/encoder.onnx.",
        "Not checked, since a case has one model: right/variant.onnx. To check such a file, give its path.",
    )
    assert ElementTree.fromstring(junit.render(found)).findtext(".//system-out") == "\n".join(found.notes)
    save(tmp_path / "model.onnx", RELU)
    one = checker.check(tmp_path, targets="native", runs=1)
    assert one.notes == ("Not checked, since model.onnx makes their folder one case: misnamed, right.",)


def test_shards_hold_every_case_once():
    assert sorted(item for index in (1, 2, 3) for item in Shard(index, 3).of(range(8))) == list(range(8))


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "a/b", ""])
def test_a_wrong_shard_is_refused(text):
    with pytest.raises(UsageError, match="no shard"):
        Shard.parse(text)


def test_merging_joins_targets_and_never_lets_a_pass_hide_a_failure():
    merged = merge_results([result(case()), result(case(spec="native")), result(case("mismatch")), result(case())])
    assert [target.spec for target in merged.cases[0].targets] == ["web", "native"]
    assert merged.exit_code == 1


def test_a_result_that_lacks_a_shard_is_green_nowhere_until_the_shard_is_merged_in():
    first, second, third = (Shard(index, 3).noted_in(result(case(name=f"case_{index}"))) for index in (1, 2, 3))
    assert first.ok
    for partial in (merge_results([first]), merge_results([first, third])):
        assert (partial.ok, partial.exit_code, partial.verdict) == (False, 3, "untestable")
        assert ElementTree.fromstring(junit.render(partial)).get("errors") == "1"
        assert markdown.render(partial).startswith("## parity: untestable (cases are missing)")
        assert terminal.plain_text(partial).startswith("UNTESTABLE")
        assert "Cases are missing from this result." in html.render(partial)
    assert merge_results([partial, first]).notes == ("Incomplete: no result was given for shard 2/3.",)
    whole = merge_results([partial, second])
    assert (whole.ok, whole.notes, len(whole.cases)) == (True, (), 3)


def test_shards_that_all_ran_nothing_are_no_pass():
    empty = [Shard(index, 2).noted_in(result()) for index in (1, 2)]
    assert merge_results(empty).exit_code == 3
    assert merge_results([empty[0], Shard(2, 2).noted_in(result(case()))]).ok


def test_junit_keeps_names_as_text_and_never_shows_untested_as_green():
    root = ElementTree.fromstring(junit.render(result(case("untestable", AWKWARD, cause="no-browser"))))
    (test,) = root.iter("testcase")
    assert test.get("name") == AWKWARD.replace("\x00\n", r"\x00\n")
    assert "no-browser" in test.find("error").get("message")


def test_markdown_keeps_names_as_text():
    from markdown_it import MarkdownIt

    page = MarkdownIt("commonmark").enable("table").render(markdown.render(result(case("mismatch", AWKWARD))))
    assert r"<td>a|b&lt;script&gt;&amp;`[x](y)\x00\n# c</td>" in page
    assert not any(tag in page for tag in ("<script", "<a ", "<h1"))


def test_markdown_fits_a_job_summary_however_many_cases_fail():
    assert len(markdown.render(result(*(case("mismatch", f"case_{n}") for n in range(5000))))) < 100_000


def on_machine(adapter, version, *cases):
    def there(each):
        return replace(each, targets=(replace(each.targets[0], adapter=Adapter(adapter, software=False)),))

    return Result(tuple(map(there, cases)), {"parity": "0", "browser": version})


def test_rows_from_unlike_machines_keep_their_own_adapter_and_versions():
    laptop = on_machine("Iris", "150", case(name="a"))
    shards = [on_machine("GeForce", "156", case("mismatch", name, culprits=["n"])) for name in "ab"]
    merged = merge_results([laptop, *shards], ["laptop.json", "1.json", "2.json"])
    assert [(each.name, each.verdict, each.versions["browser"]) for each in merged.cases] == [
        *(("a", "match", "150"), ("a", "mismatch", "156"), ("b", "mismatch", "156"))
    ]
    text = " ".join(terminal.plain_text(merged).split())
    assert "web [laptop.json] Iris web [1.json, 2.json] GeForce" in text
    assert "a match mismatch b - mismatch" in text
    assert "culprit (web [1.json, 2.json])" in text
    assert "[laptop.json] parity 0, browser 150" in text
    suites = ElementTree.fromstring(junit.render(merged))
    assert {each.get("name"): each.find(".//*[@name='browser']").get("value") for each in suites} == {
        "web [laptop.json]": "150",
        "web [1.json, 2.json]": "156",
    }
    assert all(word in render(merged) for word in ("Iris", "GeForce") for render in (html.render, markdown.render))
    assert merge_results([merged, laptop], ["merged.json", "laptop.json"]).cases == merged.cases
    assert not any(each.versions for each in merge_results(shards, ["1.json", "2.json"]).cases)


def test_shards_that_told_of_themselves_in_notes_alone_still_merge(tmp_path):
    def stored(name, note):
        document = {key: value for key, value in result(case(name=name)).to_dict().items() if value != []}
        (tmp_path / name).write_text(json.dumps({**document, "notes": [note]}))
        return Result.load(tmp_path / name)

    most, rest = stored("a", "Incomplete: no result was given for shard 2/3."), stored("b", "This is shard 2/3.")
    assert (merge_results([most]).exit_code, merge_results([rest]).exit_code) == (3, 3)
    whole = merge_results([most, rest])
    assert (whole.ok, whole.notes, whole.shards) == (True, (), ())


def test_the_workflow_that_users_copy_passes_actionlint():
    workflow = Path(__file__).parent.parent / "docs/parity-workflow.yml"
    done = subprocess.run([tools.program("actionlint", "actionlint"), workflow], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
