import json
from dataclasses import replace

import pytest
from support.made_results import case, on_targets, result

from parity import Finding, UsageError
from parity.records.results import CpuNode, Culprit, Placement, TensorInfo
from parity.workflows.suites.baseline import Baseline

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
        (case("error", cause="unknown"), case("error", cause="kernel-error"), 0, False),
        (case("error", cause="unknown"), case("error", cause="crash"), 1, False),
        (case("error", cause="unknown"), case("error", cause="timeout"), 1, False),
        (case("error", cause="unknown"), case("error", cause="unreadable-case"), 1, False),
        (case("mismatch", culprits=["a"]), case("mismatch"), 0, False),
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


def blaming(status, *nodes):
    """`if/dq` is dq within if, and `conv!` throws."""
    made = case(status, culprits=nodes, cause="kernel-error" if status == "error" else None)
    paths = ((each, *each.node.rstrip("!").split("/")) for each in made.culprits)
    culprits = (replace(c, node=node, within=tuple(up), throws=c.node.endswith("!")) for c, *up, node in paths)
    return replace(made, culprits=tuple(culprits))


@pytest.mark.parametrize(
    ("status", "recorded", "found", "known"),
    [
        ("mismatch", "if", "if/dq", True),
        ("mismatch", "loop", "loop/if/a loop/b", True),
        ("mismatch", "if", "if/dq other", False),
        ("mismatch", "if", "other_if/dq", False),
        ("mismatch", "if/dq", "if/dq if/other", False),
        ("mismatch", "innocent", "", True),
        ("mismatch", "innocent", "other", False),
        ("mismatch", "", "other", False),
        ("error", "", "embed!", True),
        ("error", "dq", "dq conv!", True),
        ("error", "dq", "dq conv! later", True),
        ("error", "conv", "conv! later!", True),
        ("error", "if", "if/dq if/conv!", True),
        ("error", "dq", "dq other conv!", False),
        ("error", "conv", "earlier! conv!", False),
        ("error", "dq", "other conv!", False),
        ("error", "conv!", "conv! later!", False),
    ],
)
def test_a_record_covers_its_fault_however_it_was_named_and_no_other(path, status, recorded, found, known):
    update(path, blaming(status, *recorded.split()))
    judged = under(path, blaming(status, *found.split()))
    assert judged.ok == known
    assert not (known and judged.notes)
    update(path, blaming(status, *found.split()))
    assert not under(path, blaming(status, *found.split(), "new!")).ok


def cut_short(made):
    target = made.targets[0]
    findings = (*target.findings, Finding("incomplete", "warning", "Replay hung."))
    return replace(made, targets=(replace(target, findings=findings),))


@pytest.mark.parametrize(
    "run",
    [
        result(case("untestable", cause="shader-f16")),
        result(case("untestable", cause="no-reference")),
        result(cut_short(case("untestable", "other", cause="no-reference"))),
        result(cut_short(case("mismatch", culprits=["a"]))),
        result(cut_short(case("mismatch", "other"))),
        result(case("match"), cut_short(case("mismatch"))),
        replace(result(case("match"), case("mismatch", "other")), missing=("Shard 2/2 is missing.",)),
    ],
)
def test_an_update_takes_nothing_from_what_was_not_checked_in_full(path, run):
    update(path, case("mismatch", culprits=["a", "b"]))
    recorded = path.read_text()
    Baseline.open(path, update=True).settle(run)
    assert path.read_text() == recorded


def test_an_update_is_refused_before_the_work_where_it_could_not_be_locked(path, monkeypatch):
    (path.parent / "cache").write_text("")
    monkeypatch.setenv("PARITY_CACHE", str(path.parent / "cache"))
    with pytest.raises(UsageError, match="cache is not a folder"):
        Baseline.open(path, update=True)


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


