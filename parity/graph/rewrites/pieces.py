"""Tables and matrices that are larger than a device's buffers, in pieces that every device can bind."""

from __future__ import annotations

import math
from functools import reduce
from itertools import pairwise

import onnx
import onnx_ir as ir

from parity.graph.rewrites.builder import NotApplicable, Tensor, require
from parity.graph.rewrites.fused import plus
from parity.graph.rewrites.knowledge import attributes_of
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import NodeSite
from parity.model import dtypes, walk
from parity.model.model import byte_size, external_place
from parity.model.traits import RANDOM_OPS
from parity.records.profiles import BINDING_SIZE, guaranteed

PIECE_BYTES = guaranteed()[BINDING_SIZE]
_ROWS_IN_A_STEP = 16  # A piece then begins on a whole byte, and the kernels can read it in vectors.
_MOST_COMPUTING_NODES = 8


@rewrite("table-in-pieces", Cost.SPLIT, "Gather GatherBlockQuantized")
def table_in_pieces(site: NodeSite) -> Tensor:
    """Cuts the table into pieces of at most 128 MiB, and takes each row from the piece that has it."""
    table, indices = site.operands[:2]
    require(site.setting("axis", site.setting("gather_axis", 0)) % table.rank == 0)
    require(site.op_type == "Gather" or site.setting("quantize_axis", 1) % table.rank != 0)
    rows = table.size(0).known()
    spans = _spans(table, rows)
    by_row = [_constant(site, each) for each in (table, *site.operands[2:])]  # With its scales and zero points.
    places = _row_numbers(site, indices, rows)
    result = None
    for span in spans:
        piece, *others = (_rows(site, each, span) for each in by_row)
        inside = (places - span.start).at_least(0).at_most(len(span) - 1)
        (found,) = site.again(piece, inside, *others)
        is_here = (places > span.start - 1).unsqueeze(range(indices.rank, indices.rank + table.rank - 1))
        result = found if result is None else site.op("Where", is_here, found, result)
    assert result is not None
    return result


def _row_numbers(site: NodeSite, indices: Tensor, rows: int) -> Tensor:
    """From 0, in int32: WebGPU computes in no wider integer. It looks an int64 up, but leaves its Cast to the CPU."""
    if site.schema("Range") and rows * 4 <= PIECE_BYTES:
        return site.op("Gather", site.op("Range", site.constant(0, "int32"), rows, 1).cast("int32"), indices)
    numbers = indices.cast("int32")
    return site.where(numbers < 0, numbers + rows, numbers)


@rewrite("matrix-in-pieces", Cost.SPLIT, "Gemm MatMul")
def matrix_in_pieces(site: NodeSite) -> Tensor:
    """Cuts the matrix into pieces of at most 128 MiB, and joins or adds up the products with each."""
    x, matrix = site.operands[:2]
    require(matrix.rank == 2 and not site.setting("transA"))
    require(site.setting("alpha", 1) == 1 and site.setting("beta", 1) == 1)
    transposed = bool(site.setting("transB"))
    if (tied := _before_transpose(site, matrix)) is not None:
        matrix = tied
        transposed = not transposed
    spans = _spans(matrix, matrix.size(0).known())
    matrix = _constant(site, matrix)
    pieces = [_rows(site, matrix, span) for span in spans]
    if transposed:
        product = site.joined([site.op("MatMul", x, each.transpose([1, 0])) for each in pieces], x.rank - 1)
    else:
        shares = (x.slice(x.rank - 1, span.start, span.stop) for span in spans)
        product = reduce(plus, (site.op("MatMul", *pair) for pair in zip(shares, pieces, strict=True)))
    return plus(product, site.input(2))


