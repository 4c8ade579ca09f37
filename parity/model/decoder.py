"""A decoder-only language model: which inputs are its tokens and its caches, and how far it sees."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from parity.model import walk
from parity.model.model import Model, attributes
from parity.model.roles import Role, roles_of
from parity.records.genai import GenaiDecoder

TOKENS = "input_ids"
EMBEDDINGS = "inputs_embeds"
MASK = "attention_mask"
POSITIONS = "position_ids"
LOGITS = "logits"
# The slot of each operator's table of cosines, which has a row for each position.
_ROTARY_TABLES = {"GroupQueryAttention": 7, "RotaryEmbedding": 2}


@dataclass(frozen=True)
class DecoderLayout:
    inputs: Mapping[str, str]  # The graph's name for each input that is no cache, by its usual name.
    logits: str | None
    presents: Mapping[str, str]  # By cache input: the output that feeds it in the next step.
    token_axes: Mapping[str, int]  # By cache input: the axis that grows. A state of fixed size has none.
    windows: tuple[int, ...]  # The sizes of its sliding windows.
    context: int | None  # The most tokens that it takes.
    pad_token: int | None

    @property
    def main_input(self) -> str | None:
        """The input whose second axis counts the new tokens."""
        return self.inputs.get(TOKENS) or self.inputs.get(EMBEDDINGS)


_layouts: WeakKeyDictionary[Model, DecoderLayout] = WeakKeyDictionary()


def layout_of(model: Model) -> DecoderLayout:
    """Any model has one. In a model that is no decoder, it has no tokens or no caches."""
    if model not in _layouts:
        _layouts[model] = _find_layout(model, roles_of(model))
    return _layouts[model]


def _find_layout(model: Model, roles: Mapping[str, Role]) -> DecoderLayout:
    config = model.genai
    outputs = {spec.name for spec in model.outputs}
    presents = {name: present for name in roles if (present := _present_of(model, name)) in outputs}
    logits = config.names("outputs").get(LOGITS, LOGITS) if config else LOGITS
    windows = {*_windows(model), config.window if config else None}
    contexts = [*_rotary_table_rows(model), config.size("context_length") if config else None]
    return DecoderLayout(
        inputs={role.usual_name: name for name, role in roles.items() if name not in presents},
        logits=logits if logits in outputs else None,
        presents=presents,
        token_axes={name: axis for name in presents if (axis := roles[name].token_axis) is not None},
        windows=tuple(sorted(filter(None, windows))),
        context=min(filter(None, contexts), default=None),
        pad_token=config.pad_token if config else None,
    )


def _present_of(model: Model, name: str) -> str:
    """The name of the output that would feed this input. Empty for an input that is no cache."""
    named = model.genai.cache_named(name) if model.genai else None
    if named:
        return named.present
    return re.sub(r"^past(_key_values)?", "present", name) if name.startswith("past") else ""


def _windows(model: Model) -> Iterator[int]:
    for node in walk.nested(model.nodes):
        if node.op_type.endswith("Attention") and (window := attributes(node).get("local_window_size", -1)) > 0:
            yield window


def _rotary_table_rows(model: Model) -> Iterator[int]:
    for node in model.nodes:
        slot = _ROTARY_TABLES.get(node.op_type, len(node.input)) if node.domain else len(node.input)
        if slot < len(node.input) and node.input[slot] in model.constants:
            yield model.constants[node.input[slot]].dims[0]


def for_genai(model: Model) -> GenaiDecoder | None:
    """What onnxruntime-genai's loop needs, for a model that it can run from tokens alone."""
    config = model.genai
    layout = layout_of(model)
    if config is None or len(config.parts) > 1 or TOKENS not in layout.inputs:
        return None
    if not layout.presents or not layout.logits or is_paged(layout):
        return None
    made_by_the_loop = {TOKENS, MASK, POSITIONS, *config.names("inputs")}
    return GenaiDecoder(
        config=config.path.absolute(),
        tokens=layout.inputs[TOKENS],
        mask=layout.inputs.get(MASK),
        positions=layout.inputs.get(POSITIONS),
        pad_token=layout.pad_token,
        context=layout.context,
        presents=layout.presents,
        token_axes=layout.token_axes,
        app_inputs=tuple(own for usual, own in layout.inputs.items() if usual not in made_by_the_loop),
        results=tuple(spec.name for spec in model.outputs if spec.name not in layout.presents.values()),
    )


def is_paged(layout: DecoderLayout) -> bool:
    """Whether its cache is a pool of blocks, which a table shares out among requests."""
    return "block_table" in layout.inputs
