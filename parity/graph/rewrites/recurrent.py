"""LSTM and GRU, whose kernels bind more buffers in one shader than WebGPU guarantees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from parity.graph.rewrites.builder import ExpressionBuilder, NotApplicable, Tensor, require
from parity.graph.rewrites.fused import parts, plus
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import NodeSite

_SATURATING = 20  # In float32, the sigmoid and the tanh of this are 1.
_MOST_STEPS = 128
_SCAN_WITHOUT_BATCHES = 9  # The opset.
_USUAL_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"]}
_OF_A_STEP = (2, 3, 7)  # The inputs that every step reads: R, the bias and the peepholes.
_States = list[Tensor]  # The hidden state, and in an LSTM then the cell's.


@rewrite("bias-in-weights", Cost.SPELL_OUT, "GRU LSTM")
def bias_in_weights(site: NodeSite) -> list[Tensor]:
    """Moves the bias into the weights, so that a step binds one buffer less at any length of sequence.

    The input gains columns of ones, which the bias is the weights of.
    """
    x, weights, recurrence = site.operands[:3]
    bias = site.input(3)
    require(bias is not None and not site.setting("layout"))
    assert bias is not None
    rows = weights.size(1)
    input_bias, state_bias = (each.unsqueeze([2]) for each in parts(bias, [rows, rows]))
    if site.setting("linear_before_reset"):
        return _with_constant_unit(site, _joined(weights, input_bias), _joined(recurrence, state_bias))
    return site.again(x.pad([0], [2], 1), _joined(weights, input_bias, state_bias), recurrence, None)


def _with_constant_unit(site: NodeSite, weights: Tensor, recurrence: Tensor) -> list[Tensor]:
    """This GRU scales the state's bias by its reset gate, so that bias is the weights of a unit that stays at 1."""
    require(_has_usual_activations(site) and site.setting("clip") is None)
    x = site.x
    hidden = site.setting("hidden_size")
    directions = weights.size(0).known()

    def with_unit(matrix: Tensor, last_weight: int) -> Tensor:
        """Each gate gains a row, which reads only the last column."""
        columns = matrix.size(2).known()
        row = np.zeros((directions, 3, 1, columns))
        row[..., -1] = last_weight
        by_gate = matrix.reshape([directions, 3, hidden, columns])
        grown = site.op("Concat", by_gate, site.constant(row, x.dtype), axis=2)
        return grown.reshape([directions, 3 * (hidden + 1), columns])

    initial = site.input(5)
    if initial is None:
        start = site.constant([0] * hidden + [1], x.dtype)
        initial = site.op("Expand", start, shape=[directions, x.size(1), hidden + 1])
    else:
        initial = initial.pad([0], [1], 1)
    inputs = (x.pad([0], [1], 1), with_unit(weights, _SATURATING), with_unit(recurrence, 0), None, site.input(4))
    return [each.slice(each.rank - 1, 0, hidden) for each in site.again(*inputs, initial, hidden_size=hidden + 1)]


def _joined(*matrices: Tensor) -> Tensor:
    return matrices[0].builder.op("Concat", *matrices, axis=2)


def _has_usual_activations(site: NodeSite) -> bool:
    usual = _USUAL_ACTIVATIONS[site.op_type]
    given = [name.decode().lower() for name in site.setting("activations", [])]
    return given in ([], usual, usual * 2)


@rewrite("recur-by-steps", Cost.DECOMPOSE, "GRU LSTM", moves=True)
def recur_by_steps(site: NodeSite) -> list[Tensor]:
    """Spells out each step of a sequence of fixed length with MatMul, Sigmoid and Tanh."""
    require(0 < site.x.size(0).known() <= _MOST_STEPS)
    return _in_each_direction(site, _unrolled)


@rewrite("recur-in-scan", Cost.LAST_RESORT, "GRU LSTM")
def recur_in_scan(site: NodeSite) -> list[Tensor]:
    """Spells out one step with MatMul, Sigmoid and Tanh, which a Scan on the CPU repeats for any length."""
    require(site.opset >= _SCAN_WITHOUT_BATCHES)
    return _in_each_direction(site, _scanned)


