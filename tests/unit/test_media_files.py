"""Pictures and sounds as scanners, phones and browsers write them."""

import struct
import wave
import zlib

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from parity import UsageError
from parity.model import media_files
from parity.model.media_files import read_picture, read_sound, require_picture, require_sound

RAMP = np.tile(np.arange(256, dtype="u1"), (64, 1))


def grey(path):
    pixels = np.asarray(read_picture(path).pixels)
    assert pixels.shape[-1] == 3
    return pixels[..., 0].astype(int)


@pytest.mark.parametrize(("name", "order"), [("a.png", "<"), ("a.tiff", "<"), ("b.tiff", ">"), ("a.pgm", "<")])
def test_a_grey_picture_of_16_bits_is_that_of_8(tmp_path, name, order):
    Image.fromarray((RAMP.astype("u2") * 257).astype(f"{order}u2")).save(tmp_path / name)
    assert np.array_equal(grey(tmp_path / name), RAMP)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_a_picture_that_does_not_say_what_white_is_is_refused(tmp_path, dtype):
    Image.fromarray(RAMP.astype(dtype)).save(tmp_path / "a.tiff")
    with pytest.raises(UsageError, match="does not say which value is white"):
        require_picture(tmp_path / "a.tiff")


def test_a_phones_heic_is_read_and_turned_upright(tmp_path):
    turned = Image.Exif()
    turned[274] = 6
    pillow_heif.from_pillow(Image.fromarray(RAMP).convert("RGB")).save(tmp_path / "a.heic", exif=turned.tobytes())
    assert np.abs(grey(tmp_path / "a.heic") - np.rot90(RAMP, -1)).mean() < 3


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_very_large_picture_is_halved(tmp_path, monkeypatch, name):
    monkeypatch.setattr(media_files, "FULL_SIZE_PIXELS", RAMP.size - 1)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", RAMP.size // 3)  # Past Pillow's own limit, as 200 megapixels are.
    Image.fromarray(RAMP).save(tmp_path / name)
    assert np.abs(grey(tmp_path / name) - RAMP[::2, ::2]).max() < 4
    assert RAMP.size // 3 == Image.MAX_IMAGE_PIXELS


def png_header(path, width, height):
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT")
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def test_a_phones_200_megapixels_are_within_the_limit_and_more_is_refused_from_the_header(tmp_path):
    require_picture(png_header(tmp_path / "phone.png", 16320, 12240))
    with pytest.raises(UsageError, match="past the limit of 256 megapixels"):
        require_picture(png_header(tmp_path / "larger.png", 16000, 16001))


def tone(rate, seconds=1):
    return (np.sin(2 * np.pi * 440 * np.arange(rate * seconds) / rate) / 4).astype("f4")


def recording(path, codec, rate=48000, seconds=1, **muxing):
    with av.open(path, "w", options=muxing) as container:
        stream = container.add_stream(codec, rate=rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.stack([tone(rate, seconds)] * 2), format="fltp", layout="stereo")
        frame.sample_rate = rate
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.m4a", "aac"), ("a.webm", "libopus"), ("a.ogg", "libopus"), ("a.flac", "flac"), ("a.wav", "pcm_s24le")],
)
def test_a_recording_gives_its_tone_in_mono_at_the_models_rate(tmp_path, name, codec):
    sound = read_sound(recording(tmp_path / name, codec), 16000)
    assert (sound.stored_rate, round(len(sound.samples) / 16000, 1)) == (48000, 1)
    middle = slice(2000, 14000)
    assert np.abs(sound.samples[middle] - tone(16000)[middle]).mean() < 0.01


def test_a_sound_past_the_limit_is_refused_with_or_without_a_length_in_its_header(tmp_path, monkeypatch):
    with wave.open(str(tmp_path / "long.wav"), "wb") as file:
        file.setparams((1, 1, 100, 0, "NONE", ""))
        file.writeframes(bytes(100 * 3601))
    with pytest.raises(UsageError, match="past the limit of 60 minutes"):
        require_sound(tmp_path / "long.wav")
    streamed = recording(tmp_path / "browser.webm", "libopus", seconds=2, live="1")
    require_sound(streamed)
    monkeypatch.setattr(media_files, "MAX_SOUND_SECONDS", 1)
    with pytest.raises(UsageError, match="past the limit"):
        require_sound(streamed)


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recording(tmp_path / "other.wav", "pcm_s16le")
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(UsageError, match="is no sound that can be read"):
        read_sound(tmp_path / "list.wav", 16000)


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_picture, b"", "it is empty"),
        (read_picture, b"%PDF-1.7\n", "a PDF document. Export it as PNG"),
        (read_picture, b"\0\0\0\x0cJXL \r\n\x87\n", "a JPEG XL picture. Export it as PNG"),
        (read_picture, b"\0\0\0\x14ftypqt  \0\0\0\0", "a video"),
        (read_picture, b"\xff\xd8\xff\xe0\0\x10JFIF", "damaged, cut short"),
        (require_sound, b"<!doctype html><html>", "an HTML or XML page. Export it as WAV"),
        (require_sound, b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_of_another_format_is_called_what_it_is(tmp_path, read, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read(tmp_path / "file")


def test_a_raw_photo_is_not_taken_for_its_thumbnail(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "a.dng", "TIFF", tiffinfo={50706: b"\1\4\0\0"})
    with pytest.raises(UsageError, match="a camera's raw file"):
        require_picture(tmp_path / "a.dng")
