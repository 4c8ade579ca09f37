"""The small language models of tests/llm, and changed copies of them."""

import json
import shutil

import onnx
from onnx import numpy_helper

from support import TESTS

# They have random weights. tests/benchmarks/build_language_models.py builds them.
LLM = TESTS / "llm"
FAMILIES = ("llama", "qwen3", "granite", "lfm2", "lfm2_moe")


def copied(family, folder):
    shutil.copytree(LLM / family, folder)
    return folder


def with_config(folder, **changes):
    """Sets entries of the config's section `model`. A double underscore goes one level down."""
    path = folder / "genai_config.json"
    config = json.loads(path.read_text())
    for key, value in changes.items():
        *outer, name = key.split("__")
        section = config["model"]
        for each in outer:
            section = section[each]
        section[name] = value
    path.write_text(json.dumps(config))
    return folder


def with_graph(folder, edit):
    proto = onnx.load(folder / "model.onnx", load_external_data=False)
    edit(proto.graph)
    onnx.save(proto, folder / "model.onnx")
    return folder


def with_window(folder, size):
    def edit(graph):
        for attribute in (each for node in graph.node for each in node.attribute):
            if attribute.name == "local_window_size":
                attribute.i = size

    return with_graph(folder, edit)


def with_other_names(folder):
    """No input or output keeps the name that transformers gives it."""

    def renamed(name):
        name = {"input_ids": "words", "attention_mask": "seen", "logits": "scores"}.get(name, name)
        return name.replace("past_key_values.", "old/").replace("present.", "new/")

    def edit(graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = renamed(value.name)
        for node in graph.node:
            node.input[:] = map(renamed, list(node.input))
            node.output[:] = map(renamed, list(node.output))

    inputs = {"input_ids": "words", "attention_mask": "seen"}
    outputs = {"logits": "scores"}
    for kind in ("key", "value"):
        inputs[f"past_{kind}_names"] = f"old/%d.{kind}"
        outputs[f"present_{kind}_names"] = f"new/%d.{kind}"
    return with_config(with_graph(folder, edit), decoder__inputs=inputs, decoder__outputs=outputs)


def with_scales_changed(folder, factor):
    """An export that is further from its original the further the factor is from 1."""
    proto = onnx.load(folder / "model.onnx")
    for tensor in proto.graph.initializer:
        if "down_proj" in tensor.name and tensor.name.endswith("scales"):
            scales = numpy_helper.to_array(tensor)
            tensor.CopyFrom(numpy_helper.from_array(scales * scales.dtype.type(factor), tensor.name))
    (folder / "model.onnx.data").unlink()
    onnx.save(proto, folder / "model.onnx")
    return folder
