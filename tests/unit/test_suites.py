"""Folders of cases from the command line: shards, merging, JUnit, Markdown, and the workflow that users copy."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support.made_results import case, result

from parity import Result, UsageError
from parity.records.results import Adapter
from parity.report import html, junit, markdown, terminal
from parity.workflows.suites.shards import Shard, merge_results

AWKWARD = "a|b<script>&`[x](y)\x00\n# c"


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
    assert "Add 'n' gives wrong values on web [1.json, 2.json]" in text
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
