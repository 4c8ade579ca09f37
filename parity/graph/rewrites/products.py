"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from parity.graph.rewrites.builder import Tensor, require
from parity.graph.rewrites.registry import Cost, rewrite
from parity.graph.rewrites.site import NodeSite

Multiply = Callable[[Tensor, Tensor], Tensor]


def _matmul(site: NodeSite, multiply: Multiply) -> Tensor:
    """`multiply` gets stacks of matrices, of one rank."""
    a, b = site.operands
    rank = max(a.rank, b.rank, 2)
    right = b.unsqueeze([1]) if b.rank == 1 else b
    y = multiply(a.unsqueeze(range(rank - a.rank)), right.unsqueeze(range(rank - right.rank)))
    return y.squeeze([axis for axis, each in ((rank - 2, a), (rank - 1, b)) if each.rank == 1])


def _gemm(site: NodeSite, multiply: Multiply) -> Tensor:
    site.widen()
    a, b = (
        x.transpose([1, 0]) if site.setting(f"trans{name}") else x for name, x in zip("AB", site.operands, strict=False)
    )
    alpha = site.setting("alpha", 1)
    beta = site.setting("beta", 1)
    y = multiply(a, b) if alpha == 1 else multiply(a, b) * alpha
    if (c := site.input(2)) is None or beta == 0:
        return y
    return y + (c if beta == 1 else c * beta)


def _sum_of_products(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze([a.rank]) * b.unsqueeze([b.rank - 2])).reduce("ReduceSum", [a.rank - 1])


@rewrite("as-matrices", Cost.RESHAPE, "MatMul")
def as_matrices(site: NodeSite) -> Tensor:
    """Gives both sides one rank, so that neither is a vector."""
    a, b = site.operands
    require(a.rank != b.rank or a.rank == 1)
    return _matmul(site, partial(site.op, "MatMul"))


@rewrite("whole-bias", Cost.SPELL_OUT, "Gemm")
def whole_bias(site: NodeSite) -> list[Tensor]:
    """Expands the bias to a column for each of the result's."""
    require(len(site.operands) == 3)
    a, b, c = site.operands
    require(c.rank == 0 or c.dims[-1] == 1)
    return site.again(a, b, site.op("Expand", c, shape=[b.size(0 if site.setting("transB") else 1)]))


@rewrite("gemm-as-matmul", Cost.DECOMPOSE, "Gemm", moves=True)
def gemm_as_matmul(site: NodeSite) -> Tensor:
    """Computes the product with MatMul, then scales it and adds the bias.

    It has a batch axis, so that the optimiser does not make a Gemm of it again.
    """
    return _gemm(site, lambda a, b: site.op("MatMul", a.unsqueeze([0]), b.unsqueeze([0])).squeeze([0]))


@rewrite("sum-of-products", Cost.LAST_RESORT, "Gemm MatMul")
def sum_of_products(site: NodeSite) -> Tensor:
    """Multiplies element by element and sums, which takes memory for every term."""
    site.widen()
    return (_gemm if site.op_type == "Gemm" else _matmul)(site, _sum_of_products)


@rewrite("einsum-as-matmul", Cost.DECOMPOSE, "Einsum", moves=True)
def einsum_as_matmul(site: NodeSite) -> Tensor:
    """Contracts two operands at a time with Transpose and MatMul."""
    return _einsum(site, _contracted)


@rewrite("einsum-as-sums", Cost.LAST_RESORT, "Einsum")
def einsum_as_sums(site: NodeSite) -> Tensor:
    """Contracts two operands at a time with Mul and ReduceSum, which takes memory for every term."""
    require(len(site.operands) > 1)
    return _einsum(site, _multiplied)


Term = tuple[Tensor, str]  # A tensor, and a label for each of its axes.


