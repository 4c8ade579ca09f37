"""A tiny decoder and a tiny Whisper, laid out as the published ones are."""

import json
import wave

import numpy as np

from support import normal, save

WORDS = ["<s>", "</s>", "<user>", "<bot>", "the", "a", "cat", "dog", "sat", "ran"]
WORDS += ["on", "in", "mat", "sun", "and", "then", "it", "was", "very", "good"]
_WIDTH, CONTEXT = 8, 256
_SIGNATURE = """g (int64[batch,sequence] input_ids, int64[batch,total] attention_mask,
    int64[batch,sequence] position_ids,
    float[batch,heads,past_sequence_length,8] "past_key_values.0.key",
    float[batch,heads,past_sequence_length,8] "past_key_values.0.value")
    => (float[batch,sequence,20] logits, float[batch,heads,total,8] "present.0.key",
    float[batch,heads,total,8] "present.0.value")"""
_ATTENTION = """
    words = Gather(embedding, input_ids)  places = Gather(positions, position_ids)  x = Add(words, places)
    x4 = Unsqueeze(x, one)  k = MatMul(x4, wk)  v = MatMul(x4, wv)
    "present.0.key" = Concat<axis=2>("past_key_values.0.key", k)
    "present.0.value" = Concat<axis=2>("past_key_values.0.value", v)
    kt = Transpose<perm=[0,1,3,2]>("present.0.key")  scores = MatMul(x4, kt)
    mask = Cast<to=1>(attention_mask)  masked = Mul(scores, mask)  weights = Softmax(masked)
    mixed = MatMul(weights, "present.0.value")  mixed3 = Squeeze(mixed, one)  h = Add(mixed3, x)
    plain = MatMul(h, head)"""
_RIGHT_BIAS = "[bias] b = Mul(scale, zero)"
_WRONG_BIAS = "[bias] b = LeakyRelu<alpha=0.5>(plain)"  # Under a planted kernel.


def decoder_weights():
    head = normal(_WIDTH, len(WORDS), seed=5)
    head[:, :4] = 0  # So that it writes words, and does not end at once.
    return {
        "embedding": normal(len(WORDS), _WIDTH, seed=1),
        "positions": normal(CONTEXT, _WIDTH, seed=2),
        "wk": normal(_WIDTH, _WIDTH, seed=3) / 4,
        "wv": normal(_WIDTH, _WIDTH, seed=4) / 2,
        "head": head,
    }


def decoder(folder, *, wrong_kernel=False, config=None, tokenizer_config=None, **weights):
    bias = {} if wrong_kernel else {"scale": np.ones(20, "f4"), "zero": np.float32(0)}
    body = f"{_ATTENTION} {_WRONG_BIAS if wrong_kernel else _RIGHT_BIAS} logits = Add(plain, b)"
    weights = {"one": np.array([1]), **decoder_weights(), **bias, **weights}
    save(folder / "onnx/model.onnx", f"{_SIGNATURE} {{ {body} }}", **weights)
    sizes = {"n_head": 1, "n_embd": _WIDTH, "n_positions": CONTEXT, "vocab_size": len(WORDS)}
    _write(folder / "config.json", {**sizes, "bos_token_id": 0, "eos_token_id": 1, **(config or {})})
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    _write(
        folder / "tokenizer.json",
        {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "it"},
        },
    )
    if tokenizer_config:
        _write(folder / "tokenizer_config.json", tokenizer_config)
    return folder


def greedy_in_numpy(prompt, count):
    """What `decoder` should write, worked out with no cache and no runtime."""
    w, tokens = decoder_weights(), [WORDS.index(word) for word in prompt.split()]
    for _ in range(count):
        x = w["embedding"][tokens] + w["positions"][: len(tokens)]
        weights = np.exp(x @ w["wk"] @ x[-1])
        tokens.append(int(((weights / weights.sum() @ x @ w["wv"] + x[-1]) @ w["head"]).argmax()))
    return tokens[-count:]


def whisper(folder):
    """It hears nothing, but has Whisper's signature: it says "a b" and ends."""
    save(
        folder / "onnx/encoder_model.onnx",
        """g (float[1,80,3000] input_features) => (float[1,80,8] last_hidden_state) {
            last_hidden_state = MatMul(input_features, w) }""",
        w=normal(3000, 8) / 3000,
    )
    follows = np.zeros((7, 8), "f4")
    follows[[6, 0, 1], [0, 1, 2]] = 1
    save(
        folder / "onnx/decoder_model.onnx",
        """g (int64[1,n] input_ids, float[1,80,8] encoder_hidden_states) => (float[1,n,8] logits) {
            likely = Gather(follows, input_ids)  heard = ReduceMean(encoder_hidden_states, one)
            logits = Add(likely, heard) }""",
        follows=follows,
        one=np.array([1]),
    )
    marks = ["endoftext", "startoftranscript", "en", "transcribe", "notimestamps"]
    added = [{"id": number, "content": f"<|{mark}|>"} for number, mark in enumerate(marks, 2)]
    _write(folder / "tokenizer.json", {"added_tokens": added, "model": {"vocab": {"\u0120a": 0, "\u0120b": 1}}})


def tone(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 22050, 0, "NONE", ""))
        file.writeframes((8000 * np.sin(np.arange(22050) / 10)).astype("<i2").tobytes())


def _write(path, data):
    path.write_text(json.dumps(data), "utf-8")
