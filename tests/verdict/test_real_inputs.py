"""--text, --image and --audio, and models named as people paste them."""

import hashlib
import json
import sys
import wave

import numpy as np
import onnx
import pytest
from PIL import Image
from support import MINILM, RELU, build, normal, printed_command, real_models, run_cli, save, valid_json
from support.pipeline_models import WORDS, decoder

import parity
from parity.model import hub
from parity.model.cases import find_cases, left_out
from parity.model.reading import read_model

PICTURES = "g (float[n,3,224,224] pixel_values) => (float[n,3,1,1] y) { y = GlobalAveragePool(pixel_values) }"
SOUNDS = "g (float[n,80,3000] input_features) => (float[n,80,1] y) { y = GlobalAveragePool(input_features) }"
REPOSITORY = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture
def check(checker):
    return lambda model, *inputs, **options: checker.check(model, *inputs, targets="cpu", **options)


def fed(case):
    return {each.name: (each.shape, each.sha256) for each in case.inputs}


def as_fed(tensors):
    return {name: (x.shape, hashlib.sha256(np.ascontiguousarray(x)).hexdigest()) for name, x in tensors.items()}


def embedding(path, rows=20, length="length", name="input_ids"):
    signature = f"(int64[1,{length}] {name}, int64[1,{length}] attention_mask) => (float[1,{length},4] y)"
    return save(path, f"g {signature} {{ y = Gather(table, {name}) }}", table=normal(rows, 4))


def test_a_hub_model_gets_what_its_tokenizer_gives_in_transformers(check):
    from transformers import AutoTokenizer

    texts = ["Wörld, hello! 你好", "a longer text " * 50]  # The tokenizer's file asks to pad and cut to 128.
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    result = check(MINILM, text=texts)
    assert [fed(case) for case in result.cases] == [as_fed(tokenizer(text, return_tensors="np")) for text in texts]


def test_a_decoder_gets_positions_and_an_empty_cache(check, tmp_path):
    (case,) = check(decoder(tmp_path) / "onnx/model.onnx", text="the cat sat").cases
    empty = np.zeros((1, 1, 0, 8), "f4")
    assert fed(case) == as_fed(
        {
            "input_ids": np.array([[WORDS.index(word) for word in ("the", "cat", "sat")]]),
            "attention_mask": np.ones((1, 3), "i8"),
            "position_ids": np.array([[0, 1, 2]]),
            "past_key_values.0.key": empty,
            "past_key_values.0.value": empty,
        }
    )


def test_a_file_holds_a_text_on_each_line_however_it_was_saved(check, tmp_path):
    model = embedding(decoder(tmp_path) / "m.onnx", name="tokens")
    (tmp_path / "texts.txt").write_bytes(b"\xef\xbb\xbfthe cat \r\n\r\na dog ran\r\n")
    from_file, typed = (check(model, text=text).cases for text in (tmp_path / "texts.txt", ["the cat", "a dog ran"]))
    assert [fed(case) for case in from_file] == [fed(case) for case in typed]
    assert [case.inputs[0].shape for case in typed] == [(1, 2), (1, 3)]


def test_a_model_of_fixed_length_gets_padding_that_its_mask_hides(check, tmp_path):
    (case,) = check(embedding(decoder(tmp_path) / "m.onnx", length=4), text="the cat").cases
    assert fed(case) == as_fed({"input_ids": np.array([[4, 6, 0, 0]]), "attention_mask": np.array([[1, 1, 0, 0]])})


def test_given_inputs_go_with_each_text(check, tmp_path):
    mask = {"attention_mask": np.array([[1, 0]])}
    cases = check(
        embedding(tmp_path / "m.onnx"), mask, text=["a cat", "a dog"], processor=decoder(tmp_path / "p")
    ).cases
    assert [fed(case)["attention_mask"] for case in cases] == [as_fed(mask)["attention_mask"]] * 2


