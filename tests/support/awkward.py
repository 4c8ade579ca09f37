"""Single operators fed awkward values: sums that cancel, functions near their zeros, saturation and extremes."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_UNARY = [
    *"Abs Neg Relu LeakyRelu Elu Sigmoid HardSigmoid HardSwish Tanh Erf Gelu Softplus Exp Sinh Cosh".split(),
    *"Asinh Sin Cos Tan Atan Floor Ceil Round Sign Reciprocal Softmax LogSoftmax".split(),
]
_REDUCTIONS = ["ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceMax", "ReduceMin"]


def single(op, feeds, weights=(), outputs=1, **attributes):
    """The model and its inputs. A weight of None leaves that input out."""
    feeds = {f"x{number}": array for number, array in enumerate(feeds)}
    held = {f"w{number}": array for number, array in enumerate(weights) if array is not None}
    names = [*feeds, *(f"w{number}" if array is not None else "" for number, array in enumerate(weights))]
    node = helper.make_node(op, names, [f"y{number}" for number in range(outputs)], op, **attributes)
    graph = helper.make_graph(
        [node],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in node.output],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in held.items()],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    return onnx.shape_inference.infer_shapes(model), feeds


def cases(dtype="float32", seed=0):
    """By name. Every one is healthy: a culprit among them is a false alarm, or a fault of the kernel."""
    random, half = np.random.default_rng(seed), dtype == "float16"

    def of(values):
        return np.asarray(values).astype(dtype)

    def normal(*shape):
        return of(random.standard_normal(shape))

    values = {
        "normal": normal(4, 64),
        "near zero": of(random.standard_normal((4, 64)) * np.logspace(-4 if half else -12, -1, 64)),
        "saturated": of(random.uniform(-1, 1, (4, 64)) * (10 if half else 80)),
        "near multiples of pi/2": of(random.integers(-6, 7, (4, 64)) * np.pi / 2 + random.normal(0, 3e-2, (4, 64))),
        "denormal": of(random.standard_normal((4, 64)) * (1e-5 if half else 1e-39)),
    }
    for op in _UNARY:
        for label, x in values.items():
            # A GPU may flush a denormal to zero, and these then really give another answer.
            if label != "denormal" or op not in ("Floor", "Ceil", "Sign", "Reciprocal"):
                yield f"{op}, {label}", single(op, [x])
    positive = {
        "near one": of(1 + random.normal(0, 1e-2 if half else 1e-4, 256)),
        "wide": of(np.logspace(-4, 4, 256) if half else np.logspace(-30, 30, 256)),
        "zero": of(np.arange(256) % 4),
    }
    for label, x in positive.items():
        yield f"Log, {label}", single("Log", [x])
        yield f"Sqrt, {label}", single("Sqrt", [x])
        yield f"Pow 0.3, {label}", single("Pow", [x], [of(0.3)])
    for op in ("Asin", "Acos", "Atanh"):
        yield f"{op}, to the ends", single(op, [of(np.linspace(-0.999, 0.999, 255))])
    yield "Acosh, near one", single("Acosh", [of(1 + np.logspace(-3, 1, 256))])
    yield "Pow, negative squared", single("Pow", [normal(256) * 50], [of(2)])
    yield "Pow, negative cubed", single("Pow", [normal(256) * 10], [of(3)])
    x = normal(256) * 100
    yield "Sub, cancelling", single("Sub", [x, of(x * (1 + random.normal(0, 1e-3, 256)))])
    yield "Add, far apart", single("Add", [x * 100, normal(256) / 1000])
    yield "Mul, underflowing", single("Mul", [values["near zero"], values["near zero"] ** (1 if half else 3)])
    yield (
        "Div, by the largest",
        single("Div", [np.abs(x) * of(1 if half else 1e30), of(np.full(256, 6e4 if half else 1e38))]),
    )
    yield "Div, by tiny", single("Div", [normal(256), of(np.full(256, 1e-3 if half else 1e-30))])
    yield (
        "Softmax, masked",
        single("Softmax", [of(np.where(random.random((4, 64)) < 0.3, np.finfo(dtype).min, x[:64]))]),
    )
    yield "Softmax, 50,000 classes", single("Softmax", [normal(1, 50_000) * 4])

    for terms in (64, 4096) if half else (64, 4096, 65_536):
        some = np.abs(normal(4, terms // 2))
        sums = {
            "cancelling": random.permuted(np.hstack([some, -some]), axis=1),
            "cancelling in order": np.hstack([some, -some]),
            "of one value": of(np.full((4, terms), 0.1)),
        }
        for label, x in sums.items():
            name = f"{terms} terms {label}"
            for op in _REDUCTIONS:
                yield f"{op}, {name}", single(op, [x], [np.array([1])])
            yield f"MatMul, {name}", single("MatMul", [x], [of(np.ones((terms, 8)) * np.linspace(0.5, 1, 8))])
            yield f"Gemm, {name}", single("Gemm", [x], [of(np.full((8, terms), 0.7)), normal(8)], transB=1)
            yield f"GlobalAveragePool, {name}", single("GlobalAveragePool", [x.reshape(1, 4, -1, 8)])
            if terms <= 4096:
                yield f"CumSum, {name}", single("CumSum", [x], [np.array(1)])

    image, flat = normal(1, 8, 20, 20), of(np.full((1, 8, 20, 20), 3) + random.normal(0, 1e-2, (1, 8, 20, 20)))
    edges = normal(4, 8, 3, 3)
    edges = edges - edges.mean(axis=(1, 2, 3), keepdims=True)
    for label, x in {"noise": image, "a flat image": flat}.items():
        yield f"Conv, {label}", single("Conv", [x], [edges], pads=[1] * 4)
        yield f"ConvTranspose, {label}", single("ConvTranspose", [x], [normal(8, 4, 4, 4)], strides=[2, 2])
        yield f"AveragePool, {label}", single("AveragePool", [x], kernel_shape=[3, 3])
        yield (
            f"BatchNormalization, {label}",
            single("BatchNormalization", [x], [normal(8), normal(8), of([3] * 8), of([1e-3] * 8)]),
        )
    for label, x in {
        "noise": image,
        "one outlier": of(np.where(random.random(image.shape) < 0.003, 200, image)),
    }.items():
        yield f"LayerNormalization, {label}", single("LayerNormalization", [x], [normal(20), normal(20)])
        yield f"InstanceNormalization, {label}", single("InstanceNormalization", [x], [normal(8), normal(8)])
    for mode in ("linear", "cubic"):
        for width in (37, 1500):
            sizes = np.array([1, 1, 9, width * 7 // 3])
            yield (
                f"Resize {mode}, width {width}",
                single("Resize", [normal(1, 1, 4, width)], [None, None, sizes], mode=mode),
            )
    yield "GridSample", single("GridSample", [image, of(random.uniform(-1, 1, (1, 9, 9, 2)))])
    yield "TopK, unsorted", single("TopK", [of(random.permutation(256))], [np.array([20])], outputs=2, sorted=0)
    yield "TopK, ties", single("TopK", [of(np.arange(256) % 5)], [np.array([70])], outputs=2)
    yield "ArgMax, ties", single("ArgMax", [of(np.arange(256) % 5)])
    yield "QuantizeLinear, ties", single("QuantizeLinear", [of(np.arange(256) * 0.05)], [of(0.1), np.uint8(3)])
