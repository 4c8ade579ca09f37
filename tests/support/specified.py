"""The operators that only the GPU has, as their specifications word them: in numpy, in float64, token by token.

Each function takes a node's inputs in order, with None for one that is left out, and its attributes.
"""

import math

import numpy as np


def _silu(x):
    return x / (1 + np.exp(-x))


def _rms(x, gain, epsilon):
    return x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + epsilon) * gain


def bias_add(inputs, settings):
    x, bias, skip = inputs[:3]
    return [x + bias + skip]


def bias_split_gelu(inputs, settings):
    left, right = np.split(inputs[0] + inputs[1], 2, axis=-1)
    return [left * right * (1 + np.vectorize(math.erf)(right / math.sqrt(2))) / 2]


def group_norm(inputs, settings):
    x, gamma, beta, skip, bias = inputs[:5]
    channels_last = settings.get("channels_last", 1)
    x = x if channels_last else np.moveaxis(x, 1, -1)
    if skip is not None:
        x = x + (skip[:, None, None] if skip.ndim == 2 else skip)
    if bias is not None:
        x = x + bias
    y = np.empty_like(x)
    for image in range(len(x)):
        for channels in np.split(np.arange(x.shape[-1]), settings["groups"]):
            group = x[image][..., channels]
            y[image][..., channels] = (group - group.mean()) / np.sqrt(group.var() + settings.get("epsilon", 1e-5))
    y = y * gamma + beta
    y = _silu(y) if settings["activation"] else y
    return [each if channels_last else np.moveaxis(each, -1, 1) for each in (y, x)]


