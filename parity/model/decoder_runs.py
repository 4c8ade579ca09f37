"""The made-up runs of a decoder are those that it meets: a prompt, a step that goes on from it, and a padded batch."""

from __future__ import annotations

from dataclasses import dataclass, replace

from parity.model.decoder import DecoderLayout, is_paged, layout_of
from parity.model.model import Model
from parity.model.sizes import SMALL, Sizes

_PROMPT = 40  # Attention takes another kernel from 32 tokens, whose last tile is then partly filled.
_BATCH_LENGTH = 33
_PAST_THE_WINDOW = 8
_LONGEST_PROMPT = 256  # Each token of a prompt adds a row of logits, which is as long as the vocabulary.
_LONGER_EACH_ROUND = 11


@dataclass(frozen=True)
class DecoderRun:
    sizes: Sizes
    continues: bool = False  # Its cache is the one that the run before it left.


def decoder_of(model: Model) -> DecoderLayout | None:
    """The layout of a decoder that can begin with an empty cache. One that reads an encoder is no such."""
    if not model.has_graph:
        return None
    layout = layout_of(model)
    reads_an_encoder = any("encoder" in spec.name for spec in model.inputs)
    if not layout.main_input or not layout.token_axes or reads_an_encoder or is_paged(layout):
        return None
    return layout


def planned_runs(layout: DecoderLayout, count: int, fixed_length: int | None) -> list[DecoderRun]:
    """`fixed_length` is the number of new tokens, where the user or the model has decided it."""
    runs: list[DecoderRun] = []
    for number in range(count):
        turn = number % 3
        more = number // 3 * _LONGER_EACH_ROUND
        if turn == 2 and (fixed_length or 0) <= _LONGEST_PROMPT:
            length = _within_context(layout, _BATCH_LENGTH + more)
            runs.append(DecoderRun(replace(SMALL, batch=2, length=length, past=0, padded=True)))
        elif turn == 1 and fixed_length in (None, 1):
            runs.append(DecoderRun(_step(past=fixed_length or runs[-1].sizes.length), continues=True))
        else:
            length = _within_context(layout, _prompt_length(layout) + more)
            runs.append(DecoderRun(replace(SMALL, length=length, past=0)))
    return runs


def step_past_long_window(layout: DecoderLayout) -> Sizes | None:
    """A step on a made-up cache, for a window that no prompt of a fair length would pass."""
    too_long = [window for window in _reachable_windows(layout) if window + _PAST_THE_WINDOW > _LONGEST_PROMPT]
    if not too_long:
        return None
    return _step(past=_within_context(layout, max(too_long) + _PAST_THE_WINDOW))


def _step(past: int) -> Sizes:
    return replace(SMALL, length=1, past=past)


def _prompt_length(layout: DecoderLayout) -> int:
    lengths = [window + _PAST_THE_WINDOW for window in _reachable_windows(layout)]
    return max([_PROMPT, *(length for length in lengths if length <= _LONGEST_PROMPT)])


def _reachable_windows(layout: DecoderLayout) -> list[int]:
    return [window for window in layout.windows if layout.context is None or window < layout.context]


def _within_context(layout: DecoderLayout, length: int) -> int:
    """Leaves room for one more token."""
    return length if layout.context is None else max(min(length, layout.context - 1), 1)
