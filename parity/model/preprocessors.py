"""Pictures and sounds through transformers' own processors, which need no PyTorch."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from parity.model.descriptions import missing_extra
from parity.records.errors import UsageError
from parity.records.jobs import Array

# From a file to the processor's main tensor, all its tensors by name, and a note for the report.
Reader = Callable[[Path], tuple[Array, Mapping[str, Array], str]]


def picture_reader(folder: Path) -> Reader:
    with _needing("image"):
        from PIL import Image, ImageOps
        from transformers import AutoImageProcessor
    processor = _load(AutoImageProcessor, folder, "pictures")

    def read(path: Path) -> tuple[Array, Mapping[str, Array], str]:
        with _or_else(f"{path} is no picture that can be read"), Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored).convert("RGB")
        with _or_else(f"The preprocessor in {folder} cannot take {path}"):
            tensors = processor(picture, return_tensors="np")
            main = tensors[processor.model_input_names[0]]
        return main, tensors, f"The picture {path} is {picture.width}x{picture.height}."

    return read


def sound_reader(folder: Path) -> Reader:
    with _needing("audio"):
        import soundfile
        import soxr
        from transformers import AutoFeatureExtractor
    processor = _load(AutoFeatureExtractor, folder, "sounds")
    with _or_else(f"The preprocessor in {folder} is not one for sounds"):
        wanted = processor.sampling_rate

    def read(path: Path) -> tuple[Array, Mapping[str, Array], str]:
        with _or_else(f"{path} is no sound that can be read"), path.open("rb") as file:
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
        if not channels.size:
            raise UsageError(f"{path} holds no sound.")
        samples = channels.mean(axis=1) if rate == wanted else soxr.resample(channels.mean(axis=1), rate, wanted)
        with _or_else(f"The preprocessor in {folder} cannot take {path}"):
            tensors = processor(samples, sampling_rate=wanted, return_tensors="np", return_attention_mask=True)
            main = tensors[processor.model_input_names[0]]
        heard = getattr(processor, "n_samples", len(samples))
        note = f"The sound {path} is {len(samples) / wanted:.1f} s long"
        note += f", resampled from {rate:,} Hz" * (rate != wanted)
        return main, tensors, note + f"; the model hears the first {heard / wanted:g} s" * (heard < len(samples)) + "."

    return read


def _load(auto: Any, folder: Path, what: str) -> Any:
    with _or_else(f"The preprocessor in {folder} cannot be loaded for {what}"):
        return auto.from_pretrained(folder, trust_remote_code=False, local_files_only=True)


@contextmanager
def _needing(extra: str) -> Iterator[None]:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # That PyTorch is absent, for one.
    try:
        yield
    except ImportError as error:
        raise missing_extra(extra, error) from error


@contextmanager
def _or_else(failure: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # Each decoder and processor has errors of its own.
        raise UsageError(f"{failure}: {' '.join(str(error).split())[:200].rstrip('.')}.") from error
