"""`parity generate` on a tiny decoder with a cache."""

from dataclasses import replace

import numpy as np
import pytest
from support import (
    RELU,
    codes,
    normal,
    save,
    valid_json,
)
from support.pipeline_models import CONTEXT, WORDS, decoder, greedy_in_numpy
from support.planted import Kernel

import parity
from parity.checker import engine_of
from parity.report.terminal import plain_text
from parity.targets.base import Target
from parity.workflows.pipelines.generate import generate

PROMPT = "the cat sat"
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %} <user> {{ m.content }}{% endfor %}{{ ' <bot>' if add_generation_prompt }}"
)


@pytest.fixture
def engine(checker):
    return engine_of(checker)


@pytest.fixture
def native(warm_workers):
    with parity.Checker("native") as checker:
        yield engine_of(checker)


def test_the_command_writes_the_same_text_on_each_target(tmp_path, cli):
    done = cli("generate", decoder(tmp_path), "--prompt", PROMPT, "--tokens", "8", "--json", "-")
    document, expected = valid_json(done.stdout), greedy_in_numpy(PROMPT, 8)
    assert (done.returncode, document["verdict"], len(document["cases"])) == (0, "match", 9)
    texts = document["cases"][-1]["details"]["generation"]["texts"]
    assert [(text["target"], text["tokens"]) for text in texts] == [
        (n, expected) for n in ("reference", "web", "native")
    ]
    assert done.stderr.count(" ".join(WORDS[token] for token in expected[:4])) == 3
    assert done.stderr.count("tokens/s") == 3


def test_the_free_run_leaves_the_cache_on_the_device(engine, tmp_path, monkeypatch):
    crossed, run = [], Target.run

    def spy(target, job):
        answer = run(target, job)
        crossed.extend([[*job.feeds, *answer.outputs]] if job.extra.get("feed_kept") else [])
        return answer

    monkeypatch.setattr(Target, "run", spy)
    assert generate(engine, decoder(tmp_path), PROMPT, 4).verdict == "match"
    assert crossed == [["input_ids", "attention_mask", "position_ids", "logits"]] * 6


def test_a_cache_that_goes_wrong_only_on_the_device_is_no_rounding(native, tmp_path, monkeypatch):
    """No release is known to have this fault, so the keys and values that are kept are swapped on their way in."""
    run = Target.run

    def swapped(target, job):
        kept = job.extra.get("feed_kept", {})
        extra = {**job.extra, "feed_kept": dict(zip(kept, reversed(kept.values()), strict=True))}
        return run(target, replace(job, extra=extra))

    monkeypatch.setattr(Target, "run", swapped)
    result = generate(native, decoder(tmp_path), PROMPT, 4)
    assert (result.worst_case.name, result.verdict, codes(result.targets[0])) == (
        "free run",
        "mismatch",
        ["needs-context"],
    )


def test_a_wrong_kernel_shows_the_first_token_that_differs_with_both_logits(native, tmp_path, plant):
    plant(Kernel(factor=-4))
    result = generate(native, decoder(tmp_path, wrong_kernel=True), PROMPT, 6)
    reference, ours = result.generation.texts
    first = ours.first_difference
    assert (result.verdict, [culprit.node for culprit in result.culprits]) == ("mismatch", ["bias"])
    assert (first.expected.token, first.got.token) == (reference.tokens[first.position], ours.tokens[first.position])
    assert first.expected.reference > first.got.reference and first.got.target > first.expected.target
    assert f"native first differs at token {first.position + 1}" in plain_text(result)


def test_targets_that_differ_alike_are_shown_together(warm_workers, tmp_path, plant):
    plant(Kernel(factor=-4))
    with parity.Checker(targets=["native", "native:webgpu"]) as checker:
        report = plain_text(generate(engine_of(checker), decoder(tmp_path, wrong_kernel=True), PROMPT, 6))
    assert ("native, native:webgpu first differ at" in report, report.count("chosen by")) == (True, 1)