def test_an_update_keeps_what_a_run_could_not_see_and_keys_that_people_added(path):
    text = FORMAT_1.replace('  "known"', '  "about": {"équipe": ["vision"]},\n  "known"')
    path.write_text(text, "utf-8")
    assert update(path, case("mismatch")).ok
    assert not update(path, case("error", cause="unreadable-case")).ok
    assert path.read_text("utf-8") == text


def test_a_case_keeps_its_own_records_whichever_folder_is_typed(path, tmp_path, monkeypatch):
    for folder in ("cases/enc", "cases/v2/enc", "cases/v2/dec", "copy/enc"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    update(path, case("mismatch", "enc", path="cases/enc"), case("mismatch", "v2/dec", path="cases/v2/dec"))
    recorded = path.read_text()
    assert under(path, case("mismatch", "dec", path="cases/v2/dec")).ok
    assert under(path, case("mismatch", "enc", path="copy/enc")).ok
    assert not under(path, case("mismatch", "enc", path="cases/v2/enc")).ok
    update(path, case("match", "enc", path="cases/v2/enc"))
    assert path.read_text() == recorded

    monkeypatch.chdir(tmp_path / "cases/v2")
    assert under(path, case("mismatch", "dec", path="dec")).ok
    update(path, case("error", "enc", cause="crash", path="enc"))
    whole = (case("mismatch", "enc", path="../enc"), case("error", "v2/enc", cause="crash", path="enc"))
    assert under(path, *whole).ok


def test_a_namesake_beside_the_baseline_is_another_case(path, monkeypatch):
    for folder in ("enc", "sub/enc"):
        (path.parent / folder).mkdir(parents=True)
    monkeypatch.chdir(path.parent)
    update(path, case("mismatch", "enc", path="sub/enc"))
    assert not under(path, case("mismatch", "enc", path="enc")).ok


def test_records_that_go_by_name_alone_to_another_folder_are_pointed_out(path, monkeypatch):
    for folder in ("a/enc", "b/enc"):
        (path.parent / folder).mkdir(parents=True)
    monkeypatch.chdir(path.parent)
    update(path, case("mismatch", "enc", path="a/enc"))
    assert under(path, case("mismatch", "enc", path="a/enc")).notes == ()
    assert "b/enc is taken for a copy of a/enc" in under(path, case("mismatch", "enc", path="b/enc")).notes[0]


def test_a_result_from_another_directory_leaves_the_recorded_path(path, monkeypatch):
    (path.parent / "cases/enc").mkdir(parents=True)
    (path.parent / "results").mkdir()
    monkeypatch.chdir(path.parent)
    update(path, case("mismatch", "enc", path="cases/enc"))
    recorded = path.read_text()
    monkeypatch.chdir("results")
    assert update(path, case("mismatch", "enc", path="cases/enc")).ok
    assert path.read_text() == recorded


def on_cpu(text):
    """Nodes as NAME:OP or NAME:OP:TYPE."""
    parts = [each.split(":") for each in text.split()]
    nodes = tuple(CpuNode(name, op, "no kernel", tuple(types)) for name, op, *types in parts)
    made = case(on_cpu=["any"])
    return replace(made, targets=(replace(made.targets[0], placement=Placement(1, len(nodes), nodes)),))


@pytest.mark.parametrize(
    ("before", "after", "known"),
    [
        ("node_IsNaN_12:IsNaN node_GatherND_7:GatherND", "node_IsNaN_15:IsNaN node_GatherND_9:GatherND", True),
        ("node_isnan:IsNaN", "node_isnan_1:IsNaN", True),
        ("/layers.0/attn/IsNaN:IsNaN", "/layers.1/attn/IsNaN_2:IsNaN", True),
        ("/attn/GatherND:GatherND", "node_index:GatherND", True),
        ("Hardmax#3:Hardmax", "Hardmax#4:Hardmax", True),
        ("n1:Det n2:IsNaN", "n2:Det n3:IsNaN", True),
        ("node_Sub_1:Sub:int64 node_Sub_2:Sub:uint8", "node_Sub_2:Sub:int64 node_Sub_3:Sub:uint8", True),
        ("node_IsNaN_1:IsNaN:float32", "node_IsNaN_1:IsNaN:float16", True),
        ("node_IsNaN_1:IsNaN", "node_IsNaN_2:IsNaN node_IsNaN_3:IsNaN", False),
        ("node_IsNaN_1:IsNaN", "node_IsNaN_1:IsNaN node_IsNaN_0:IsNaN", False),
        ("node_IsNaN_1:IsNaN", "node_Det_1:Det", False),
        ("n1:IsNaN", "n1:Det", False),
        ("node_Sub_1:Sub:int64", "node_Sub_2:Sub:uint8", False),
        ("/encoder/IsNaN:IsNaN", "/decoder/IsNaN:IsNaN", False),
    ],
)
def test_cpu_nodes_are_known_by_more_than_their_names(path, before, after, known):
    update(path, on_cpu(before))
    judged = under(path, on_cpu(after))
    assert judged.ok == known
    assert not (known and judged.notes)
    update(path, on_cpu(after))
    assert under(path, on_cpu(after)).ok


@pytest.mark.parametrize(
    ("recorded", "after", "known"),
    [
        ("node_IsNaN_1 node_IsNaN_4", "node_IsNaN_4:IsNaN node_IsNaN_7:IsNaN", True),
        ("node_IsNaN_1", "node_IsNaN_4:IsNaN node_IsNaN_7:IsNaN", False),
        ("node_IsNaN_1", "node_Det_4:Det", False),
        ("node_1", "node_2:Det", False),
    ],
)
def test_a_record_of_names_alone_matches_them_less_their_numbers(path, recorded, after, known):
    entry = {"name": "model", "data_set": 0, "spec": "web", "status": "match", "cpu_nodes": recorded.split()}
    path.write_text(json.dumps({"parity_baseline": 1, "known": [entry]}))
    assert under(path, on_cpu(after)).ok == known


def test_a_renumbered_culprit_is_known_only_with_the_same_attributes_and_inputs(path):
    def blaming(name, group=1, shape=(1, 4)):
        inputs = (TensorInfo(f"input of {name}", "float32", shape),)
        return replace(case("mismatch"), culprits=(Culprit("web@1", name, "Conv", "", {"group": group}, inputs),))

    update(path, blaming("node_Conv_3"))
    update(path, case("mismatch"))  # A run without replay takes nothing from the record.
    assert under(path, blaming("node_Conv_5")).ok
    assert not under(path, blaming("node_Conv_5", group=2)).ok
    assert not under(path, blaming("node_Conv_5", shape=(1, 8))).ok


def both_builds(webgpu, jsep):
    def row(spec, status):
        made = case(status, spec=spec)
        return replace(made, targets=(replace(made.targets[0], findings=(Finding("project-build", "info", ""),)),))

    return on_targets(row("web:webgpu", webgpu), row("web:jsep", jsep))


@pytest.mark.parametrize(
    ("webgpu", "jsep", "ok", "fixed"),
    [
        ("mismatch", "mismatch", True, False),
        ("mismatch", "match", True, False),
        ("match", "match", True, True),
        ("mismatch", "error", False, False),
    ],
)
def test_a_record_of_web_holds_for_each_build_that_it_now_stands_for(path, webgpu, jsep, ok, fixed):
    update(path, case("mismatch"))
    judged = under(path, both_builds(webgpu, jsep))
    assert (judged.ok, any(note.startswith("Fixed") for note in judged.notes)) == (ok, fixed)


def test_an_update_splits_a_record_of_web_and_a_named_variant_leaves_it_alone(path):
    update(path, case("mismatch"))
    path.write_text(path.read_text().replace('"link": ""', '"link": "https://example.com/1"'))
    assert not under(path, case("mismatch", spec="web:jsep")).ok
    assert update(path, both_builds("mismatch", "match")).ok
    (entry,) = json.loads(path.read_text())["known"]
    assert (entry["spec"], entry["link"]) == ("web:webgpu", "https://example.com/1")
