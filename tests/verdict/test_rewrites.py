"""Each rule against the CPU, on seeded random nodes: with fixed sizes, and with every size free."""

import itertools
import os
import re
from random import Random

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from support import build, normal
from support.planted import Kernel
from support.rewriting import changed, objections, on_cpu, rewritten

from parity.graph.generate import GPU_OPERATORS, random_graph
from parity.graph.rewrites import RULES
from parity.workflows.faults.fix.proof import undefined

EXAMPLES = 4
MANY_EXAMPLES = int(os.environ.get("PARITY_EXAMPLES", "30"))
ELEMENTS_FOR_AN_EXAMPLE = 2**10  # A longer sweep also takes larger nodes.
GENERATED = {name.rpartition(".")[2] for name in GPU_OPERATORS}


def graph(body, feeds, opset=21, outputs="y", **weights):
    """The inputs' types and shapes are those of the feeds, and the outputs' are inferred."""
    proto = build(f"g () => ({outputs}) {{ {body} }}", opset, **weights)
    for name, array in feeds.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        proto.graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
    return onnx.shape_inference.infer_shapes(proto), feeds


def sizes(random, rank, most=5):
    return [random.randint(1, most) for _ in range(rank)]


def generated(*ops):
    def make(random):
        sample = random_graph(random.getrandbits(32), [random.choice(ops)], nodes=1)
        return sample.model, dict(sample.runs[-1])

    return make


def odd_window(random):
    """Combinations that the generator avoids, since the CPU has its own reading of them."""
    op, rank = random.choice(["AveragePool", "MaxPool", "ConvTranspose"]), random.randint(1, 3)
    kernel, mode = sizes(random, rank, 3), random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    shape, strides = [1, 2, *(size + 5 for size in sizes(random, rank, 7))], sizes(random, rank, 3)
    settings = f'kernel_shape={kernel}, strides={strides}, dilations={sizes(random, rank, 2)}, auto_pad="{mode}"'
    if op == "ConvTranspose":
        if random.random() < 0.5:
            settings += f", output_shape={[size * step for size, step in zip(shape[2:], strides, strict=True)]}"
        return graph(f"y = {op}<{settings}>(x, w)", {"x": normal(*shape)}, w=normal(2, 3, *kernel))
    settings += f", ceil_mode={random.randint(0, 1)}" + f", count_include_pad={random.randint(0, 1)}" * ("Av" in op)
    return graph(f"y = {op}<{settings}>(x)", {"x": normal(*shape)})


def rounded_up(random):
    op, rank = random.choice(["AveragePool", "MaxPool"]), random.randint(1, 2)
    kernel = [size + 1 for size in sizes(random, rank, 3)]
    pads = [random.randrange(size) for size in kernel * 2]
    settings = f"kernel_shape={kernel}, strides={sizes(random, rank, 4)}, pads={pads}, ceil_mode=1"
    if op == "AveragePool":
        settings += f", count_include_pad={random.randint(0, 1)}"
    return graph(f"y = {op}<{settings}>(x)", {"x": normal(1, 2, *(size + 3 for size in sizes(random, rank, 7)))})


def attention_across(random):
    """Causal, over more or fewer keys than there are queries."""
    batch, queries, keys = sizes(random, 3)
    feeds = {"q": normal(batch, queries, 8), "k": normal(batch, keys, 8, seed=1), "v": normal(batch, keys, 8, seed=2)}
    mask = random.choice(["", ', "", mask'])
    if mask:
        feeds["mask"] = np.ones((batch, keys), "i4")
    return graph(f"y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v{mask})", feeds)


def pool_with_ties(random):
    proto, feeds = generated("MaxPool")(random)
    while len(proto.graph.node[0].output) < 2:
        proto, feeds = generated("MaxPool")(random)
    return proto, {name: np.round(array) for name, array in feeds.items()}


def attention_with_a_cache(random):
    """With each kind of mask, which the generator leaves out."""
    batch, length, past = sizes(random, 3, 4)
    flags = np.random.default_rng(random.getrandbits(32)).random((batch, length, past + length)) < 0.7
    flags[..., 0] = True
    mask = random.choice([flags, flags[:, 0], flags[:, 0].sum(-1)]).astype("i4")
    feeds = {"x": normal(batch, length, 6), "mask": mask, "past": normal(2, batch, 2, past, 3, seed=1)}
    body = (
        f"y, present = com.microsoft.Attention<num_heads=2, unidirectional={random.randint(0, 1)}>(x, w, b, mask, past)"
    )
    return graph(body, feeds, outputs="y, present", w=normal(6, 18), b=normal(18))


