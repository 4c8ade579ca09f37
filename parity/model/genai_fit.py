"""Whether a genai_config.json fits the graph that it names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from parity.model.decoder import LOGITS, layout_of
from parity.model.genai_config import GenaiConfig
from parity.model.model import Model
from parity.model.roles import roles_of
from parity.records.errors import UsageError
from parity.records.lists import first_few

_AXES = {"num_key_value_heads": 1, "head_size": 3}  # Of a cache of keys.


def require_config_to_fit(model: Model, config: GenaiConfig, file: str) -> None:
    for misfits in (_misnamed_inputs, _misnamed_outputs, _wrong_layers, _wrong_heads, _wrong_vocabulary):
        for misfit in misfits(model, config):
            raise UsageError(f"{config.path} does not fit {file}: {misfit}.")


def _misnamed_inputs(model: Model, config: GenaiConfig) -> Iterator[str]:
    """A config may name an input that its graph does without, but then the graph has no other in its place."""
    inputs = [spec.name for spec in model.inputs]
    named = config.names("inputs").values()
    absent = [name for name in named if name not in inputs]
    unnamed = [name for name in inputs if name not in named and not config.cache_named(name)]
    layout = layout_of(model)
    if absent and (unnamed or not layout.main_input):
        yield f"it names the input '{absent[0]}', and the graph has {first_few(unnamed or inputs, 3)}"
    yield from _misnamed_caches(config, [name for name in unnamed if name in layout.presents])


def _misnamed_caches(config: GenaiConfig, unnamed_caches: Sequence[str]) -> Iterator[str]:
    if unnamed_caches:
        patterns = ", ".join(past for past, _ in config.cache_patterns().values())
        yield f"it names the caches {patterns}, and the graph has {first_few(unnamed_caches, 3)}"


def _misnamed_outputs(model: Model, config: GenaiConfig) -> Iterator[str]:
    outputs = [spec.name for spec in model.outputs]
    caches = [config.cache_named(spec.name) for spec in model.inputs]
    wanted = [*(cache.present for cache in caches if cache), config.names("outputs").get(LOGITS)]
    if lacking := [name for name in wanted if name and name not in outputs]:
        yield f"it names the output '{lacking[0]}', and the graph has {first_few(outputs, 3)}"


def _wrong_layers(model: Model, config: GenaiConfig) -> Iterator[str]:
    layers = config.size("num_hidden_layers")
    with_cache = [cache.layer for spec in model.inputs if (cache := config.cache_named(spec.name))]
    if not layers or not with_cache:
        return
    # The last layers of a hybrid may have no cache, or share that of an earlier one.
    may_lack_caches = any("layer_types" in key or "shared" in key for key in config.decoder)
    count = max(with_cache) + 1
    if count > layers or (count < layers and not may_lack_caches):
        yield f"its num_hidden_layers is {layers}, and the graph has caches for {count}"


def _wrong_heads(model: Model, config: GenaiConfig) -> Iterator[str]:
    """Layers may differ, so a size is wrong only if no layer has it."""
    layout = layout_of(model)
    roles = roles_of(model)
    keys = [spec for spec in model.inputs if layout.token_axes.get(spec.name) == 2 and len(spec.shape or ()) == 4]
    for name, axis in _AXES.items():
        sizes = [roles[spec.name].sizes.get(axis, (spec.shape or ())[axis]) for spec in keys]
        fixed = [size for size in sizes if isinstance(size, int)]
        if fixed and config.size(name) not in (None, *fixed):
            yield f"its {name} is {config.size(name)}, and the graph's is {fixed[0]}"


def _wrong_vocabulary(model: Model, config: GenaiConfig) -> Iterator[str]:
    logits = layout_of(model).logits
    for spec in model.outputs:
        width = spec.shape[-1] if spec.name == logits and spec.shape else None
        if isinstance(width, int) and config.size("vocab_size") not in (None, width):
            yield f"its vocab_size is {config.size('vocab_size')}, and the graph's '{spec.name}' has {width}"
