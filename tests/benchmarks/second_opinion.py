"""What the bare runtimes say of a model, or of one of its nodes alone. None of parity's judging or cutting is used."""

import json
import tempfile
from pathlib import Path

import bare
import onnx
import onnxruntime
from onnx import helper, numpy_helper

PLAIN_TARGETS = {"web": "webgpu", "web:jsep": "jsep", "native": "native"}
ROUNDING = 1e-5  # The relative L2 error that one float32 node may have.
NO_TIERING = "--flag=--js-flags=--wasm-tiering-budget=1000000000"  # Optimising the runtime costs more than these runs.


def on_cpu(model, feeds, names=None):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(names, feeds)


def save_case(folder, model, feeds, outputs=()):
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    for kind, arrays in (("input", [feeds[each.name] for each in model.graph.input]), ("output", outputs)):
        for number, array in enumerate(arrays):
            onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{number}.pb")


def alone(model, feeds, name):
    """A top-level node as a model, and what the CPU feeds it within the whole. Its constants stay constants."""
    node = next(each for each in model.graph.node if each.name == name)
    weights = [each for each in model.graph.initializer if each.name in node.input]
    constants = [each for each in model.graph.node if each.op_type == "Constant" and each.output[0] in node.input]
    given = {"", *(each.name for each in weights), *(each.output[0] for each in constants)}
    inputs = [each for each in dict.fromkeys(node.input) if each not in given]
    outputs = [each for each in node.output if each]
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    exposed.graph.ClearField("output")
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, inputs + outputs))
    values = dict(zip(inputs + outputs, on_cpu(exposed, feeds), strict=True))

    def typed(names):
        types = (helper.np_dtype_to_tensor_dtype(values[each].dtype) for each in names)
        return [helper.make_tensor_value_info(n, t, values[n].shape) for n, t in zip(names, types, strict=True)]

    graph = helper.make_graph([*constants, node], "alone", typed(inputs), typed(outputs), weights)
    part = helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import)
    return part, {each: values[each] for each in inputs}


def opinions(spec, cases, adapter="auto", profile=None):
    """plain.py's result for each of `cases`, a model and its inputs by name. Each gets a fresh page or process."""
    if not cases:
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        for number, (model, feeds) in enumerate(cases.values()):
            save_case(Path(scratch, str(number)), model, feeds, on_cpu(model, feeds))
        flags = ["--isolate", NO_TIERING]
        if profile:
            Path(scratch, "device.json").write_text(json.dumps(profile.for_page()))
            flags += ["--as", Path(scratch, "device.json")]
        bare.plain_seconds(PLAIN_TARGETS[spec], scratch, Path(scratch, "out.json"), *flags, adapter=adapter)
        said = json.loads(Path(scratch, "out.json").read_text())
    assert not any("no available backend" in each.get("note", "") for each in said.values()), said
    return {name: said[str(number)] for number, name in enumerate(cases)}


def fails(opinion):
    return opinion["status"] in ("wrong", "error")