def _einsum(site: NodeSite, join: Callable[[Term, Term, str], Term]) -> Tensor:
    """Two terms at a time. `join` is also told which labels are still needed."""
    site.widen()
    terms, result = _parsed(site)
    terms = [_diagonal(*term) for term in terms]
    while len(terms) > 1:
        first, second, *rest = terms
        needed = result + "".join(labels for _, labels in rest)
        terms = [join(_summed(first, needed + second[1]), _summed(second, needed + first[1]), needed), *rest]
    return _arranged(_summed(terms[0], result), result)


def _parsed(site: NodeSite) -> tuple[list[Term], str]:
    """The axes of an ellipsis get digits as their labels, counted from the right."""
    left, arrow, result = site.setting("equation").replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    terms = []
    most = 0
    for x, labels in zip(site.operands, left.split(","), strict=True):
        covered = x.rank - len(labels.replace("...", ""))
        terms.append((x, labels.replace("...", _digits(covered))))
        most = max(most, covered)
    return terms, result.replace("...", _digits(most))


def _digits(count: int) -> str:
    return "".join(map(str, reversed(range(count))))


def _diagonal(x: Tensor, labels: str) -> Term:
    label = next((each for each in labels if labels.count(each) > 1), None)
    if label is None:
        return x, labels
    pair = [labels.index(label), labels.rindex(label)]
    rest = [axis for axis in range(x.rank) if axis not in pair]
    size = x.size(pair[0])
    flat = x.transpose([*rest, *pair]).reshape([*map(x.size, rest), size * size])
    return _diagonal(flat.take(len(rest), x.builder.count(size) * (size + 1)), "".join(labels[i] for i in rest) + label)


def _summed(term: Term, needed: str) -> Term:
    x, labels = term
    gone = [axis for axis, label in enumerate(labels) if label not in needed]
    return x.reduce("ReduceSum", gone), "".join(label for label in labels if label in needed)


def _arranged(term: Term, order: str) -> Tensor:
    """A label that the term lacks becomes an axis of size 1."""
    x, labels = term
    x = x.transpose([labels.index(label) for label in order if label in labels])
    return x.unsqueeze([axis for axis, label in enumerate(order) if label not in labels])


def _multiplied(a: Term, b: Term, needed: str) -> Term:
    labels = "".join(dict.fromkeys(a[1] + b[1]))
    return _summed((_arranged(a, labels) * _arranged(b, labels), labels), needed)


def _shared(labels: str, others: str) -> str:
    return "".join(label for label in labels if label in others)


def _without(labels: str, others: str) -> str:
    return "".join(label for label in labels if label not in others)


def _contracted(a: Term, b: Term, needed: str) -> Term:
    batch = _shared(_shared(a[1], b[1]), needed)
    inner = _without(_shared(a[1], b[1]), needed)
    if not inner:
        return _multiplied(a, b, needed)
    rows = _without(a[1], b[1])
    columns = _without(b[1], a[1])
    left = _arranged(a, batch + rows + inner)
    right = _arranged(b, batch + inner + columns)
    builder = left.builder
    start = len(batch)
    row_sizes = left.sizes(start, start + len(rows))
    column_sizes = right.sizes(start + len(inner))
    left_batch = left.sizes(0, start)
    right_batch = right.sizes(0, start)
    summed = left.sizes(start + len(rows))
    summed_dims = left.dims[start + len(rows) :]
    if None in summed_dims or summed_dims != right.dims[start : start + len(inner)]:
        # Einsum broadcasts a size of 1 along what it sums, and MatMul does not.
        pairs = zip(summed, right.sizes(start, start + len(inner)), strict=True)
        summed = [builder.where(ours.equals(1), theirs, ours) for ours, theirs in pairs]
        left = builder.op("Expand", left, shape=summed)
        right = builder.op("Expand", right, shape=[*summed, *[1] * len(columns)])
    terms = builder.product(summed)
    y = builder.op(
        "MatMul",
        left.reshape([*left_batch, builder.product(row_sizes), terms]),
        right.reshape([*right_batch, terms, builder.product(column_sizes)]),
    )
    return y.reshape([*y.sizes(0, start), *row_sizes, *column_sizes]), batch + rows + columns
