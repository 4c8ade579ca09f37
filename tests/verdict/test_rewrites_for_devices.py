"""What `fix --as` does to weights that lie in files: pieces, and the float32 model."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support import build, normal

from parity.graph.rewrites import RULES, Draft, saving
from parity.graph.rewrites.widening import in_float32
from parity.model.reading import read_model

TIED = """g (int64[n] ids) => (float[n,2100] y) {
    [embed] x = Gather(table, ids)
    [turn] turned = Transpose(table)
    [head] y = MatMul(x, turned) }"""
BRANCHING = """g (float16[n,256] x, bool which) => (float16[n,2100] y) {
    half = Constant<value = float16[1] {14336}>()
    shape = Shape(x)
    ones = ConstantOfShape<value = float16[1] {15360}>(shape)
    wide = Cast<to=1>(x)
    narrow = Cast<to=10>(wide)
    picked = If(which) <
        then_branch = yes () => (float16[n,256] a) { a = Mul(narrow, half) },
        else_branch = no () => (float16[n,256] b) { b = Add(narrow, ones) }>
    y = MatMul(picked, w) }"""


def saved(proto, folder, external):
    path = folder / "model.onnx"
    onnx.save(proto, path, save_as_external_data=external, location="model.onnx_data")
    return path


def run(path, feeds):
    return ort.InferenceSession(path).run(None, feeds)[0]


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@pytest.mark.parametrize("external", [False, True])
def test_a_tied_table_is_cut_once_and_the_model_grows_by_nodes_alone(tmp_path, monkeypatch, external):
    monkeypatch.setattr("parity.graph.rewrites.pieces.PIECE_BYTES", 2**18)
    old = saved(build(TIED, table=normal(2100, 256)), tmp_path, external)
    old_bytes = bytes_in(tmp_path)
    draft = Draft(read_model(old), lambda constant: None)
    assert draft.apply(RULES["table-in-pieces"], "embed")
    assert draft.apply(RULES["matrix-in-pieces"], "head")
    change = draft.finished()
    new = tmp_path / "new" / "model.onnx"
    new.parent.mkdir()
    saving.save(change.model, new, {})

    growth = bytes_in(new.parent) - old_bytes
    assert 0 < growth < 30_000
    assert sum(each.added_bytes for each in change.rewrites) == pytest.approx(growth, rel=0.5)
    assert max(np.prod(each.dims) * 4 for each in change.model.proto.graph.initializer) <= 2**18
    feeds = {"ids": np.int64([0, 239, 240, 2099, -1, -2100])}
    np.testing.assert_allclose(run(new, feeds), run(old, feeds), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("external", [False, True])
def test_the_float32_model_has_no_float16_left_and_computes_the_same(tmp_path, external):
    w = normal(256, 2100).astype(np.float16)
    old = saved(build(BRANCHING, w=w), tmp_path, external)
    new = tmp_path / "new" / "model.onnx"
    new.parent.mkdir()
    saving.save(in_float32(read_model(old), tmp_path / "scratch"), new, {})

    onnx.checker.check_model(new, full_check=True)
    assert "float16" not in onnx.printer.to_text(onnx.shape_inference.infer_shapes(onnx.load(new)).graph)
    assert len(list(new.parent.iterdir())) == 1 + external
    x = normal(3, 256)
    for which, picked in ((True, x / 2), (False, x + 1)):
        np.testing.assert_allclose(run(new, {"x": x, "which": np.array(which)}), picked @ w, rtol=1e-4, atol=1e-4)
