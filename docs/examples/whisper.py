"""Whisper on up to 30 seconds of English. It reads whisper-tiny/ and speech.wav (16-bit) in the working folder."""

import json
import wave
from pathlib import Path

import numpy as np

MODEL = Path("whisper-tiny")
RATE, WINDOW, HOP, FRAMES, BANDS = 16000, 400, 160, 3000, 80
PROMPT = ("<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>")


def transcribe(run):
    tokenizer = json.loads((MODEL / "tokenizer.json").read_text("utf-8"))
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    pieces = {number: piece for piece, number in tokenizer["model"]["vocab"].items()}
    end = special["<|endoftext|>"]

    features = log_mel(read_speech("speech.wav"))
    heard = run(MODEL / "onnx/encoder_model.onnx", {"input_features": features})["last_hidden_state"]
    tokens = [special[name] for name in PROMPT]
    while len(tokens) < 64:
        feeds = {"input_ids": np.array([tokens], np.int64), "encoder_hidden_states": heard}
        logits = run(MODEL / "onnx/decoder_model.onnx", feeds)["logits"]
        token = int(logits[0, -1, : end + 1].argmax())  # Timestamps and other marks come after `end`.
        if token == end:
            break
        tokens.append(token)
    return "".join(pieces[token] for token in tokens[len(PROMPT) :]).replace("\u0120", " ").strip()


def read_speech(path):
    with wave.open(path) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")[:: file.getnchannels()] / 32768
        count = round(len(samples) * RATE / file.getframerate())
    return np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)


def log_mel(samples):
    padded = np.zeros(FRAMES * HOP)
    padded[: len(samples)] = samples[: len(padded)]
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(padded, WINDOW // 2, "reflect"), WINDOW)[::HOP][:FRAMES]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters() @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)[None]


def mel_filters():
    """Triangles on Slaney's scale, which is linear up to 1 kHz, each of the same area."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, BANDS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    return np.array([np.interp(hertz, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(BANDS)])