def _projected(x, packed, scales, bias):
    """Two weights of four bits lie in each byte, the first in the low bits, around a zero point of 8."""
    levels = np.stack([packed % 16, packed // 16], axis=-1).reshape(*scales.shape, -1)
    weight = ((levels - 8.0) * scales[..., None]).reshape(len(scales), -1)
    return x @ weight.T + (0 if bias is None else bias)


def _before_projections(inputs, epsilon):
    x, skip, gain = inputs[:3]
    total = x if skip is None else x + skip
    return (total if gain is None else _rms(total, gain, epsilon)), total


def gated_projection(inputs, settings):
    x, total = _before_projections(inputs, settings.get("epsilon", 1e-5))
    return [_silu(_projected(x, *inputs[3:6])) * _projected(x, *inputs[6:9]), total]


def attention_projections(inputs, settings):
    x, total = _before_projections(inputs, settings.get("epsilon", 1e-6))
    return [*(_projected(x, *inputs[slot : slot + 3]) for slot in (3, 6, 9)), total]


def _turned(heads, position, tables, settings):
    if not settings.get("do_rotary"):
        return heads
    cos, sin = (table[position] for table in tables)
    half = len(cos)
    places = np.arange(2 * half) + settings.get("rotary_offset", 0)
    first, second = (places[::2], places[1::2]) if settings.get("rotary_interleaved") else np.split(places, 2)
    turned = heads.copy()
    turned[:, first] = heads[:, first] * cos - heads[:, second] * sin
    turned[:, second] = heads[:, first] * sin + heads[:, second] * cos
    return turned


def _token(inputs, index, position, tables, gains, settings):
    """One token's queries, keys and values, each as [heads, head size]."""
    counts = [settings["num_heads"], settings["kv_num_heads"], settings["kv_num_heads"]]
    row = np.concatenate([each[index] for each in inputs[:3] if each is not None])
    query, key, value = np.split(row.reshape(sum(counts), -1), np.cumsum(counts)[:2])
    if gains[0] is not None:
        epsilon = settings.get("qk_norm_epsilon", 1e-6)
        query = _rms(query, gains[0], settings.get("q_norm_epsilon", epsilon))
        key = _rms(key, gains[1], settings.get("k_norm_epsilon", epsilon))
    return _turned(query, position, tables, settings), _turned(key, position, tables, settings), value


def _attend(query, entries, sink, settings, bias=None):
    """`entries` are pairs of a key and a value. `bias` has a row for each head, and a column for each entry."""
    result = []
    for head, own in enumerate(query):
        shared = head // (settings["num_heads"] // settings["kv_num_heads"])
        scores = np.array([own @ key[shared] for key, _ in entries]) * (settings.get("scale") or len(own) ** -0.5)
        if cap := settings.get("softcap"):
            scores = cap * np.tanh(scores / cap)
        weights = np.exp(scores if bias is None else scores + bias[head % len(bias)])
        total = weights.sum() + (0 if sink is None else np.exp(sink[head]))
        result.append(sum(weight * value[shared] for weight, (_, value) in zip(weights, entries, strict=True)) / total)
    return np.concatenate(result)


def _window(position, settings):
    size = settings.get("local_window_size", -1)
    return list(range(max(position + 1 - size, 0) if size > 0 else 0, position + 1))


def _contiguous(inputs, total, tables, gains, settings):
    """Appends each row's tokens to its cache. Gives the queries by row and position, and both caches."""
    batch, length = inputs[0].shape[:2]
    queries = {}
    caches = None
    for row, index in np.ndindex(batch, length):
        position = total - length + index
        queries[row, position], *new = _token(inputs, (row, index), position, tables, gains, settings)
        caches = caches or [np.zeros((batch, len(each), total, each.shape[1])) for each in new]
        for cache, past, heads in zip(caches, inputs[3:5], new, strict=True):
            cache[row, :, position] = heads
            if past is not None:
                cache[row, :, : total - length] = past[row, :, : total - length]
    return queries, *caches


def group_query_attention(inputs, settings):
    total = int(inputs[6])
    queries, keys, values = _contiguous(inputs, total, inputs[7:9], inputs[14:16], settings)
    rows = []
    for (row, position), query in queries.items():
        places = _window(position, settings)
        bias = None if inputs[10] is None else inputs[10][row % len(inputs[10]), :, position - total][:, places]
        entries = [(keys[row, :, place], values[row, :, place]) for place in places]
        rows.append(_attend(query, entries, inputs[11], settings, bias))
    return [np.reshape(rows, (*inputs[0].shape[:2], -1)), keys, values]


def dynamic_sparse_attention(inputs, settings):
    queries, keys, values = _contiguous(inputs, int(inputs[10]), inputs[11:13], inputs[14:16], settings)
    rows = []
    for token, ((row, position), query) in enumerate(queries.items()):
        selected = inputs[7][token, : inputs[8][token]]
        if settings.get("selected_kv_source") == "auxiliary":
            entries = [(keys[row, :, place], values[row, :, place]) for place in _window(position, settings)]
            entries += [(inputs[5][row, :, place], inputs[6][row, :, place]) for place in selected]
        else:
            entries = [(keys[row, :, place], values[row, :, place]) for place in selected]
        rows.append(_attend(query, entries, inputs[16], settings))
    return [np.reshape(rows, (*inputs[0].shape[:2], -1)), keys, values]


def _paged(inputs, tables, gains, settings):
    """Writes the tokens into their blocks. Gives the queries by request and position, and what reads an entry."""
    keys, values, offsets, pasts, blocks = inputs[3:8]

    def place(request, position):
        return blocks[request, position // keys.shape[1]], position % keys.shape[1]

    queries = {}
    for request, past in enumerate(pasts):
        for position, token in enumerate(range(offsets[request], offsets[request + 1]), past):
            queries[request, position], key, value = _token(inputs, token, position, tables, gains, settings)
            keys[place(request, position)] = key
            values[place(request, position)] = value
    return queries, lambda *where: (keys[place(*where)], values[place(*where)])


def paged_attention(inputs, settings):
    queries, entry = _paged(inputs, inputs[8:10], inputs[12:14], settings)
    rows = [
        _attend(query, [entry(request, place) for place in _window(position, settings)], inputs[11], settings)
        for (request, position), query in queries.items()
    ]
    return [np.array(rows), *inputs[3:5]]


def sparse_paged_attention(inputs, settings):
    queries, entry = _paged(inputs, inputs[14:16], inputs[17:19], settings)
    rows = []
    for token, ((request, position), query) in enumerate(queries.items()):
        selected = inputs[9][token, : inputs[10][token]]
        if settings.get("selected_kv_source") == "auxiliary":
            entries = [entry(request, place) for place in _window(position, settings)]
            entries += [(inputs[11][request, place], inputs[12][request, place]) for place in selected]
        else:
            entries = [entry(request, place) for place in selected]
        rows.append(_attend(query, entries, inputs[16], settings))
    return [np.array(rows), *inputs[3:5]]


SPECIFIED = {
    "BiasAdd": bias_add,
    "BiasSplitGelu": bias_split_gelu,
    "GroupNorm": group_norm,
    "SkipGroupNorm": group_norm,
    "MatMulNBitsMlp": gated_projection,
    "MatMulNBitsQkv": attention_projections,
    "GroupQueryAttention": group_query_attention,
    "DynamicSparseAttention": dynamic_sparse_attention,
    "PagedAttention": paged_attention,
    "SparsePagedAttention": sparse_paged_attention,
}
