"""Where `fix` puts a model and its weights. No other model may lose its own."""

import numpy as np
import onnx
import pytest
from support import build
from support.rewriting import on_cpu

import parity
from parity.graph import derive
from parity.graph.rewrites import saving
from parity.model.reading import read_model
from parity.workflows.faults.fix.destination import Destination, require_a_file_name


def scaling(path, factor, location=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    model = build("g (float[4] x) => (float[4] y) { y = Mul(x, w) }", w=np.full(4, factor, "f4"))
    onnx.save(model, path, save_as_external_data=True, location=location or f"{path.name}_data", size_threshold=0)
    return path


def factor_of(path):
    model = read_model(path)
    return on_cpu(derive.self_contained(model).proto, {"x": np.ones(4, "f4")})["y"][0]


def write(source, out):
    model = read_model(source)
    destination = Destination(out, model)
    with destination.staging() as folder:
        saving.save(model, folder / "model.onnx", destination.weight_names)
        names = destination.take(folder / "model.onnx")
    return names, destination.notes(names)


@pytest.fixture
def source(tmp_path):
    return scaling(tmp_path / "in" / "model.onnx", 2)


def test_the_weights_of_the_model_that_is_replaced_are_replaced_with_it(source, tmp_path):
    out = scaling(tmp_path / "fixed.onnx", 5)
    assert write(source, out) == (["fixed.onnx_data"], [])
    assert factor_of(out) == 2


@pytest.mark.parametrize("shared", [False, True], ids=["alone", "shared with the one that is replaced"])
def test_the_weights_of_another_model_are_kept(source, tmp_path, shared):
    other, out = scaling(tmp_path / "other.onnx", 5, "fixed.onnx_data"), tmp_path / "fixed.onnx"
    if shared:
        out.write_bytes(other.read_bytes())
    for _ in range(2):
        names, notes = write(source, out)
        assert (names, factor_of(out), factor_of(other)) == (["fixed.onnx_data_1"], 2, 5)
        assert "fixed.onnx_data" in notes[0]


def test_the_inputs_own_weights_are_never_shared(tmp_path):
    source = scaling(tmp_path / "model.onnx", 2, "fixed.onnx_data")
    assert write(source, tmp_path / "fixed.onnx")[0] == ["fixed.onnx_data_1"]


def test_weights_that_an_earlier_run_left_are_used_again(source, tmp_path):
    write(source, out := tmp_path / "fixed.onnx")
    out.unlink()
    assert write(source, out) == (["fixed.onnx_data"], [])


@pytest.mark.posix
@pytest.mark.parametrize("folder", ["app", "models"])
def test_behind_a_link_the_graph_and_the_weights_go_together(source, tmp_path, folder):
    real, link = scaling(tmp_path / "models" / "v1.onnx", 5), tmp_path / folder / "current.onnx"
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(real)
    for _ in range(2):
        assert write(source, link)[0] == ["v1.onnx_data"]
        assert (link.is_symlink(), factor_of(real), factor_of(link)) == (True, 2, 2)


@pytest.mark.parametrize("ending", ["/", "/."])
def test_the_name_of_a_folder_is_refused(tmp_path, ending):
    with pytest.raises(parity.UsageError, match="is a folder"):
        require_a_file_name(f"{tmp_path}/new{ending}")
    assert not list(tmp_path.iterdir())
