import json

import pytest
from made_results import case, result

from parity import UsageError
from parity.workflows.baseline import Baseline

# As the first release wrote it. Every later one must open it, so this text never changes.
FORMAT_1 = """{
  "parity_baseline": 1,
  "known": [
    {"name": "model", "data_set": 0, "spec": "web", "status": "mismatch", "culprits": ["add"], "link": "https://example.com/1", "owner": "vision"},
    {"test": "test_a.py::test_a", "name": "model", "data_set": 0, "spec": "web", "status": "error", "cause": "crash", "link": ""}
  ]
}
"""  # noqa: E501


@pytest.fixture
def path(tmp_path):
    return tmp_path / "baseline.json"


def update(path, *cases):
    return Baseline.open(path, update=True).settle(result(*cases))


def under(path, *cases):
    return Baseline.open(path, update=False).settle(result(*cases))


@pytest.mark.parametrize(
    ("before", "after", "exit_code", "fixed"),
    [
        (case("mismatch", culprits=["a"]), case("mismatch", culprits=["a"]), 0, False),
        (case("mismatch", culprits=["a"]), case("mismatch", culprits=["a", "b"]), 1, False),
        (case("mismatch", culprits=["a", "b"]), case("mismatch", culprits=["a"]), 0, True),
        (case("mismatch"), case("error", cause="crash"), 1, False),
        (case("error", cause="kernel-error"), case("error", cause="crash"), 1, False),
        (case("mismatch"), case("mismatch", name="other"), 1, False),
        (case("mismatch"), case("mismatch", spec="native"), 1, False),
        (case("mismatch", test="a"), case("mismatch", test="b"), 1, False),
        (case("mismatch"), case("match"), 0, True),
        (case("match"), case("mismatch"), 1, False),
        (case("match"), case("match", on_cpu=["a"]), 1, False),
        (case("match", on_cpu=["a"]), case("rounding", on_cpu=["a"]), 0, False),
        (case("match", on_cpu=["a"]), case("match", on_cpu=["b"]), 1, True),
        (case("match", on_cpu=["a"]), case("fallback", on_cpu=["a"]), 1, False),
        (case("fallback", on_cpu=["a"]), case("mismatch", on_cpu=["a"]), 1, False),
        (case("mismatch", on_cpu=["a"]), case("fallback", on_cpu=["a"]), 0, True),
        (case("untestable", cause="shader-f16"), case("untestable", cause="shader-f16"), 0, False),
        (case("untestable", cause="shader-f16"), case("untestable", cause="no-browser"), 3, False),
        (case("untestable", cause="no-browser"), case("untestable", cause="no-browser"), 3, False),
        (case("mismatch"), case("untestable", cause="shader-f16"), 3, False),
    ],
)
def test_only_what_is_new_fails_and_what_is_fixed_is_announced(path, before, after, exit_code, fixed):
    update(path, before)
    judged = under(path, after)
    assert (judged.exit_code, any(note.startswith("Fixed") for note in judged.notes)) == (exit_code, fixed)
    assert under(path, *judged.cases).cases == judged.cases


@pytest.mark.parametrize("encoded", [FORMAT_1.encode(), FORMAT_1.replace("\n", "\r\n").encode("utf-8-sig")])
def test_the_first_format_opens_and_an_update_keeps_what_people_wrote(path, encoded):
    path.write_bytes(encoded)
    judged = under(path, case("mismatch", culprits=["add"]))
    assert (judged.ok, judged.verdict, judged.targets[0].known) == (True, "mismatch", True)
    assert "https://example.com/1" in judged.targets[0].findings[-1].message
    assert update(path, case("mismatch", culprits=["add"])).ok
    assert path.read_text() == FORMAT_1


def test_an_update_is_sorted_drops_the_fixed_and_keeps_what_did_not_run(path):
    update(path, *(case("mismatch", name) for name in "dcb"))
    update(path, case("match", "c"), case("mismatch", "a"), case("untestable", "d", cause="no-browser"))
    assert [entry["name"] for entry in json.loads(path.read_text())["known"]] == ["a", "b", "d"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not JSON"),
        ('{"schema": 1, "kind": "check"}', "not a baseline"),
        ('{"parity_baseline": 2, "known": []}', "newer parity"),
        ('{"parity_baseline": 1, "known": [{"name": "a"}]}', "Entry 1 .* lacks spec, status"),
        ("{\n<<<<<<< HEAD\n", "merge conflict"),
    ],
)
def test_a_damaged_file_is_refused_and_never_overwritten(path, text, message):
    path.write_text(text)
    with pytest.raises(UsageError, match=message):
        update(path, case("mismatch"))
    assert path.read_text() == text


def test_a_missing_file_is_not_taken_for_an_empty_one(path):
    with pytest.raises(UsageError, match="--update-baseline"):
        under(path, case())