@dataclass(frozen=True)
class _Pass:
    """One direction of a layer. Tensors are float32, with time as their first axis."""

    site: NodeSite
    number: int
    backwards: bool
    projected: Tensor  # What the input adds to each gate.
    within_length: Tensor | None  # 1 where a sequence has not ended, and else 0.
    initial: _States


class _Cell:
    """The step of one direction. `given` has the node's inputs, as tensors of the graph that the step is in."""

    def __init__(self, own: _Pass, given: Sequence[Tensor | None]) -> None:
        self._site = own.site
        recurrence, bias, self._peepholes = (_of_direction(given, position, own.number) for position in _OF_A_STEP)
        assert recurrence is not None
        self._builder = recurrence.builder
        self._recurrence = recurrence.transpose([1, 0])
        self._bias = None if bias is None else parts(bias, [recurrence.size(0).known()] * 2)[1]

    def step(self, projected: Tensor, states: _States, within_length: Tensor | None) -> tuple[Tensor, _States]:
        """The output and the new states. Past its own length a sequence keeps its states, and gives zeros."""
        new = self._lstm(projected, *states) if self._site.op_type == "LSTM" else self._gru(projected, *states)
        if within_length is None:
            return new[0], new
        goes_on = within_length > 0
        where = self._builder.where
        return where(goes_on, new[0], 0), [where(goes_on, *pair) for pair in zip(new, states, strict=True)]

    def _gates(self, x: Tensor, count: int) -> list[Tensor]:
        return parts(x, [self._site.setting("hidden_size")] * count)

    def _from_state(self, hidden: Tensor) -> Tensor:
        return plus(self._builder.op("MatMul", hidden, self._recurrence), self._bias)

    def _lstm(self, projected: Tensor, hidden: Tensor, cell: Tensor) -> _States:
        op = self._builder.op
        entry, outlet, forget, candidate = self._gates(projected + self._from_state(hidden), 4)
        peepholes = None if self._peepholes is None else self._gates(self._peepholes, 3)
        if peepholes:
            entry = entry + peepholes[0] * cell
            forget = forget + peepholes[2] * cell
        cell = op("Sigmoid", forget) * cell + op("Sigmoid", entry) * op("Tanh", candidate)
        if peepholes:
            outlet = outlet + peepholes[1] * cell
        return [op("Sigmoid", outlet) * op("Tanh", cell), cell]

    def _gru(self, projected: Tensor, hidden: Tensor) -> _States:
        op = self._builder.op
        from_input = self._gates(projected, 3)
        from_state = self._gates(self._from_state(hidden), 3)
        update = op("Sigmoid", from_input[0] + from_state[0])
        reset = op("Sigmoid", from_input[1] + from_state[1])
        if self._site.setting("linear_before_reset"):
            remembered = reset * from_state[2]
        else:
            remembered = self._gates(self._from_state(reset * hidden), 3)[2]
        return [(1 - update) * op("Tanh", from_input[2] + remembered) + update * hidden]


def _of_direction(given: Sequence[Tensor | None], position: int, number: int) -> Tensor | None:
    tensor = given[position] if position < len(given) else None
    return None if tensor is None else tensor.take(0, tensor.builder.constant(number))


def _in_each_direction(site: NodeSite, run: Callable[[_Pass], list[Tensor]]) -> list[Tensor]:
    """`run` gives one direction's outputs at every step, with an axis for the direction, and then its last states."""
    require(_has_usual_activations(site) and not any(map(site.setting, ("layout", "clip", "input_forget"))))
    site.widen()
    direction = site.setting("direction", "forward")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    results = [run(_pass(site, number, backwards=each)) for number, each in enumerate(backwards)]
    sequences, *states = zip(*results, strict=True)
    last_states = [site.joined([state.unsqueeze([0]) for state in each], 0) for each in states]
    if (lengths := site.input(4)) is not None:  # An empty sequence ends in zeros, and not in its first state.
        last_states = [site.where(lengths.cast("float32").unsqueeze([1]) > 0, each, 0) for each in last_states]
    return site.wanted(site.joined(sequences, 1), *last_states)