def test_a_picture_gets_what_resnets_processor_gives(check, tmp_path):
    from transformers import AutoImageProcessor
    from transformers.image_utils import load_image

    pixels = np.random.default_rng(0).integers(0, 256, (300, 410, 3), "u1")
    turned = Image.Exif()
    turned[274] = 6  # As a telephone that was held upright stores it.
    files = [tmp_path / name for name in ("turned.jpg", "grey.png", "clear.png")]
    Image.fromarray(pixels).save(files[0], exif=turned)
    Image.fromarray(pixels).convert("L").save(files[1])
    Image.fromarray(pixels).convert("RGBA").save(files[2])
    processor = AutoImageProcessor.from_pretrained("microsoft/resnet-50")
    result = check(build(PICTURES), image=files, processor="hf:microsoft/resnet-50")
    expected = [as_fed(processor(load_image(str(file)), return_tensors="np")) for file in files]
    assert [fed(case) for case in result.cases] == expected


def tone(path, rate, channels=1):
    samples = (np.sin(2 * np.pi * 440 * np.arange(rate) / rate) * 9000).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(np.repeat(samples, channels).tobytes())
    return samples.astype("f4") / 32768


def test_a_sound_gets_what_whispers_processor_gives_at_any_rate(check, tmp_path):
    from transformers import AutoFeatureExtractor

    processor = AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    expected = processor(tone(tmp_path / "a.wav", 16000), sampling_rate=16000, return_tensors="np")
    tone(tmp_path / "b.wav", 44100, channels=2)
    options = {"processor": "https://huggingface.co/openai/whisper-tiny"}
    assert fed(check(build(SOUNDS), audio=tmp_path / "a.wav", **options).cases[0]) == as_fed(expected)
    means = {"y": expected["input_features"].mean(-1, keepdims=True)}
    assert check(build(SOUNDS), audio=tmp_path / "b.wav", expected=means, atol=0.02, **options).ok


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda path: embedding(path, rows=10), {"text": "the cat"}, "does not fit the model: it has 20 tokens"),
        (lambda path: embedding(path, length=2), {"text": "the cat sat"}, "has 3 tokens, and the model takes"),
        (embedding, {"text": "texts.txt"}, "no such file"),
        (embedding, {"text": "a", "processor": "."}, "no tokenizer.json in .*--processor"),
        (lambda path: save(path, RELU), {"text": "a cat"}, r"takes text. It has: x \(float32\)"),
        (lambda path: save(path, PICTURES), {"image": "broken.png"}, "broken.png is no picture"),
        (lambda path: save(path, PICTURES), {"image": "absent.png"}, "absent.png: no such file"),
        (lambda path: save(path, PICTURES), {"image": "fine.png"}, r"does not fit the model.*\[1, 3, 8, 8\]"),
    ],
)
def test_what_does_not_fit_is_named(check, tmp_path, monkeypatch, model, options, message):
    monkeypatch.chdir(tmp_path)
    folder = decoder(tmp_path / "m")
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_processor_type": "ViTImageProcessor", "size": 8})
    )
    (tmp_path / "broken.png").write_text("<html>")
    Image.new("RGB", (9, 9)).save("fine.png")
    with pytest.raises(parity.UsageError, match=message):
        check(model(folder / "m.onnx"), **options)


def test_a_tokenizer_that_does_not_fit_is_refused_for_a_model_below_the_folder_too(check, tmp_path):
    embedding(decoder(tmp_path) / "onnx/model.onnx", rows=10)
    with pytest.raises(parity.UsageError, match="does not fit the model"):
        check(tmp_path, text="the cat")


