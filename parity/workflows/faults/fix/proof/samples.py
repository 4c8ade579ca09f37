"""The inputs that nodes really get, as the whole model runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from parity.graph import derive
from parity.graph.inline import Evaluate, Inlined, inline, own_name
from parity.graph.rewrites import Replacement
from parity.graph.rewrites.scopes import with_scoped_names
from parity.model import dtypes
from parity.model.model import Model
from parity.model.spool import Spool
from parity.records.jobs import Tensors
from parity.workflows.faults.fix.proof import values

_MADE_UP_SIZES = (4, 1, 16)


def samples_of(
    model: Model, replacements: Sequence[Replacement], probes: Sequence[Tensors], run: Evaluate
) -> dict[Replacement, list[Tensors]]:
    """For nodes of this model. A probe gives none where the model refuses it, or takes another branch."""
    scoped = with_scoped_names(model)
    spool = Spool()
    found: dict[Replacement, list[Tensors]] = {each: [] for each in replacements}
    for feeds in probes:
        for replacement, sample in _samples_in(inline(scoped, feeds, run), replacements, run):
            found[replacement].append(spool.keep(sample))
    return found


def _samples_in(
    flat: Inlined, replacements: Sequence[Replacement], run: Evaluate
) -> Iterator[tuple[Replacement, Tensors]]:
    """From one run of the inlined model."""
    copies: dict[str, list[onnx.NodeProto]] = {}  # A loop has one for each iteration.
    for node in flat.model.nodes:
        if node.name not in flat.glue:
            copies.setdefault(own_name(node.output[0]), []).append(node)
    wanted = [(each, names) for each in replacements for names in _input_names(each, copies)]
    inner = {name for _, names in wanted for name in names.values()} - flat.feeds.keys()
    computed = run(derive.expose(flat.model, sorted(inner)), flat.feeds) if wanted else None
    if computed is None:
        return
    defaults = {name: flat.model.value(name) for name in (inner - computed.keys()) & flat.model.constants.keys()}
    tensors = {**defaults, **computed, **flat.feeds}
    for each, names in wanted:
        yield each, {name: tensors[there] for name, there in names.items()}


def _input_names(replacement: Replacement, copies: dict[str, list[onnx.NodeProto]]) -> Iterator[dict[str, str]]:
    """For the node's first and last run: what each of its inputs is called in the inlined model."""
    runs = min((len(copies.get(reader, ())) for reader, _ in replacement.readers.values()), default=0)
    for number in sorted({0, runs - 1}) if runs else ():
        yield {name: copies[reader][number].input[slot] for name, (reader, slot) in replacement.readers.items()}


def made_up_samples(replacement: Replacement) -> Iterator[Tensors]:
    """For a node that no probe reached. The original refuses those that do not fit it."""
    specs = replacement.after.inputs
    random = np.random.default_rng(0)
    if any(spec.dtype in (None, "string") for spec in specs):
        return
    for free in _MADE_UP_SIZES if specs else (0,):
        feeds = {}
        for spec in specs:
            declared = ("", "") if spec.shape is None else spec.shape
            shape = [size if isinstance(size, int) else free for size in declared]
            like = np.zeros(shape, dtypes.dtype_of(spec.dtype or ""))
            feeds[spec.name] = values.ordinary(like, random) if "float" in like.dtype.name else np.ones_like(like)
        yield feeds
