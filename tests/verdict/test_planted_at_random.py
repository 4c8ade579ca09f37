"""Random models of sound operators, with a fault of random operator, size and extent planted in one.

What must be caught is worked out here, from the bare CPU provider and the numbers in the manual.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from support import build, normal
from support.planted import Kernel

import parity

ROWS, WIDTH = 8, 64
NODES = {
    "Atan": "Atan({})",
    "Elu": "Elu({})",
    "Erf": "Erf({})",
    "LayerNormalization": "LayerNormalization({}, gain)",
    "LeakyRelu": "LeakyRelu<alpha = 0.3>({})",
    "MatMul": "MatMul({}, w)",
    "Sigmoid": "Sigmoid({})",
    "Sin": "Sin({})",
    "Softmax": "Softmax({})",
    "Tanh": "Tanh({})",
}
QUANTISE = """steps, step, zero = DynamicQuantizeLinear(joined)
    a = Cast<to = 1>(steps) b = Cast<to = 1>(zero) centred = Sub(a, b) y = Mul(centred, step)"""
# A node's relative limit, its largest floor, the times that it gets its movement, and the nudge that moves it.
NODE_LIMITS = {"float32": (1e-4, 1e-3, 16, 4e-7), "float16": (5e-3, 8e-3, 2, 3e-3)}
NARROW_BUDGETS = {"float32": (5e-3, np.inf), "float16": (0.1, 0.02), "quantised": (1e-4, np.inf)}


@dataclass(frozen=True)
class Example:
    precision: str
    replay: str
    ops: list[str]
    wrong_op: str
    size: float
    elements: tuple[int, int]
    seed: int

    @property
    def dtype(self):
        return "float16" if self.precision == "float16" else "float32"

    @property
    def x(self):
        return normal(ROWS, WIDTH, seed=self.seed).astype(self.dtype)

    def model(self, body):
        kind = "float16" if self.dtype == "float16" else "float"
        weights = {"gain": 1 + normal(WIDTH) / 9, "w": normal(WIDTH, WIDTH) / 8, "nan": np.full((1, WIDTH), np.nan)}
        weights = {name: array.astype(self.dtype) for name, array in weights.items()}
        text = f"g ({kind}[{ROWS},{WIDTH}] x) => ({kind}[{ROWS},{WIDTH}] y) {{ {body} }}"
        return build(text, first=[0], last=[ROWS], **weights)

    def chain(self, ops):
        """The operators one after another, from `t0` to `tN`."""
        return " ".join(f"[{op}] t{at + 1} = {NODES[op].format(f't{at}')}" for at, op in enumerate(ops))

    def whole(self):
        """For a partial replay a row of NaN goes along, since a node that is fed NaN cannot be judged."""
        start = "t0 = Concat<axis = 0>(x, nan)" if self.replay == "partial" else "t0 = Identity(x)"
        end = QUANTISE if self.precision == "quantised" else "y = Neg(joined)"
        rows = f"rows = Slice(t{len(self.ops)}, first, last) joined = Add(rows, x)"
        return self.model(f"{start} {self.chain(self.ops)} {rows} {end}")

    def on_cpu(self, ops, x):
        return run_bare(self.model(f"t0 = Identity(x) {self.chain(ops)} y = Identity(t{len(ops)})"), x)


def run_bare(model, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


@st.composite
def examples(draw, precision, replay):
    random = np.random.default_rng(draw(st.integers(1, 2**32)))
    ops = list(map(str, random.choice(list(NODES), random.integers(2, 6), replace=False)))
    smallest = 0.02 if precision == "float16" else 1e-3
    size = float(np.exp(random.uniform(np.log(smallest), 0)) * random.choice([-1, 1]))
    count = int(random.choice([1, 4, 64, ROWS * WIDTH]))
    start = int(random.integers(ROWS * WIDTH - count + 1))
    wrong_op = str(random.choice(ops))
    return Example(precision, replay, ops, wrong_op, size, (start, start + count), int(random.integers(1000)))


def has_only_sound_operators(example):
    """LayerNormalization really is wrong where the mean dwarfs the spread, as after Softmax and Sigmoid."""
    if "LayerNormalization" not in example.ops:
        return True
    rows = example.on_cpu(example.ops[: example.ops.index("LayerNormalization")], example.x).astype("f8")
    return (np.abs(rows.mean(-1)) < 10 * rows.std(-1)).all()


def is_twice_the_nodes_limit(example):
    relative, floor, movements, nudge = NODE_LIMITS[example.dtype]
    given = example.on_cpu(example.ops[: example.ops.index(example.wrong_op)], example.x)
    right = example.on_cpu([example.wrong_op], given).astype("f8")
    signs = [1, -1, *(np.sign(normal(ROWS, WIDTH, seed=each)) for each in range(4))]
    nudged = [example.on_cpu([example.wrong_op], (given * (1 + nudge * sign)).astype(given.dtype)) for sign in signs]
    movement = np.max([np.abs(each - right) for each in nudged], axis=0)
    limit = relative * (np.abs(right) + np.median(np.abs(right))) + floor + movements * movement
    return (np.abs(example.size * right) >= 2 * limit).ravel()[slice(*example.elements)].any()


def is_past_the_narrow_budget(example, got, right):
    got, right = got.astype("f8"), right.astype("f8")
    error = np.max(np.abs(got - right) / (np.abs(right) + np.sqrt(np.mean(right**2))))
    largest_error, largest_l2 = NARROW_BUDGETS[example.precision]
    return error > largest_error or np.linalg.norm(got - right) / np.linalg.norm(right) > largest_l2


@pytest.fixture(scope="module")
def with_float16():
    with parity.Checker("native", adapter="lavapipe", allow_fallback="all", keep_outputs=True) as own:
        yield own


def try_examples(checker, planting, precision, replay, count):
    """Gives how many faults had to be caught, and how many did not."""
    had_to_be_caught = Counter()

    @seed(f"{precision} {replay}")
    @settings(max_examples=count, deadline=None, database=None, phases=[Phase.generate])
    @given(examples(precision, replay).filter(has_only_sound_operators))
    def holds(example):
        model, options = example.whole(), {"replay": "never" if replay == "off" else "auto"}
        sound = checker.check(model, {"x": example.x}, **options)
        assert not sound.culprits
        assert sound.ok or replay != "whole"
        with planting(Kernel(example.wrong_op, 1 + example.size, example.elements, dtype=example.dtype)):
            faulty = checker.check(model, {"x": example.x}, **options)
        assert {each.node for each in faulty.culprits} <= {example.wrong_op}

        got = faulty.targets[0].tensors["y"]
        rights = (sound.targets[0].tensors["y"], run_bare(model, example.x))
        moved = all(is_past_the_narrow_budget(example, got, right) for right in rights)
        must_be_caught = bool(moved and is_twice_the_nodes_limit(example))
        had_to_be_caught[must_be_caught] += 1
        if must_be_caught:
            assert faulty.exit_code != 0
            assert faulty.culprits or replay != "whole"

    holds()
    return had_to_be_caught


KINDS = [(precision, replay) for precision in NARROW_BUDGETS for replay in ("whole", "partial", "off")]


@pytest.mark.linux
def test_a_fault_that_moves_an_output_never_passes_and_a_sound_model_has_no_culprit(with_float16, planting):
    counts = sum((try_examples(with_float16, planting, *kind, count=2) for kind in KINDS), Counter())
    assert counts[True] >= 4


@pytest.mark.slow
@pytest.mark.linux
@pytest.mark.parametrize(("precision", "replay"), KINDS)
def test_the_same_of_many_faults(with_float16, planting, precision, replay):
    assert try_examples(with_float16, planting, precision, replay, count=60)[True] >= 6
