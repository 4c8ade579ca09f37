"""The nodes that turn a sound kernel's result into a wrong one."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

PREFIX = "planted/"
# An input with a default. The runtime cannot fold it, so it finds a shape error only when the model runs.
_OPEN_SHAPE = f"{PREFIX}open_shape"
_END = 2**31 - 1
_numbers = itertools.count()


class _Nodes:
    def __init__(self):
        self.made = []

    def add(self, op, *inputs, **attributes):
        name = f"{PREFIX}{next(_numbers)}"
        self.made.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, value, dtype=np.int64):
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))


def _scaled(nodes, value, kernel):
    factor = nodes.constant(kernel.factor, kernel.dtype)
    if kernel.elements is None:
        return nodes.add("Mul", value, factor)
    flat = nodes.add("Reshape", value, nodes.constant([-1]))
    edges = itertools.pairwise((0, *kernel.elements, _END))
    before, wrong, after = (
        nodes.add("Slice", flat, nodes.constant([start]), nodes.constant([stop])) for start, stop in edges
    )
    joined = nodes.add("Concat", before, nodes.add("Mul", wrong, factor), after, axis=0)
    return nodes.add("Reshape", joined, nodes.add("Shape", value))


def _thrown(nodes, value, kernel, node):
    """An even count of elements is added to three. That Add takes the node's name, for the runtime's message."""
    flat = nodes.add("Reshape", value, _OPEN_SHAPE)
    unfit = nodes.add("Add", nodes.add("Concat", flat, flat, axis=0), nodes.constant([1, 2, 3], kernel.dtype))
    nodes.made[-1].name, node.name = node.name, nodes.made[-1].name
    return nodes.add("Reshape", unfit, nodes.add("Shape", value))


def _spoilers(node, kernel):
    """Takes over the node's first output."""
    nodes, result = _Nodes(), node.output[0]
    node.output[0] = sound = f"{PREFIX}{next(_numbers)}"
    if kernel.throws:
        _thrown(nodes, sound, kernel, node)
    else:
        _scaled(nodes, sound, kernel)
    nodes.made[-1].output[0] = result
    return nodes.made


def _graphs_in(body):
    yield body
    for node in body.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs_in(attribute.g)


def _tensors_of_other_types(proto, dtype):
    """A tensor whose type cannot be inferred is taken to have the kernel's."""
    fitting = (onnx.TensorProto.UNDEFINED, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    graphs = _graphs_in(onnx.shape_inference.infer_shapes(proto).graph)
    values = [value for graph in graphs for value in (*graph.value_info, *graph.output)]
    return {value.name for value in values if value.type.tensor_type.elem_type not in fitting}


def with_wrong_kernel(proto, kernel, forced_to_cpu):
    """Edits the model in place, in its subgraphs and functions too."""
    spared = _tensors_of_other_types(proto, kernel.dtype)
    if kernel.only_unexposed:
        spared |= {value.name for value in proto.graph.output}
    # The runtime inlines a function, and knows its nodes by longer names.
    bodies = [(proto.graph, ""), *((function, f"_inlfunc_{function.name}_") for function in proto.functions)]
    for body, name_prefix in bodies:
        for graph in reversed(list(_graphs_in(body))):  # Inner ones first, as an outer edit copies them.
            nodes = []
            for node in graph.node:
                nodes.append(node)
                own = node.op_type == kernel.op and not node.name.startswith(PREFIX)
                if own and name_prefix + node.name not in forced_to_cpu and node.output[0] not in spared:
                    nodes += _spoilers(node, kernel)
            del graph.node[:]
            graph.node.extend(nodes)
    if kernel.throws and all(value.name != _OPEN_SHAPE for value in proto.graph.input):
        proto.graph.input.append(helper.make_tensor_value_info(_OPEN_SHAPE, onnx.TensorProto.INT64, [1]))
        proto.graph.initializer.append(numpy_helper.from_array(np.array([-1]), _OPEN_SHAPE))
    return proto
