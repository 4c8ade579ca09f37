"""Where there is no reference, targets vouch for each other, and none for itself."""

import numpy as np
import pytest
from support import build, save, statuses

from parity.model.cases import write_data_set

# The CPU refuses the index, and a shader cannot.
NO_REFERENCE = build("g (float[3] x, int32[1] i) => (float[1] y) { y = Gather(x, i) }")
INPUTS = {"x": np.ones(3, "f4"), "i": np.array([7], "i4")}


@pytest.mark.parametrize("other_name", ["native:webgpu", "Native@pypi"])
def test_two_names_for_one_target_are_one_witness(checker, other_name):
    result = checker.check(NO_REFERENCE, INPUTS, targets=["native", other_name])
    assert (statuses(result), result.exit_code) == (["untestable", "untestable"], 3)


def test_another_runtime_is_a_second_witness(checker):
    assert checker.check(NO_REFERENCE, INPUTS, targets=["native", "native:webgpu", "web"]).ok


def test_a_capture_of_nothing_but_nan_vouches_for_nothing(checker, tmp_path):
    save(tmp_path / "model.onnx", "g (float[2] x) => (float[2] y) { y = Sqrt(x) }")
    write_data_set(tmp_path, 0, input={"x": np.float32([-1, -1])}, observed={"y": np.float32([np.nan, np.nan])})
    write_data_set(tmp_path, 1, input={"x": np.float32([-1, 4])}, observed={"y": np.float32([np.nan, 2])})
    assert [case.verdict for case in checker.check(tmp_path, targets="cpu").cases] == ["untestable", "match"]
