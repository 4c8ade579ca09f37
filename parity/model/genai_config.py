"""genai_config.json, which makes a folder a model for onnxruntime-genai: its files, sizes, names and options."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from parity.model.descriptions import read_json
from parity.records.errors import UsageError
from parity.records.genai import CONFIG

DECODER = "decoder"
# Graph capture is for that library's own loop, whose buffers keep their size. Validation changes no result, and
# switched off it would hide the device's errors. A quantised cache has a layout that only that loop makes.
_FOR_ITS_OWN_LOOP = ("enableGraphCapture", "validationMode", "kvCacheQuantizationBits")
_SIZES = ("context_length", "vocab_size", "head_size", "num_hidden_layers", "num_key_value_heads")
_DEFAULT_CACHES = {
    "key": ("past_key_values.%d.key", "present.%d.key"),
    "value": ("past_key_values.%d.value", "present.%d.value"),
}


@dataclass(frozen=True)
class CacheName:
    """What the config says of one cache input."""

    kind: str  # Such as "key", "value", "conv" or "recurrent".
    layer: int
    present: str


@dataclass(frozen=True)
class GenaiConfig:
    path: Path
    model: Mapping[str, Any]  # The section of that name.

    @property
    def decoder(self) -> Mapping[str, Any]:
        return self._section(self.model, DECODER)

    @property
    def parts(self) -> dict[str, str]:
        """The file of each graph, by the name of its part, such as `decoder`, `vision` or `speech`."""
        return dict(_files_in(self.model))

    def size(self, name: str) -> int | None:
        size: int | None = self.decoder.get(name, self.model.get(name))
        return size

    @property
    def pad_token(self) -> int | None:
        token = self.model.get("pad_token_id")
        return token if type(token) is int else None

    @property
    def window(self) -> int | None:
        size = self._section(self.decoder, "sliding_window").get("window_size")
        return size if type(size) is int and size > 0 else None

    def names(self, side: str) -> dict[str, str]:
        """The graph's name for each of the decoder's `inputs` or `outputs`, by its usual name, without caches."""
        named = self._section(self.decoder, side)
        return {usual: own for usual, own in named.items() if isinstance(own, str) and not usual.endswith("_names")}

    def cache_patterns(self) -> dict[str, tuple[str, str]]:
        """For each kind of cache, the names of its inputs and outputs, with %d for the layer."""
        inputs = self._section(self.decoder, "inputs")
        outputs = self._section(self.decoder, "outputs")
        patterns = dict(_DEFAULT_CACHES)
        for key, past in inputs.items():
            found = re.fullmatch(r"past_?(\w*)_names", key)
            if found and isinstance(past, str):
                usual_present = patterns.get(found[1], ("", ""))[1]
                patterns[found[1]] = (past, str(outputs.get(f"present{key.removeprefix('past')}", usual_present)))
        return patterns

    def cache_named(self, name: str) -> CacheName | None:
        for kind, (past, present) in self.cache_patterns().items():
            before, mark, after = past.partition("%d")
            found = re.fullmatch(rf"{re.escape(before)}(\d+){re.escape(after)}", name)
            if mark and found:
                return CacheName(kind, int(found[1]), present.replace("%d", found[1]))
        return None

    @property
    def provider_options(self) -> dict[str, str]:
        """WebGPU's options, as far as they hold for a plain session too."""
        providers = self._section(self.decoder, "session_options").get("provider_options")
        options: dict[str, Any] = {}
        for entry in providers if isinstance(providers, list) else ():
            for provider, own in entry.items() if isinstance(entry, dict) else ():
                if provider.lower().startswith("webgpu") and isinstance(own, dict):
                    options |= own
        return {key: value for key, value in options.items() if isinstance(value, str) and key not in _FOR_ITS_OWN_LOOP}

    @property
    def session_config(self) -> dict[str, str]:
        """The runtime's own entries, whose keys have a dot."""
        session = self._section(self.decoder, "session_options")
        entries = {**session, **self._section(session, "config_entries")}
        return {key: value for key, value in entries.items() if "." in key and isinstance(value, str)}

    def _section(self, within: Mapping[str, Any], name: str) -> Mapping[str, Any]:
        section = within.get(name, {})
        if not isinstance(section, dict):
            raise UsageError(f"{self.path} is damaged: '{name}' must hold an object.")
        return section


def has_config(folder: Path) -> bool:
    """True also for a link that leads nowhere, so that the loss is reported."""
    return (folder / CONFIG).is_symlink() or (folder / CONFIG).exists()


def read_config(folder: Path) -> GenaiConfig:
    path = folder / CONFIG
    model = read_json(path).get("model")
    config = GenaiConfig(path, model if isinstance(model, dict) else {})
    if not config.parts:
        raise UsageError(f"{path} names no model: it has no model.decoder.filename.")
    for name in config.parts.values():
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts or "\0" in name:
            raise UsageError(f"{path} names a model outside its own folder: '{name}'.")
    for name in _SIZES:
        size = config.size(name)
        if size is not None and (type(size) is not int or size < 0):
            raise UsageError(f"{path} is damaged: {name} must be a whole number, and is {size!r}.")
    return config


def files_of(config: GenaiConfig) -> dict[str, Path]:
    """The path of each part. Raises UsageError if one is missing."""
    files = {part: config.path.parent / name for part, name in config.parts.items()}
    for part, path in files.items():
        if not path.is_file():
            raise UsageError(f"{path} is missing: {CONFIG} names it as the model's {part}.")
    return files


def config_beside(model: Path) -> GenaiConfig | None:
    """The config in the model's folder, if this file is its decoder."""
    if not has_config(model.parent):
        return None
    config = read_config(model.parent)
    if not model.exists():
        files_of(config)
    decoder = config.parts.get(DECODER)
    return config if decoder and model.parent / decoder == model else None


def _files_in(model: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """A decoder for an NPU is a `pipeline` of several graphs, each a part of its own."""
    for part, section in model.items():
        if not isinstance(section, dict):
            continue
        if isinstance(section.get("filename"), str) and section["filename"]:
            yield part, section["filename"]
        pipeline = section.get("pipeline")
        for stages in pipeline if isinstance(pipeline, list) else [pipeline]:
            if isinstance(stages, dict):
                yield from _files_in(stages)
