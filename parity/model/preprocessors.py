"""Pictures and sounds through transformers' own processors, which need no PyTorch."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from parity.model.descriptions import missing_extra
from parity.model.media_files import read_picture, read_sound
from parity.records.errors import UsageError
from parity.records.jobs import Array

# From a file to the processor's main tensor, all its tensors by name, and a note for the report.
Reader = Callable[[Path], tuple[Array, Mapping[str, Array], str]]


def picture_reader(folder: Path) -> Reader:
    with _importing_extra("image"):
        from transformers import AutoImageProcessor
    processor = _load(AutoImageProcessor, folder, "pictures")

    def read(path: Path) -> tuple[Array, Mapping[str, Array], str]:
        picture = read_picture(path)
        with _as_usage_error(f"The preprocessor in {folder} cannot take {path}"):
            tensors = processor(picture.pixels, return_tensors="np")
            main = tensors[processor.model_input_names[0]]
        note = f"The picture {path} is {picture.pixels.width}x{picture.pixels.height}"
        if picture.halved:
            note += ", after it was halved for its size"
        return main, tensors, f"{note}."

    return read


def sound_reader(folder: Path) -> Reader:
    with _importing_extra("audio"):
        from transformers import AutoFeatureExtractor
    processor = _load(AutoFeatureExtractor, folder, "sounds")
    with _as_usage_error(f"The preprocessor in {folder} is not one for sounds"):
        wanted = processor.sampling_rate

    def read(path: Path) -> tuple[Array, Mapping[str, Array], str]:
        sound = read_sound(path, wanted)
        samples = sound.samples
        with _as_usage_error(f"The preprocessor in {folder} cannot take {path}"):
            tensors = processor(samples, sampling_rate=wanted, return_tensors="np", return_attention_mask=True)
            main = tensors[processor.model_input_names[0]]
        heard = getattr(processor, "n_samples", len(samples))
        note = f"The sound {path} is {len(samples) / wanted:.1f} s long"
        if sound.stored_rate != wanted:
            note += f", resampled from {sound.stored_rate:,} Hz"
        if heard < len(samples):
            note += f"; the model hears the first {heard / wanted:g} s"
        return main, tensors, f"{note}."

    return read


def _load(auto: Any, folder: Path, what: str) -> Any:
    with _as_usage_error(f"The preprocessor in {folder} cannot be loaded for {what}"):
        return auto.from_pretrained(folder, trust_remote_code=False, local_files_only=True)


@contextmanager
def _importing_extra(extra: str) -> Iterator[None]:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # That PyTorch is absent, for one.
    try:
        yield
    except ImportError as error:
        raise missing_extra(extra, error) from error


@contextmanager
def _as_usage_error(failure: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # Each decoder and processor has errors of its own.
        raise UsageError(f"{failure}: {' '.join(str(error).split())[:200].rstrip('.')}.") from error