def test_a_missing_extra_gets_its_install_command(check, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(parity.UsageError, match=r'pip install "webgpu-parity\[text\]"'):
        check(embedding(decoder(tmp_path) / "m.onnx"), text="a cat")


@pytest.mark.parametrize(
    ("pasted", "name"),
    [
        ("a/b", "hf:a/b"),
        (" https://huggingface.co/a/b/?library=transformers.js", "hf:a/b"),
        ("hf.co/a/b/tree/main/onnx", "hf:a/b/onnx"),
        ("https://huggingface.co/a/b/blob/v2/onnx/my%20model.onnx", "hf:a/b@v2/onnx/my model.onnx"),
        ("https://huggingface.co/a/b/resolve/refs%2Fpr%2F3/m.onnx?download=true", "hf:a/b@refs%2Fpr%2F3/m.onnx"),
        ("hf://a/b@refs/pr/3/m.onnx", "hf:a/b@refs%2Fpr%2F3/m.onnx"),
        ("a/model.onnx", None),
        ("here/lost", None),
    ],
)
def test_names_are_taken_as_people_paste_them(tmp_path, monkeypatch, pasted, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    parsed = hub.parse(pasted)
    assert (parsed and str(parsed)) == name
    assert hub.parse(name) == parsed


def test_a_repository_gives_its_float32_model_and_names_the_rest(minilm):
    assert [(case.name, case.model) for case in find_cases(REPOSITORY)] == [(MINILM, minilm)]
    assert "onnx/model_quantized.onnx" in left_out(REPOSITORY)[0]
    assert hub.download(f"hf:{REPOSITORY}@{minilm.parents[1].name}/onnx/model.onnx") == minilm
    with pytest.raises(parity.UsageError, match="Cannot fetch"):
        hub.download(f"hf:{REPOSITORY}@{'0' * 40}/onnx/model.onnx")


@pytest.mark.slow
def test_the_rest_of_a_repository_is_checked_as_the_note_says():
    done = run_cli(*printed_command(left_out(REPOSITORY)[0], "compare"), "-t", "cpu", "--runs=1", "--json", "-")
    names = {f"onnx/{each['name']}" for each in valid_json(done.stdout)["exports"]}
    assert names == {path for path in hub.sizes(hub.parse(f"hf:{REPOSITORY}")) if path.endswith(".onnx")}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "file"), [("resnet-18", "model"), ("whisper-tiny", "encoder_model")])
def test_a_real_model_gets_its_processors_tensors_and_passes_on_them(checker, tmp_path, name, file):
    from transformers import AutoFeatureExtractor, AutoImageProcessor

    if name == "resnet-18":
        picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 410, 3), "u1"))
        picture.save(path := tmp_path / "a.png")
        given = {"image": path, "processor": "hf:microsoft/resnet-50"}
        expected = AutoImageProcessor.from_pretrained("microsoft/resnet-50")(picture, return_tensors="np")
    else:
        given = {"audio": (path := tmp_path / "a.wav")}
        processor = AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
        expected = processor(tone(path, 16000), sampling_rate=16000, return_tensors="np")
    result = checker.check(real_models.exported(name) / "onnx" / f"{file}.onnx", targets="cpu", **given)
    assert (result.ok, [*fed(result.cases[0]).values()]) == (True, [*as_fed(expected).values()])


def test_weights_behind_links_to_other_folders_are_not_left_for_the_runtime_to_find(check, tmp_path):
    """As in a Hugging Face cache with shared blobs, which onnxruntime up to 1.31 refuses."""
    for folder in ("one", "other", "snapshot"):
        (tmp_path / folder).mkdir()
    model = build("g (float[2,64] x) => (float[2,64] y) { [mm] y = MatMul(x, w) }", w=normal(64, 64))
    onnx.save(model, tmp_path / "one/blob", save_as_external_data=True, location="data")
    (tmp_path / "snapshot/data").symlink_to((tmp_path / "one/data").rename(tmp_path / "other/blob"))
    (linked := tmp_path / "snapshot/model.onnx").symlink_to(tmp_path / "one/blob")
    assert isinstance(read_model(linked).files.source, bytes)
    assert check(linked).verdict == "match"