@rewrite("packed-in-pieces", Cost.SPLIT, "MatMulNBits")
def packed_in_pieces(site: NodeSite) -> Tensor:
    """Cuts the block-quantised matrix into pieces of at most 128 MiB, and joins the products with each."""
    require(site.input(4) is None)
    columns = site.setting("N")
    spans = _spans(site.operands[1], columns)
    by_column = [None if each is None else _constant(site, each) for each in site.inputs[1:]]
    products = []
    for span in spans:
        pieces = (None if each is None else _rows(site, each, span, of=columns) for each in by_column)
        products += site.again(site.x, *pieces, N=len(span))
    return site.joined(products, site.x.rank - 1)


def _spans(tensor: Tensor, rows: int) -> list[range]:
    """The fewest ranges of rows that fit, all about as long. The rule does not apply where one would do."""
    require(tensor.dtype and None not in tensor.dims)
    size = byte_size(onnx.TensorProto(data_type=dtypes.onnx_type_of(tensor.dtype), dims=tensor.dims))  # type: ignore[arg-type]
    require(size > PIECE_BYTES)
    most = PIECE_BYTES * rows // size
    step = _ROWS_IN_A_STEP if most >= _ROWS_IN_A_STEP else 1
    require(most)
    count = math.ceil(rows / (most // step * step))
    length = math.ceil(rows / count / step) * step
    return [range(*ends) for ends in pairwise([*range(0, rows, length), rows])]


def _rows(site: NodeSite, tensor: Tensor, span: range, of: int | None = None) -> Tensor:
    """Some rows of a constant. `of` is how many rows it has, where its first axis may hold more than that."""
    assert tensor.value is not None
    length = tensor.size(0).known()
    start, stop = (end * length // (of or length) for end in (span.start, span.stop))
    held = site.knowledge.held(tensor.value)
    if held is None:  # The optimiser computes it as the model loads, and then drops the whole.
        return tensor.slice(0, start, stop)
    return site.weight(_stored_rows(held, start, stop))


def _stored_rows(held: onnx.TensorProto, start: int, stop: int) -> onnx.TensorProto:
    """Data that lies in a file stays there, so the pieces cost no room."""

    def bytes_before(row: int) -> int:
        return byte_size(onnx.TensorProto(data_type=held.data_type, dims=[row, *held.dims[1:]]))

    require(bytes_before(2 * start) == 2 * bytes_before(start))  # Rows of 4 bits may begin inside a byte.
    piece = onnx.TensorProto(data_type=held.data_type, dims=[stop - start, *held.dims[1:]])
    place = external_place(held)
    if place is None:
        data = held.raw_data or onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(held)).raw_data
        piece.raw_data = data[bytes_before(start) : bytes_before(stop)]
        return piece
    location, offset, _ = place
    piece.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset + bytes_before(start)), ("length", byte_size(piece))):
        piece.external_data.add(key=key, value=str(value))
    return piece


def _before_transpose(site: NodeSite, matrix: Tensor) -> Tensor | None:
    """The table that a language model's head shares with its embedding. The Transpose is then replaced too."""
    node = matrix.value.producer() if matrix.value is not None else None
    if node is None or node.op_type != "Transpose" or attributes_of(node).get("perm", [1, 0]) != [1, 0]:
        return None
    assert node.inputs[0] is not None
    site.taken.insert(0, node)
    return site.tensor(node.inputs[0])


def _constant(site: NodeSite, tensor: Tensor) -> Tensor:
    """A weight as it is. What a few nodes compute from weights alone is computed anew, and they are replaced too."""
    assert tensor.value is not None
    if site.is_constant(tensor):
        return tensor
    node = tensor.value.producer()
    if node is None or node.op_type in RANDOM_OPS or any(walk.subgraphs(ir.serde.serialize_node(node))):
        raise NotApplicable
    require(len(site.taken) <= _MOST_COMPUTING_NODES and node not in site.taken)
    site.taken.insert(0, node)
    inputs = [None if value is None else _constant(site, site.tensor(value)) for value in node.inputs]
    results = site.node(node.op_type, inputs, attributes_of(node), len(node.outputs), node.domain)
    result = results[node.outputs.index(tensor.value)]
    result.dtype = tensor.dtype
    result.shape = tensor.shape
    return result