def groups_of_several_lengths(random):
    """A padded prompt or a step, into a cache with room to spare, and with angles for a part of each head."""
    batch, length, shared, group = sizes(random, 4, 3)
    before, length = random.choice([(0, length + 1), (random.randint(1, 6), 1)])
    total, head = before + length, 32
    last = np.int32([total - 1, *(random.randrange(total) for _ in range(batch - 1))])
    cache = (batch, shared, random.choice([before, total + 2]), head)
    feeds = {"q": normal(batch, length, shared * group * head), "last": last, "total": np.array(total, "i4")}
    feeds |= {name: normal(batch, length, shared * head, seed=seed) for seed, name in enumerate("kv", 1)}
    feeds |= {name: normal(*cache, seed=seed) for seed, name in enumerate(("old_k", "old_v"), 3)}
    settings = f"num_heads={shared * group}, kv_num_heads={shared}, " + ", ".join(
        f"{name}={random.randint(0, 1)}" for name in ("do_rotary", "rotary_interleaved", "smooth_softmax")
    )
    # What a window leaves a padding token depends on which of its kernels the CPU takes.
    settings += random.choice(["", ", softcap=1.5", ", local_window_size=2" * bool(last.min() + 1 >= length)])
    body = f"y, new_k, new_v = com.microsoft.GroupQueryAttention<{settings}>(q, k, v, old_k, old_v, last, total, c, s)"
    angles = normal(total + 2, random.choice([8, 16]))
    return graph(body, feeds, outputs="y, new_k, new_v", c=np.cos(angles), s=np.sin(angles))


def simplified_norm(random):
    shape, axis = sizes(random, 3), random.randint(-3, 2)
    body = f"y, inverse = SimplifiedLayerNormalization<axis={axis}>(x, w)"
    return graph(body, {"x": normal(*shape)}, outputs="y, inverse", w=normal(*shape[axis:]))


def special_values(random):
    op = random.choice(["IsNaN", "IsInf", "IsInf<detect_negative=0>", "IsInf<detect_positive=0>", "Round", "Softplus"])
    values = [np.nan, np.inf, -np.inf, 0.5, 1.5, -2.5, 0.49999997, 200.0, -0.7, 2.0**24 + 2][3 * (op == "Softplus") :]
    return graph(f"y = {op}(x)", {"x": np.random.default_rng(random.getrandbits(32)).choice(np.float32(values), 20)})


def one_operand(*ops):
    return lambda random: graph(f"y = {random.choice(ops)}(x)", {"x": normal(*sizes(random, 3))})


def several_operands(random):
    op, shape = random.choice(["Sum", "Mean", "Max", "Min"]), sizes(random, 3)
    return graph(f"y = {op}(a, b, c)", {"a": normal(*shape), "b": normal(shape[-1], seed=1), "c": normal(*shape[1:])})


def logic(random):
    op, shape = random.choice(["And", "Or", "Xor"]), sizes(random, 2)
    return graph(f"y = {op}(a, b)", {"a": normal(*shape) > 0, "b": normal(shape[-1], seed=1) > 0})


def whole_power(random):
    return graph("y = Pow(x, n)", {"x": normal(*sizes(random, 2))}, n=np.float32(random.randint(1, 8)))


def all_constant(random):
    proto, feeds = generated("DequantizeLinear", "Conv", "Split", "Gemm", "Resize")(random)
    del proto.graph.input[:]
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in feeds.items())
    return proto, {}


def small_integers(random):
    step = random.choice(
        ["Add(n, k)", "Mul(n, k)", "Sub(k, n)", "CumSum(n, one)", "Less(n, k)", "Concat<axis=0>(n, n)"]
    )
    weights = {"k": np.int64(random.randint(-1, 1)), "one": np.int64(1)}
    return graph(f"n = Cast<to=7>(mask)\n y = {step}", {"mask": normal(*sizes(random, 2)) > 0}, **weights)


def steps(random, *shape, dtype="uint8"):
    return np.random.default_rng(random.getrandbits(32)).integers(0, 256, shape).astype(dtype)


def quantised_table(random):
    shape, dtype, axis = sizes(random, 2, 9), random.choice(["uint8", "int8"]), random.randint(0, 1)
    weights = {"table": steps(random, *shape, dtype=dtype), "s": np.float32(0.02), "z": steps(random, dtype=dtype)}
    ids = steps(random, *sizes(random, 2), dtype="int64") % shape[axis]
    return graph(f"q = Gather<axis={axis}>(table, ids)\n y = DequantizeLinear(q, s, z)", {"ids": ids}, **weights)