def test_a_near_tie_that_rounding_decides_is_amplified_with_its_margin(native, tmp_path):
    twins = normal(8, 1) * (1 + 1e-7 * normal(8, 20, seed=1))
    result = generate(native, decoder(tmp_path, config={"eos_token_id": None}, head=twins), PROMPT, 12)
    first, parted = result.generation.texts[1].first_difference, result.pipeline.parted["native"]
    assert (result.verdict, codes(result.targets[0]), parted.step) == ("rounding", ["amplified"], first.position + 1)
    assert parted.margin == first.expected.reference - first.got.reference < 1e-5


def test_the_chat_template_is_used_unless_refused(native, tmp_path):
    folder = decoder(tmp_path, tokenizer_config={"chat_template": TEMPLATE, "bos_token": {"content": "<s>"}})
    for chat, words in ((True, f"<s> <user> {PROMPT} <bot>"), (False, PROMPT)):
        fed = generate(native, folder / "onnx/model.onnx", PROMPT, 1, chat=chat).generation.prompt_tokens
        assert " ".join(WORDS[token] for token in fed) == words


def test_it_stops_at_the_end_token_and_at_the_end_of_the_context(native, tmp_path):
    first = greedy_in_numpy(PROMPT, 1)
    ended = generate(native, decoder(tmp_path / "a", config={"eos_token_id": [1, *first]}), PROMPT, 9)
    assert list(ended.generation.texts[1].tokens) == first
    full = generate(native, decoder(tmp_path / "b"), "cat " * (CONTEXT - 1), 9)
    assert full.ok and len(full.generation.texts[1].tokens) == 2 and "room for 2 of the 9" in full.notes[0]


def test_a_decoder_with_no_cache_is_fed_the_whole_text(native, tmp_path):
    save(
        decoder(tmp_path) / "onnx/model.onnx",
        "g (int32[1,n] input_ids) => (float[1,n,20] logits) { logits = Gather(follows, input_ids) }",
        follows=np.roll(np.eye(20, dtype="f4"), 1, axis=1),
    )
    result = generate(native, tmp_path, "the", 3)
    assert result.generation.texts[1].text == "a cat dog" and result.cases[2].inputs[0].shape == (1, 3)


def _cache_of_no_known_shape(folder):
    inputs = 'int64[b,s] input_ids, float[b,heads,past,width] "past_key_values.0.key"'
    outputs = 'float[b,s] logits, float[b,heads,past,width] "present.0.key"'
    body = 'logits = Cast<to=1>(input_ids)  "present.0.key" = Neg("past_key_values.0.key")'
    save(folder / "onnx/model.onnx", f"g ({inputs}) => ({outputs}) {{ {body} }}")
    (folder / "config.json").write_text("{}")


def _two_precisions(folder):
    (folder / "onnx/model.onnx").rename(folder / "onnx/model_q4.onnx")
    (folder / "onnx/model_fp16.onnx").touch()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer.json. Expected a folder with onnx/"),
        (lambda folder: (folder / "onnx/model.onnx").unlink(), r"has no onnx/model\*.onnx"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json is not JSON"),
        (_cache_of_no_known_shape, "tells the shape of 'past_key_values.0.key'"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), "is no tokenizer"),
        (lambda folder: save(folder / "onnx/model.onnx", RELU), "is no decoder"),
        (lambda folder: decoder(folder, config={"is_encoder_decoder": True}), "parity pipeline"),
        (lambda folder: decoder(folder, config={"n_positions": 2}), "has 3 tokens, and the model's context holds 2"),
        (lambda folder: decoder(folder, tokenizer_config={"chat_template": "{{ ''.__class__.a }}"}), "--no-chat"),
        (_two_precisions, "several models"),
    ],
)
def test_a_folder_that_is_no_such_model_says_what_was_expected(native, tmp_path, spoil, message):
    spoil(decoder(tmp_path))
    with pytest.raises(parity.UsageError, match=message):
        generate(native, tmp_path, PROMPT, 2)
