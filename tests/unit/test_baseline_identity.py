"""A record finds its nodes in a new export, and its builds where `web` has become several."""

import json
from dataclasses import replace

import pytest
from support.made_results import case, on_targets, result

from parity.records.results import CpuNode, Culprit, Finding, Placement, TensorInfo
from parity.workflows.suites.baseline import Baseline


@pytest.fixture
def path(tmp_path):
    return tmp_path / "baseline.json"


def update(path, *cases):
    return Baseline.open(path, update=True).settle(result(*cases))


def under(path, *cases):
    return Baseline.open(path, update=False).settle(result(*cases))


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
