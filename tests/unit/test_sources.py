"""The line of PyTorch code that a node came from."""

import pytest
from onnx import helper
from support.torch_nodes import CODE, TORCH, as_dynamo, as_torchscript

from parity import Source
from parity.model.sources import source_of


def node(name="n", **fields):
    return helper.make_node("LeakyRelu", ["x"], ["y"], name, **fields)


@pytest.mark.parametrize(
    ("file", "torch"),
    [
        ("net/detector.py", TORCH),
        ("/home/ada/torch/net/detector.py", "/opt/target/torch"),
        (r"C:\Users\Ada B\net (new)\detector.py", r"C:\env\Lib\site-packages\torch"),
        ("/env/site-packages/torchvision/models/resnet.py", TORCH),
        ("<ipython-input-3-ab12>", TORCH),
    ],
)
def test_the_dynamo_exporter_gives_the_innermost_line_outside_pytorch(file, torch):
    assert source_of(as_dynamo(node(), file, torch=torch)) == Source(file, 46, CODE, "stages.0")


def test_a_frame_without_code_and_the_carets_of_a_newer_python_are_no_code():
    bare = node(doc_string='File "a.py", line 3, in forward\n  File "b.py", line 4, in forward')
    marked = node(doc_string='File "a.py", line 3, in forward\n    y = f(x)\n        ^^^^')
    assert (source_of(bare), source_of(marked)) == (Source("b.py", 4), Source("a.py", 3, "y = f(x)"))


def test_the_torchscript_exporter_gives_the_line_and_the_module_but_no_code():
    frames = [(f"{TORCH}/nn/functional.py", 1969), ("net/detector.py", 6), ("net/detector.py", 13)]
    found = source_of(as_torchscript(node(), "/stages/stages.0/act/LeakyRelu", *frames))
    assert found == Source("net/detector.py", 6, None, "stages.0.act")


def test_the_line_that_called_the_exporter_is_no_source():
    only_torch = as_torchscript(node(), "/0/LeakyRelu", (f"{TORCH}/nn/modules/container.py", 253))
    assert source_of(only_torch) == Source(module="0")


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("/encoder/layer.0/attention/self/query/MatMul", "encoder.layer.0.attention.self.query"),
        ("/layer1/layer1.0/downsample/downsample.0/Conv", "layer1.0.downsample.0"),
    ],
)
def test_a_name_alone_gives_the_module(name, module):
    assert source_of(node(name)) == Source(module=module)


@pytest.mark.parametrize(
    "plain", [node(), node("/Relu"), node("model/dense/MatMul"), node(doc_string="Scales (2): x y")]
)
def test_other_nodes_have_no_source(plain):
    assert source_of(plain) is None
