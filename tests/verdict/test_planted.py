"""Each kind of planted kernel is wrong as it says, on a real worker, and the check tells it for what it is."""

import numpy as np
import onnx
import pytest
from support import LEAKY, build, codes, leaky_case, normal, run_cli, statuses
from support.planted import Kernel

X = normal(8)
RIGHT = np.where(X < 0, X / 2, X)
INNER = "g (float[8] x) => (float[8] y) { a = Neg(x) [wrong] b = LeakyRelu<alpha=0.5>(a) y = Neg(b) }"


def named(result):
    return [(each.node, each.throws) for each in result.culprits]


@pytest.mark.parametrize("elements", [None, (0, 8), (2, 5)])
def test_a_factor_spoils_the_chosen_elements_on_webgpu_alone(checker, plant, elements):
    plant(Kernel(factor=1.5, elements=elements))
    result = checker.check(build(LEAKY), {"x": X}, targets=["native", "cpu"], keep_outputs=True)
    expected = RIGHT.copy()
    expected[slice(*elements or (None,))] *= 1.5
    np.testing.assert_array_equal(result.targets[0].tensors["y"], expected)
    assert (statuses(result), named(result)) == (["mismatch", "match"], [("wrong", False)])
    assert result.targets[0].placement.on_provider == 1


def test_a_kernel_that_throws_is_named_and_its_node_passes_on_the_cpu(checker, plant):
    plant(Kernel(throws=True))
    result = checker.check(build(INNER), {"x": X})
    assert (statuses(result), named(result)) == (["error"] * 2, [("wrong", True)] * 2)
    assert [target.way_out.cpu_nodes for target in result.targets] == [("wrong",)] * 2


def test_a_fault_that_goes_when_tensors_are_exposed_names_no_node(checker, plant):
    plant(Kernel(only_unexposed=True))
    result = checker.check(build(INNER), {"x": X}, targets="native")
    assert (result.verdict, named(result), "needs-context" in codes(result.targets[0])) == ("mismatch", [], True)


def test_a_fault_of_the_second_run_depends_on_order(checker, plant):
    plant(Kernel(only_second_run=True))
    result = checker.check(build(LEAKY), targets="native", runs=2)
    assert [case.verdict for case in result.cases] == ["match", "mismatch"]
    assert (named(result), "order-dependent" in codes(result.targets[0])) == ([], True)


def test_a_kernel_of_one_type_leaves_the_others_right(checker, plant):
    plant(Kernel(dtype="float16", on=("cpu",)))
    half = build(LEAKY.replace("float", "float16"))
    options = {"targets": "cpu", "replay": "never", "keep_outputs": True}
    wrong = checker.check(half, {"x": X.astype("f2")}, **options)
    np.testing.assert_array_equal(wrong.targets[0].tensors["y"], 2 * RIGHT.astype("f2"))
    np.testing.assert_array_equal(checker.check(build(LEAKY), {"x": X}, **options).targets[0].tensors["y"], RIGHT)


def test_a_model_with_external_weights_is_edited_too(checker, wrong_kernel, tmp_path):
    model = build(
        "g (float[1,64] x) => (float[1,64] y) { a = MatMul(x, w) [wrong] y = LeakyRelu(a) }", w=normal(64, 64)
    )
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    assert named(checker.check(tmp_path / "m.onnx", runs=1)) == [("wrong", False)] * 2


def test_a_command_that_the_test_starts_has_the_kernel(wrong_kernel, tmp_path):
    done = run_cli("check", leaky_case(tmp_path), "-t", "native")
    assert (done.returncode, "LeakyRelu 'wrong'" in done.stdout) == (1, True), done.stderr
