"""Models that work here, and need more than some device has."""

import numpy as np

from support import build, normal

SPLIT = (
    "g (float[batch,18] x) => (float[batch,2] y) {\n"
    " [split] a, b, c, d, e, f, g, h, i = Split<axis=1, num_outputs=9>(x)\n"
    " [left] m = Mul(a, e)\n [right] y = Add(m, i) }"
)
TABLE = """g (int64[1,3] ids) => (float[1,3,1024] y) {
    [grow] table = Tile(seed, times)
    [embed] y = Gather(table, ids) }"""
HALF = "g (float16[2,4] x) => (float16[2,4] y) { [scale] m = Mul(x, w)\n [squash] y = Tanh(m) }"
ATTENTION = (
    "g (float[1,32,16] q, float[1,32,16] k, float[1,32,16] v) => (float[1,32,16] y) {\n"
    " [attend] y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v) }"
)


def split():
    return build(SPLIT)


def half():
    return build(HALF, w=normal(4).astype(np.float16))


def attention():
    """A head of 8 at length 32."""
    return build(ATTENTION)


def recurrent(op, more=""):
    """As PyTorch exports one, for sequences of any length. `more` are inputs after the bias."""
    gates, setting = (4, "") if op == "LSTM" else (3, ", linear_before_reset=1")
    node = f"[rnn] y = {op}<hidden_size=4{setting}>(x, w, r, b{more})"
    weights = {"w": normal(1, gates * 4, 3), "r": normal(1, gates * 4, 4, seed=1), "b": normal(1, gates * 8, seed=2)}
    optional = {"lengths": np.int32([1, 1]), "peepholes": normal(1, 12, seed=3)}
    weights |= {name: array for name, array in optional.items() if name in more}
    return build(f"g (float[length,2,3] x) => (float[length,1,2,4] y) {{ {node} }}", **weights)


def table(mebibytes=272):
    """The optimiser makes the table as the model loads, so the file is small."""
    return build(TABLE, seed=normal(16, 1024), times=np.int64([mebibytes * 16, 1]))
