"""`check --expected` and `--save`: holding a model to PyTorch's outputs, or to last week's."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from safetensors.numpy import save_file
from support import build, codes, normal, printed_command, save
from support.planted import Kernel

import parity

W, X = normal(64, 64), normal(2, 64, seed=1)
LINEAR = "g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }"
TWO = "g (float[n,64] x) => (float[n,64] y, int64[n] top) { y = MatMul(x, w) top = ArgMax<axis=1, keepdims=0>(y) }"
WRITERS = {
    "y.npy": np.save,
    "y.npz": lambda path, y: np.savez(path, y=np.asfortranarray(y.astype("f8"))),
    "y.pb": lambda path, y: path.write_bytes(numpy_helper.from_array(y).SerializeToString()),
    "y.safetensors": lambda path, y: save_file({"y": y}, path),
    "y.json": lambda path, y: path.write_text(json.dumps({"y": y.tolist()})),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "model.onnx", LINEAR, w=W)
    np.save("x.npy", X)
    return tmp_path


@pytest.mark.parametrize("file", WRITERS)
def test_expected_outputs_come_in_every_format_of_inputs(cli, folder, file):
    for factor, exit_code in ((1, 0), (1.1, 1)):
        WRITERS[file](folder / file, X @ W * np.float32(factor))
        done = cli("check", "model.onnx", "-i", "x.npy", "--expected", file, "-t", "cpu")
        assert (done.returncode, "stored outputs" in done.stdout) == (exit_code, True), done.stderr


def test_files_are_named_and_make_sets_as_inputs_do(checker, folder):
    np.save("y.npy", X @ W)
    np.save("top.npy", (X @ W).argmax(1).astype("f4"))
    np.save("other.npy", (X @ W).argmin(1))
    expected = ["y=y.npy", "top=top.npy", "top=other.npy"]
    result = checker.check(build(TWO, w=W), ["x.npy", "x.npy"], expected=expected, targets="cpu")
    assert [case.verdict for case in result.cases] == ["match", "mismatch"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"expected": "x.npy"}, "does not say which output it is"),
        ({"expected": "z=x.npy"}, "output 'z'"),
        ({"expected": "absent.npz"}, "Cannot read absent.npz"),
        ({"expected": ["y=x.npy", "y=x.npy"]}, "1 sets of inputs, and 2"),
        ({"expected": "y=x.npy", "inputs": None}, "'x' is missing"),
        ({"expected": "y=x.npy", "reference": "native"}, "contradicts --reference"),
        ({"expected": {"y": "text"}}, "no array of numbers"),
        ({"expected": X}, "dict of arrays"),
    ],
)
def test_outputs_that_cannot_be_meant_are_refused(checker, folder, call, message):
    with pytest.raises(parity.UsageError, match=message):
        checker.check(build(TWO, w=W), targets="cpu", **{"inputs": "x.npy", **call})


def test_a_saved_case_stands_alone_and_a_later_export_must_meet_it(cli, folder):
    onnx.save(build(LINEAR, w=W), "big.onnx", save_as_external_data=True, location="big.bin")
    saved = cli("check", "big.onnx", "-t", "cpu", "--save", "last week")
    (folder / "big.bin").unlink()
    assert (saved.returncode, len(list(folder.glob("last week/test_data_set_*/*.pb")))) == (0, 6)
    assert cli("check", "last week", "-t", "cpu").returncode == 0
    again = printed_command(saved.stdout, "check NEW", NEW="model.onnx")
    assert cli(*again, "-t", "cpu").returncode == 0
    save(folder / "model.onnx", LINEAR, w=W * 1.02)
    assert cli(*again, "-t", "cpu").returncode == 1


def test_what_is_saved_is_the_references_whatever_the_target_gave(checker, wrong_kernel, folder):
    model = build("g (float[n,64] x) => (float[n,64] y) { y = LeakyRelu<alpha=0.5>(x) }")
    assert not checker.check(model, {"x": X}, targets="native", replay="never", save="case").ok
    stored = numpy_helper.to_array(onnx.load_tensor("case/test_data_set_0/output_0.pb"))
    np.testing.assert_array_equal(stored, np.where(X < 0, X / 2, X))


def test_saving_never_overwrites_a_case(checker, folder):
    checker.check("model.onnx", "x.npy", targets="cpu", save="case")
    before = (folder / "case/test_data_set_0/output_0.pb").read_bytes()
    for place in ("case", "."):
        with pytest.raises(parity.UsageError, match="would overwrite"):
            checker.check(build(LINEAR, w=-W), "x.npy", targets="cpu", save=place)
    assert (folder / "case/test_data_set_0/output_0.pb").read_bytes() == before


def test_with_no_reference_nothing_is_saved_and_it_is_no_pass(checker, folder):
    model = build("g (float[3] x, int32[1] i) => (float[1] y) { y = Gather(x, i) }")
    result = checker.check(model, {"x": np.ones(3, "f4"), "i": np.int32([7])}, targets="native", save="case")
    assert (result.ok, "no-reference" in codes(result.targets[0])) == (False, True)
    assert "nothing was saved" in result.missing[0] and not (folder / "case").exists()


def test_outputs_that_the_cpu_computes_wrongly_are_not_saved(checker, plant, folder):
    plant(Kernel(only_unexposed=True, on=("cpu",)))
    model = build("g (float[n,64] x) => (float[n,64] y) { a = LeakyRelu<alpha=0.5>(x) y = Neg(a) }")
    assert "reference-unstable" in codes(checker.check(model, {"x": X}, targets="native", save="case").targets[0])
    stored = numpy_helper.to_array(onnx.load_tensor("case/test_data_set_0/output_0.pb"))
    np.testing.assert_array_equal(stored, -np.where(X < 0, X / 2, X))