def _pass(site: NodeSite, number: int, *, backwards: bool) -> _Pass:
    x = site.x
    weights, bias, hidden, cell = (_of_direction(site.inputs, position, number) for position in (1, 3, 5, 6))
    assert weights is not None
    input_bias = None if bias is None else parts(bias, [weights.size(0).known()] * 2)[0]
    projected = plus(site.op("MatMul", x, weights.transpose([1, 0])), input_bias)
    zeros = site.op("Expand", site.constant(0, x.dtype), shape=[x.size(1), site.setting("hidden_size")])
    zeros.shape = (x.dims[1], site.setting("hidden_size"))
    initial = [zeros if each is None else each for each in ([hidden, cell] if site.op_type == "LSTM" else [hidden])]
    within_length = None
    if (lengths := site.input(4)) is not None:
        times = site.count(x.size(0)).cast("float32").unsqueeze([1, 2])
        within_length = (lengths.cast("float32").unsqueeze([1]) > times).cast("float32")
    return _Pass(site, number, backwards, projected, within_length, initial)


def _unrolled(own: _Pass) -> list[Tensor]:
    site = own.site
    cell = _Cell(own, site.inputs)
    times = range(site.x.size(0).known())
    states = own.initial
    outputs = {}
    for time in reversed(times) if own.backwards else times:
        within_length = None if own.within_length is None else own.within_length.take(0, site.constant(time))
        outputs[time], states = cell.step(own.projected.take(0, site.constant(time)), states, within_length)
    return [site.joined([outputs[time].unsqueeze([0, 1]) for time in times], 0), *states]


def _scanned(own: _Pass) -> list[Tensor]:
    site = own.site
    by_time = [own.projected] if own.within_length is None else [own.projected, own.within_length]
    settings = {
        "body": _body(own, by_time),
        "num_scan_inputs": len(by_time),
        "scan_input_directions": [int(own.backwards)] * len(by_time),
        "scan_output_directions": [int(own.backwards)],
    }
    *states, sequence = site.node("Scan", [*own.initial, *by_time], settings, len(own.initial) + 1)
    return [sequence, *states]


def _body(own: _Pass, by_time: Sequence[Tensor]) -> onnx.GraphProto:
    """It reads nothing from around it, and so has its own copy of the weights that a step needs."""
    site = own.site
    body = ExpressionBuilder(site.opset, f"{site.prefix}/step_{own.number}")

    def declared(name: str, width: int | None) -> Tensor:
        value = ir.val(f"{body.prefix}/{name}", ir.DataType.FLOAT, [None, width])
        return Tensor(body, "float32", (None, width), value=value)

    def copied(value: ir.Value) -> Tensor:
        held = site.knowledge.held(value)
        if held is None:
            raise NotApplicable
        return body.constant(onnx.numpy_helper.to_array(site.knowledge.model.embedded(held)), "float32")

    given = enumerate(site.original.inputs)
    weights = [copied(value) if position in _OF_A_STEP and value is not None else None for position, value in given]
    states = [declared(f"state_{number}", site.setting("hidden_size")) for number in range(len(own.initial))]
    projected, *within_length = (declared(f"input_{number}", each.dims[-1]) for number, each in enumerate(by_time))
    output, new = _Cell(own, weights).step(projected, states, next(iter(within_length), None))
    inputs = [body.value_of(each) for each in (*states, projected, *within_length)]
    outputs = [body.value_of(each) for each in (*new, output.unsqueeze([0]))]
    for value in outputs:
        value.dtype = ir.DataType.FLOAT
    return ir.serde.serialize_graph(ir.Graph(inputs, outputs, nodes=body.nodes, name=body.prefix))
