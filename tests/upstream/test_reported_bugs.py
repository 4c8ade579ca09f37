"""Bugs that were reported upstream, run through the pytest plugin. Each about.json says which build has its bug."""

import json

import onnx
import pytest
from support import CASES, JSEP_1_31, NATIVE_0_4, SEQUENCES, WEB_1_31

import parity
from parity.records.status import worst

CURRENT = (WEB_1_31, JSEP_1_31, NATIVE_0_4)
STATUSES = {"wrong": {"mismatch", "error"}, "throws": {"error"}, "right": {"match", "rounding"}}
ABOUT = {
    path.parent: json.loads(path.read_bytes())
    for each in (CASES, SEQUENCES)
    for path in sorted(each.glob("*/about.json"))
}
OLDER = sorted(
    (build, folder) for folder, about in ABOUT.items() for build in about["swiftshader"] if build not in CURRENT
)


@pytest.fixture(scope="module")
def parity_checker(checker):
    return checker


def result_of(parity_check, folder, **options):
    """The plugin must assert exactly when the result is not ok."""
    try:
        result = parity_check(folder, allow_fallback="all", **options)
    except parity.ParityAssertionError as failure:
        assert not failure.result.ok
        return failure.result
    assert result.ok
    return result


def needs_float16(folder):
    graph = onnx.shape_inference.infer_shapes(onnx.load(folder / "model.onnx")).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    return any(value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for value in values)


def allowed(folder, build, adapter, table):
    if needs_float16(folder) and adapter and "shader-f16" not in adapter.features:
        return {"untestable"}
    # SwiftShader's float16 entries tell only of its missing feature.
    on_gpu = adapter and (not adapter.software or needs_float16(folder))
    seen = (ABOUT[folder].get("h100", {}) if on_gpu else {}).get(build, ABOUT[folder][table][build])
    return STATUSES[seen.partition(",")[0]]


def assert_as_recorded(result, folder, builds, table="swiftshader"):
    for build in builds:
        runs = [target for case in result.cases for target in case.targets if target.spec == build]
        assert runs
        status = worst(run.status for run in runs)
        assert status in allowed(folder, build, runs[0].adapter, table), (build, runs[0].findings)


@pytest.mark.parametrize("folder", ABOUT, ids=lambda folder: folder.name)
def test_current_builds_come_out_as_recorded(parity_check, folder):
    assert_as_recorded(result_of(parity_check, folder, targets=list(CURRENT)), folder, CURRENT)


def test_a_captured_graph_that_repeats_its_first_output_is_caught(parity_check):
    folder = SEQUENCES / "capture_reshape_output"
    result = result_of(parity_check, folder, targets=list(CURRENT), ep_options={"enableGraphCapture": "1"})
    assert_as_recorded(result, folder, CURRENT, "swiftshader_with_graph_capture")


@pytest.mark.slow
@pytest.mark.parametrize(("parity_target", "folder"), OLDER, ids=lambda each: getattr(each, "name", each))
def test_older_builds_come_out_as_recorded(parity_check, parity_target, folder):
    result = result_of(parity_check, folder)
    if not result.targets[0].adapter.software or (needs_float16(folder) and result.verdict != "untestable"):
        assert result.verdict != "untestable"  # Nothing was recorded for older builds on such an adapter.
    else:
        assert_as_recorded(result, folder, [parity_target])
