"""Case folders as people leave them."""

import os

import numpy as np
import onnx
import pytest
from support import RELU, build, normal, save

from parity import UsageError
from parity.model.cases import left_out, write_data_set

X, IDS = normal(2, 4), np.array([[5, 2**40]])


@pytest.fixture
def failing_case(tmp_path):
    """It passes on made-up inputs, or without its stored output."""
    write_data_set(save(tmp_path / "case/model.onnx", RELU).parent, 0, input={"x": X}, output={"y": X + 9})
    return tmp_path / "case"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("test_data_set_0", new) for new in ("test_data_set_0 copy", "Copy of test_data_set_0", "test_data_set0")),
        *(
            ("test_data_set_0/output_0.pb", f"test_data_set_0/{new}")
            for new in ("output_0 (1).pb", "output_0 - Kopie.pb", "output_0.pb.txt", "output_0", "expected.pb")
        ),
        ("test_data_set_0/input_0.pb", "test_data_set_0/input_0(2).pb"),
    ],
)
def test_a_renamed_file_of_a_case_is_named_and_never_passed_over(checker, failing_case, old, new):
    (failing_case / old).rename(failing_case / new)
    with pytest.raises(UsageError, match="would not be read") as refusal:
        checker.check(failing_case, targets="cpu")
    assert str(failing_case / new) in str(refusal.value)
    assert checker.check(failing_case.parent, targets="cpu").verdict == "error"


def test_what_archives_and_people_leave_beside_a_case_does_no_harm(checker, failing_case):
    for name in ("input_0.npy", "output_0.pb.bak", "._output_0.pb", "notes.txt", "input_0_preview.png"):
        (failing_case / "test_data_set_0" / name).touch()
    (failing_case.parent / "__MACOSX/case/test_data_set_0").mkdir(parents=True)
    found = checker.check(failing_case.parent, targets="cpu")
    assert ([(each.name, each.verdict) for each in found.cases], found.notes) == ([("case", "mismatch")], ())


def test_a_model_beside_that_of_a_case_gets_a_word(failing_case):
    save(failing_case / "model_q4.onnx", RELU)
    assert all("model_q4.onnx" in left_out(folder)[0] for folder in (failing_case, failing_case.parent))


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.linux
def test_a_folder_whose_name_is_not_utf8_is_checked(checker, tmp_path, external):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    (tmp_path / "plain").mkdir()
    model = build("g (float[1,64] x) => (float[1,64] y) { [mm] y = MatMul(x, w) }", w=normal(64, 64))
    onnx.save(model, tmp_path / "plain/model.onnx", save_as_external_data=external, location="weights.bin")
    (tmp_path / "plain").rename(folder)
    assert checker.check(folder, targets="native", runs=1).verdict == "match"
