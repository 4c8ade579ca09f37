"""What --text takes for a text, for a file and for a mistake."""

import io
import os
import sys
from pathlib import Path

import pytest
from support.pipeline_models import decoder

from parity import UsageError
from parity.model.reading import read_model
from parity.model.real_inputs import with_real_inputs
from parity.model.text_files import texts_of, with_pipes_read
from parity.records.jobs import Case
from parity.records.limits import MAX_TEXT_BYTES, MAX_TEXTS
from parity.records.options import Options

pytestmark = pytest.mark.posix


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my texts").mkdir()
    Path("broken link").symlink_to("nowhere")


@pytest.mark.parametrize(
    "path",
    [
        "data/sentences.csv",
        "data/sentences",
        "sentences.jsonl",
        "prompts.in",
        "test sentences.TXT",
        "Übungen für später.txt",
        "some folder/some file.foo",
        "my texts/first batch",
        "./a b",
        "../a b",
        "~/no such texts",
        "/no such/folder at all",
        r"C:\Users\Me\My Texts\a",
        r"data\sentences",
        "broken link",
        "my texts",
        "my texts/",
    ],
)
def test_a_path_that_leads_to_no_file_is_named_with_the_way_to_mean_it_as_text(path):
    with pytest.raises(UsageError, match=r"no such file|is a folder") as caught:
        texts_of([path])
    assert f'write "literal:{path}"' in str(caught.value)
    assert texts_of([f"literal:{path}"]) == [path]


@pytest.mark.parametrize(
    "text",
    [
        "Hello",
        "Hello.",
        "A quick brown fox.",
        "It does 120 km/h and/or more.",
        "We met on 1/2/2024 at 3.30",
        "Version 3.14",
        "e.g.",
        "日本語/英語の文です。",
        "text: translate this",
        "Ask me at example.com",
        "a\0b",
        "word " * 2000,
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_sentence_stays_a_sentence(text):
    assert texts_of([text]) == [text]


def test_a_path_object_is_never_the_text_itself():
    with pytest.raises(UsageError, match="no such file"):
        texts_of(Options().updated(text=Path("sentences")).text)


def test_standard_input_and_a_pipe_are_read_once_and_serve_every_model(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfthe cat\r\n\r\na.txt\r\n")))
    reading, writing = os.pipe()
    os.write(writing, b"a dog\n")
    os.close(writing)
    values = with_pipes_read(["-", f"/dev/fd/{reading}", "typed"])
    os.close(reading)
    assert texts_of(values) == texts_of(values) == ["the cat", "a.txt", "a dog", "typed"]


def test_a_file_past_the_limit_is_refused_from_its_size_and_an_endless_one_at_the_limit():
    with Path("large.txt").open("wb") as file:
        file.truncate(3 * 2**30)
    for name in ("large.txt", "/dev/zero"):
        with pytest.raises(UsageError, match=f"{name} is past the limit of 16 MiB"):
            texts_of([name])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\n" + b"b" * (MAX_TEXT_BYTES + 1), "Line 2 of texts.txt has 1 MiB, past the limit"),
        (b"a\n" * (MAX_TEXTS + 1), "more than the limit of 10,000 texts"),
        ("the cat".encode("utf-16-le"), "not UTF-8"),
        (b" \n", "holds no text"),
    ],
    ids=["long", "many", "wide", "blank"],
)
def test_a_file_that_cannot_be_fed_is_refused_before_it_is_tokenised(content, message):
    Path("texts.txt").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        texts_of(["texts.txt"])


@pytest.mark.parametrize(
    ("described", "most"),
    [
        ({"tokenizer_config": {"model_max_length": 12}}, 12),
        ({"tokenizer_config": {"model_max_length": int(1e30)}}, 256),
        ({"tokenizer_config": {"model_max_length": 1e30}}, 256),
        ({"tokenizer_config": {"model_max_length": 512}}, 256),
        ({"config": {"model_type": "roberta", "pad_token_id": 1}}, 254),
    ],
)
def test_a_text_one_token_past_the_limit_of_the_tokenizer_or_the_model_is_refused(tmp_path, described, most):
    path = decoder(tmp_path, **described) / "onnx/model.onnx"

    def feed(count):
        options = Options(text=("cat " * count,))
        return with_real_inputs([], Case("model", path), read_model(path), options, options)

    assert feed(most)[0].feeds["input_ids"].shape == (1, most)
    with pytest.raises(UsageError, match=f"has {most + 1} tokens, and the model takes from 1 to {most}"):
        feed(most + 1)
