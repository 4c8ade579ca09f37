"""Decodes pictures and sounds. `require_picture` and `require_sound` check the limits from a header alone."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from parity.model.descriptions import missing_extra
from parity.records.errors import UsageError
from parity.records.jobs import Array
from parity.records.limits import FULL_SIZE_PIXELS, MAX_PICTURE_PIXELS, MAX_SOUND_SECONDS

_BITS_PER_SAMPLE = 258
_PHOTOMETRIC = 262
_DNG_VERSION = 50706
_WHITE_IS_ZERO = 0
_RAW = "a camera's raw file"
# By how a file begins. It is only asked once the decoder has failed.
_FORMATS = {
    rb"\Z": "empty",
    rb"version https://git-lfs": "a Git LFS pointer, whose file `git lfs pull` fetches",
    rb"%PDF": "a PDF document",
    rb"PK\x03\x04": "a zip archive",
    rb"(<\?xml.*)?<svg": "an SVG drawing",
    rb"\s*<": "an HTML or XML page",
    rb"\xff\x0a|....JXL ": "a JPEG XL picture",
    rb"....ftypcrx |II[UR]|FUJIFILM": _RAW,
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II\*\0|MM\0\*|....ftyp(hei|mif1|avif)": "a picture",
    rb"RIFF....WAVE|fLaC|OggS|ID3|....ftypM4A": "a sound",
    rb"....ftyp|\x1a\x45\xdf\xa3": "a video or a recording",
    rb"MThd": "a MIDI score",
}
_CONVERT = {
    "picture": "Export it as PNG or JPEG, as with: magick FILE picture.png",
    "sound": "Export it as WAV, as with: ffmpeg -i FILE sound.wav",
}


@dataclass(frozen=True)
class Picture:
    pixels: Any  # A PIL image: upright, in RGB, and halved if it is very large.
    halved: bool


@dataclass(frozen=True)
class Sound:
    samples: Array  # Mono, at the rate that was asked for.
    stored_rate: int


def require_picture(path: Path) -> None:
    with _opened_picture(path):
        pass


def read_picture(path: Path) -> Picture:
    with _opened_picture(path) as stored:
        from PIL import ImageOps

        width, height = stored.size
        too_large = width * height > FULL_SIZE_PIXELS
        if too_large:
            stored.draft("RGB", (width // 2, height // 2))  # A JPEG is then decoded at that size.
        ImageOps.exif_transpose(stored, in_place=True)
        pixels = _in_eight_bits(stored)
        if pixels.mode not in ("L", "RGB"):
            pixels = pixels.convert("RGB")
        if too_large and pixels.width * pixels.height == width * height:
            pixels = pixels.reduce(2)
        return Picture(pixels.convert("RGB"), halved=too_large)


@contextmanager
def _opened_picture(path: Path) -> Iterator[Any]:
    try:
        import pillow_heif
        from PIL import Image
    except ImportError as error:
        raise missing_extra("image", error) from error
    pillow_heif.register_heif_opener()
    too_large = f"{path} is past the limit of {MAX_PICTURE_PIXELS // 10**6} megapixels for a picture. Scale it down."
    pillows_limit = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = MAX_PICTURE_PIXELS // 2  # Pillow refuses at twice this.
    try:
        with _decoding(path, "picture"):
            try:
                stored = Image.open(path)
            except Image.DecompressionBombError:
                raise UsageError(too_large) from None
            with stored:
                _require_known_range(stored, path)
                yield stored
    finally:
        Image.MAX_IMAGE_PIXELS = pillows_limit


def _require_known_range(stored: Any, path: Path) -> None:
    if _DNG_VERSION in getattr(stored, "tag_v2", {}):  # Pillow would give its thumbnail.
        raise UsageError(f"{path} is no picture that can be read: it is {_RAW}. {_CONVERT['picture']}")
    if stored.mode == "F" or (stored.mode == "I" and stored.format not in ("PNG", "PPM")):
        raise UsageError(
            f"{path} holds floats, or signed or 32-bit integers, and does not say which value is white. "
            "Save it with 8 or 16 unsigned bits, or give the tensor with -i."
        )


def _in_eight_bits(stored: Any) -> Any:
    """Scales a deep grey picture to 8 bits. Pillow's own conversion clips at 255, and makes it white."""
    from PIL import Image

    if not stored.mode.startswith("I"):
        return stored
    tags = getattr(stored, "tag_v2", {})
    (bits,) = tags.get(_BITS_PER_SAMPLE, (16,))
    grey = (np.asarray(stored) >> (bits - 8)).astype(np.uint8)
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        grey = 255 - grey
    return Image.fromarray(grey)


def require_sound(path: Path) -> None:
    with _opened_sound(path) as (container, stream):
        if container.duration is not None:
            _require_short(container.duration / 1e6, path)
            return
        seconds = 0.0  # A browser's recording has no length in its header.
        for packet in container.demux(stream):
            seconds += float((packet.duration or 0) * stream.time_base)
            _require_short(seconds, path)


def read_sound(path: Path, rate: int) -> Sound:
    """Decodes, mixes to mono and resamples piece by piece, so that only the result is held in memory."""
    with _opened_sound(path) as (container, stream):
        import av
        import soxr

        to_floats = av.AudioResampler(format="fltp")
        resampler = None
        stored_rate = 0
        seconds = 0.0
        pieces = []
        for decoded in container.decode(stream):
            for frame in to_floats.resample(decoded):
                stored_rate = frame.sample_rate
                seconds += frame.samples / stored_rate
                _require_short(seconds, path)
                mono = frame.to_ndarray().mean(axis=0)
                if stored_rate != rate:
                    resampler = resampler or soxr.ResampleStream(stored_rate, rate, 1)
                    mono = resampler.resample_chunk(mono)
                pieces.append(mono)
        if resampler:
            pieces.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
    if not any(map(len, pieces)):
        raise UsageError(f"{path} holds no sound.")
    return Sound(np.concatenate(pieces), stored_rate)


@contextmanager
def _opened_sound(path: Path) -> Iterator[tuple[Any, Any]]:
    try:
        import av
        import soxr  # noqa: F401
    except ImportError as error:
        raise missing_extra("audio", error) from error
    nothing_else = {"protocol_whitelist": "none"}  # A playlist would have FFmpeg open other files, and URLs.
    with (
        _decoding(path, "sound"),
        path.open("rb") as file,
        av.open(file, "r", container_options=nothing_else, metadata_errors="replace") as container,
    ):
        if not container.streams.audio:
            raise UsageError(f"{path} holds no sound: it is {_format_of(path) or 'a file with no audio track'}.")
        yield container, container.streams.audio[0]


def _require_short(seconds: float, path: Path) -> None:
    if seconds > MAX_SOUND_SECONDS:
        minutes = MAX_SOUND_SECONDS // 60
        raise UsageError(
            f"{path} is past the limit of {minutes} minutes for a sound. Cut it, as with: ffmpeg -i FILE -t 30 part.wav"
        )


@contextmanager
def _decoding(path: Path, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UsageError:
        raise
    except PermissionError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # Each decoder has errors of its own.
        found = _format_of(path) or "of an unknown format"
        if found == f"a {kind}":
            found = "damaged, cut short, or of a rare variant of its format"
        raise UsageError(f"{path} is no {kind} that can be read: it is {found}. {_CONVERT[kind]}") from error


def _format_of(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(1024)
    return next((name for start, name in _FORMATS.items() if re.match(start, head, re.DOTALL)), None)