def table_of_nibbles(random):
    """Too large to be folded, and with an odd number of elements at times."""
    dtype, rows, width = random.choice([ml_dtypes.int4, ml_dtypes.uint4]), random.choice([129, 130]), 33
    table, zeros = ((steps(random, rows, size) % 16).astype(dtype) for size in (width, 3))
    body = "y = com.microsoft.GatherBlockQuantized<block_size=16>(table, ids, scales, zeros)"
    return graph(
        body, {"ids": steps(random, 5, dtype="int64") % rows}, table=table, scales=normal(rows, 3), zeros=zeros
    )


def there_and_back(random):
    shape, dtype = sizes(random, 3), random.choice(["uint8", "int8"])
    each = random.choice([[], [shape[1]]])
    weights = {"s": np.abs(normal(*each)) / 50 + np.float32(0.01), "z": steps(random, *each, dtype=dtype)}
    body = "q = QuantizeLinear(x, s, z)\n y = DequantizeLinear(q, s, z)"
    return graph(body, {"x": normal(*shape)}, random.choice([13, 21]), **weights)


def quantised_at_run_time(random):
    inner, columns = random.randint(8, 40), random.randint(1, 9)
    kind = random.choice(["MatMulInteger", "ConvInteger", "fused"])
    each = [] if kind == "ConvInteger" else random.choice([[], [columns]])
    shape = (columns, inner, 2) if kind == "ConvInteger" else (inner, columns)
    weights = {"w": steps(random, *shape), "ws": np.abs(normal(*each)) / 50, "wz": steps(random, *each) // 8 + 112}
    x = normal(2, inner, 5) if kind == "ConvInteger" else normal(*sizes(random, 2), inner)
    if kind == "fused":
        return graph("y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz)", {"x": x}, **weights)
    body = f"q, s, z = DynamicQuantizeLinear(x)\n both = Mul(s, ws)\n n = {kind}(q, w, z, wz)"
    return graph(f"{body}\n f = Cast<to=1>(n)\n y = Mul(f, both)", {"x": x}, **weights)


def recurrent(random):
    op, direction = random.choice(["LSTM", "GRU"]), random.choice(["forward", "reverse", "bidirectional"])
    length, batch, width, hidden = sizes(random, 4, 4)
    sides, gates = 1 + (direction == "bidirectional"), 4 if op == "LSTM" else 3
    weights = {"w": normal(sides, gates * hidden, width), "r": normal(sides, gates * hidden, hidden, seed=1)}
    weights |= {"b": normal(sides, 2 * gates * hidden, seed=2), "p": normal(sides, 3 * hidden, seed=3)}
    fed = {"lengths": np.int32([random.randint(0, length) for _ in range(batch)])}
    fed |= {"h": normal(sides, batch, hidden, seed=4), "c": normal(sides, batch, hidden, seed=5)}
    optional = ["b", "lengths", "h", "c", "p"] if op == "LSTM" else ["b", "lengths", "h"]
    given = [name if random.random() < 0.7 else '""' for name in optional]
    settings = f'hidden_size={hidden}, direction="{direction}"'
    if op == "GRU":
        settings += f", linear_before_reset={random.randint(0, 1)}"
    outputs = random.choice(["y", "y, last", "y, last, cell" if op == "LSTM" else "y, last"])
    feeds = {"x": normal(length, batch, width), **{name: fed[name] for name in given if name in fed}}
    used = {name: weights[name] for name in ["w", "r", *given] if name in weights}
    return graph(f"{outputs} = {op}<{settings}>(x, w, r, {', '.join(given)})", feeds, outputs=outputs, **used)


def wide_concat(random):
    names = [f"x{number}" for number in range(random.choice([8, 9, 15, 52]))]
    feeds = {name: normal(2, random.randint(1, 2), seed=seed) for seed, name in enumerate(names)}
    return graph(f"y = Concat<axis=-1>({', '.join(names)})", feeds)


def large_table(random):
    """A weight, or what a few nodes make of one."""
    rows = random.randint(40, 90)
    ids = steps(random, *sizes(random, random.randint(0, 2)), dtype="int64") % rows - random.choice([0, rows])
    if random.random() < 0.5:
        return graph("y = Gather(table, ids)", {"ids": np.asarray(ids)}, table=normal(rows, *sizes(random, 2, 2), 3))
    body = "table = Tile(seed, times)\n y = Gather(table, ids)"
    return graph(body, {"ids": np.asarray(ids)}, seed=normal(rows, 3), times=np.int64([2, 1]))


def large_matrix(random):
    rows, columns = random.randint(40, 90), random.randint(3, 6)
    body, inner = random.choice(
        [
            ("y = MatMul(x, w)", rows),
            ("turned = Transpose(w)\n y = MatMul(x, turned)", columns),
            ("y = Gemm(x, w, one)", rows),
            ("y = Gemm<transB=1>(x, w, one)", columns),
        ]
    )
    return graph(body, {"x": normal(3, inner)}, w=normal(rows, columns), one=np.float32([1]))


def large_packed_matrix(random):
    columns, blocks = random.randint(20, 50), random.randint(2, 3)
    weights = {"w": steps(random, columns, blocks, 8), "s": normal(columns * blocks), "b": normal(columns)}
    weights["z"] = steps(random, columns * ((blocks + 1) // 2))
    settings = f"K={16 * blocks}, N={columns}, bits=4, block_size=16"
    rest = random.choice(["", ", z", ', z, "", b'])
    return graph(f"y = com.microsoft.MatMulNBits<{settings}>(x, w, s{rest})", {"x": normal(3, 16 * blocks)}, **weights)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("parity.graph.rewrites.pieces.PIECE_BYTES", 300)


ANY = generated(*sorted(GENERATED))
# Where a rule's own operators from the generator would not bring it out, or not all of it.
MAKERS = {
    "attend-by-steps": [attention_with_a_cache, attention_across],
    "attend-in-groups": [groups_of_several_lengths],
    "bias-in-weights": [recurrent],
    "by-arithmetic": [logic, one_operand("Mish", "Selu", "Softsign"), several_operands, special_values],
    "by-comparison": [special_values, one_operand("Sign"), several_operands],
    "ceil-as-pads": [rounded_up],
    "concat-in-steps": [wide_concat],
    "conv-as-matmul": [odd_window],
    "decode-table": [quantised_table],
    "explicit-window": [odd_window],
    "float-activations": [quantised_at_run_time],
    "float32": [ANY],
    "fold-constant": [all_constant],
    "function-body": [one_operand("Shrink<bias=0.3>", "HardSwish", "LogSoftmax", "Softsign")],
    "highest-rank": [one_operand("Hardmax", "Hardmax<axis=1>", "Hardmax<axis=0>")],
    "int32": [small_integers],
    "keep-apart": [generated("Conv", "Gemm", "Split", "Cast")],
    "matrix-in-pieces": [large_matrix],
    "packed-in-pieces": [large_packed_matrix],
    "pad-first": [odd_window],
    "pass-through": [one_operand("Dropout")],
    "pool-by-axis": [odd_window],
    "pool-with-places": [pool_with_ties],
    "positive-axes": [generated("ArgMax", "Concat", "CumSum", "Flatten", "ReduceSum", "Slice", "Unsqueeze", "Squeeze")],
    "power-as-product": [whole_power],
    "recur-by-steps": [recurrent],
    "recur-in-scan": [recurrent],
    "root-mean-square": [simplified_norm],
    "round-in-float": [there_and_back],
    "softmax-by-steps": [one_operand("LogSoftmax", "LogSoftmax<axis=1>")],
    "spread-and-convolve": [odd_window],
    "table-in-pieces": [large_table, table_of_nibbles],
    "unpack-table": [table_of_nibbles],
    "standardise": [one_operand("MeanVarianceNormalization<axes=[0,2]>", "MeanVarianceNormalization<axes=[1]>")],
}


def with_free_sizes(proto):
    """Each by itself, unless the kernel would read out of bounds. Then equal sizes stay equal."""
    free = onnx.ModelProto()
    free.CopyFrom(proto)
    del free.graph.value_info[:]
    trusting = {*undefined.FOR_OTHER_SIZES, "MultiHeadAttention"} & {node.op_type for node in proto.graph.node}
    held = {size for tensor in proto.graph.initializer for size in tensor.dims}
    for item in (*free.graph.input, *free.graph.output):
        if item.type.tensor_type.elem_type == onnx.TensorProto.INT64 and item in free.graph.input and not trusting:
            continue
        for axis, dim in enumerate(item.type.tensor_type.shape.dim):
            if not trusting or item in free.graph.output:
                dim.dim_param = f"{item.name}_{axis}"
            elif dim.dim_value not in {1, *held} and axis < len(item.type.tensor_type.shape.dim) - 1:
                dim.dim_param = f"size_{dim.dim_value}"
    return free


def assert_same(got, expected, rule, shown):
    assert got is not None, shown
    for name, array in expected.items():
        assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape), shown
        if array.dtype.kind != "f":
            np.testing.assert_array_equal(got[name], array, shown)
            continue
        limit = 5e-2 if rule == "float-activations" else 2e-2 if array.dtype == np.float16 else 1e-4
        scale = np.abs(array[np.isfinite(array)].astype("f8")).mean() if np.isfinite(array).any() else 0
        np.testing.assert_allclose(got[name], array, limit, limit * scale + 1e-6, err_msg=shown)


def instances(x):
    return x.shape[0] * x.shape[1]


def hold_to_the_cpu(rule, examples, first_seed=0):
    own = sorted(RULES[rule].ops & GENERATED)
    makers = [*MAKERS.get(rule, []), generated(*own)] if own else MAKERS[rule]
    held = 0
    for seed, make in zip(range(first_seed, first_seed + examples * 30), itertools.cycle(makers)):
        proto, feeds = make(Random(f"{rule} {seed}"))
        if sum(array.size for array in feeds.values()) > examples * ELEMENTS_FOR_AN_EXAMPLE:
            continue
        if proto.graph.node[0].op_type == "InstanceNormalization" and feeds["x_0"].size <= instances(feeds["x_0"]):
            continue  # The CPU crashes on instances of no element. On those of one it cancels, and the proof refuses.
        forms = [proto]
        # Before opset 14, Reshape cannot be asked for two sizes of 0.
        if proto.opset_import[0].version >= 14 or all(array.size for array in feeds.values()):
            forms.append(with_free_sizes(proto))
        changes = [change for form in forms if (change := changed(form, rule)).rewrites and on_cpu(form, feeds)]
        if not changes or not (expected := on_cpu(proto, feeds)):
            continue
        shown = f"seed {seed}: {onnx.printer.to_text(proto)[:2000]}"
        for change in changes:
            assert_same(on_cpu(change.model.proto, feeds), expected, rule, shown)
            assert objections(change, feeds) == [], shown  # It draws the awkward sizes and values.
        held += 1
        if held == examples:
            break
    assert held >= examples // 2, "The rule was hardly ever applied."


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_computes_what_the_node_did(rule):
    hold_to_the_cpu(rule, EXAMPLES)


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_a_rule_computes_what_many_nodes_did(rule):
    hold_to_the_cpu(rule, MANY_EXAMPLES, first_seed=1000)


DEFINED = {
    "CastLike": ("y = CastLike(x, like)", (2, 3), {"like": np.float16(0)}),
    "CenterCropPad": ("y = CenterCropPad(x, size)", (5, 4), {"size": np.int64([2, 7])}),
    "RMSNormalization": ("y = RMSNormalization(x, w)", (2, 5), {"w": normal(5)}),
    "RotaryEmbedding": ("y = RotaryEmbedding(x, c, s)", (1, 2, 3, 4), {"c": normal(1, 3, 2), "s": normal(1, 3, 2)}),
    **{op: (f"y = {op}(x, w)", (2, 5), {"w": normal(5)}) for op in ("GreaterOrEqual", "LessOrEqual", "PRelu")},
}


@pytest.mark.parametrize("op", sorted(RULES["function-body"].ops))
def test_each_definition_that_is_used_gives_what_the_kernel_gives(op):
    body, shape, weights = DEFINED.get(op, (f"y = {op}(x)", (3, 5), {}))
    proto, feeds = graph(body, {"x": normal(*shape)}, 24, **weights)
    change = changed(proto, "function-body")
    assert change.rewrites
    assert objections(change, feeds) == []


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_says_what_it_does_in_one_sentence(rule):
    assert re.fullmatch(r"[A-Z][^.]+\.", RULES[rule].does)


@pytest.mark.parametrize("factor", [1 + 3e-7, 1 - 3e-7])
def test_nearest_neighbours_do_not_depend_on_an_exact_division(checker, plant, factor):
    """No GPU divides exactly, and no software adapter shows that."""
    plant(Kernel("Div", factor))
    model = build('g (float[1,n] x) => (float[1,224] y) { y = Resize(x, "", "", s) }', s=np.int64([1, 224]))
    new = rewritten(model, "resize-by-axis")
    for length in (192, 96):
        feeds = {"x": normal(1, length)}
        assert checker.check(new, feeds, expected=on_cpu(model, feeds), targets="native").verdict == "match"
    division = build("g (float[2] x) => (float[2] y) { y = Div(x, d) }", d=np.float32(3))
    control = checker.check(division, {"x": np.float32([3, 6])}, targets="native")
    assert control.targets[0].outputs[0].error > 0
