"""A folder with genai_config.json is a model: what is read from it, and what is said of a broken one."""

import numpy as np
import pytest
from support import RELU, build, normal, save
from support.genai_folders import FAMILIES, LLM, copied, with_config, with_graph, with_other_names, with_window

from parity import UsageError
from parity.checking.case import session_options
from parity.judge.distributions import token_distance
from parity.model.cases import find_cases, left_out, one_case
from parity.model.decoder import layout_of
from parity.model.decoder_runs import planned_runs, step_past_long_window
from parity.model.made_up import InputMaker
from parity.model.reading import read_model
from parity.records.jobs import DataSet
from parity.records.options import Options
from parity.workflows.pipelines.generate.folder import read_folder


def model_in(folder):
    return read_model(one_case(folder).model)


def feeds_of(model, number=0, **options):
    sizes = planned_runs(layout_of(model), number + 1, None)[number].sizes
    return next(InputMaker(model, Options().updated(**options)).attempts(DataSet(0, {}, {}), number, sizes))[1].feeds


@pytest.mark.parametrize("family", FAMILIES)
def test_the_head_size_follows_from_the_graph_with_no_config_and_no_declared_shapes(family, tmp_path):
    folder = with_graph(copied(family, tmp_path / "bare"), lambda graph: graph.ClearField("value_info"))
    (folder / "genai_config.json").unlink()
    model = model_in(folder)
    assert feeds_of(model)["past_key_values.1.key"].shape == (1, 2, 0, 64)
    free = InputMaker(model, Options()).free_dims(DataSet(0, {}, {}))
    assert [each.key for each in free] == ["batch_size", "sequence_length", "past_sequence_length"]


def test_a_cache_has_the_sizes_of_what_is_appended_to_it():
    text = """g (int64[b,s] input_ids, float[b,heads,past,width] past_0) => (float[b,?,?,?] present_0) {
        rows = Gather(table, input_ids) new = Transpose<perm=[0,2,1,3]>(rows)
        present_0 = Concat<axis=-2>(past_0, new) }"""
    model = read_model(build(text, table=normal(5, 3, 7)).SerializeToString())
    assert feeds_of(model, 1)["past_0"].shape == (
        1,
        3,
        40,
        7,
    )


def test_a_decoder_meets_a_prompt_a_step_and_a_padded_batch():
    model = model_in(LLM / "lfm2")
    prompt, step, batch = (feeds_of(model, number) for number in range(3))
    assert [each["input_ids"].shape for each in (prompt, step, batch)] == [(1, 40), (1, 1), (2, 33)]
    assert step["attention_mask"].shape == (1, 41)
    assert (prompt["past.0.conv"].any(), step["past.0.conv"].any()) == (False, True)
    assert not batch["attention_mask"].all()
    assert np.array_equal(batch["input_ids"] == 2, batch["attention_mask"] == 0)


@pytest.mark.parametrize(
    ("window", "prompt", "long_past"), [(16, 40, None), (100, 108, None), (250, 40, 255), (256, 40, None)]
)
def test_some_run_passes_a_sliding_window_that_the_context_can_pass(window, prompt, long_past, tmp_path):
    layout = layout_of(model_in(with_window(copied("llama", tmp_path / "m"), window)))
    step = step_past_long_window(layout)
    assert (planned_runs(layout, 1, None)[0].sizes.length, step and step.past) == (prompt, long_past)


def test_the_config_gives_the_names(tmp_path):
    model = model_in(with_other_names(copied("llama", tmp_path / "m")))
    step = feeds_of(model, 1)
    assert (step["seen"].tolist(), step["old/1.key"].shape) == ([[1] * 41], (1, 2, 40, 64))
    assert (layout_of(model).logits, layout_of(model).presents["old/0.value"]) == ("scores", "new/0.value")


def test_the_config_gives_the_provider_options_and_the_users_come_first(tmp_path):
    own = {"enableGraphCapture": "1", "validationMode": "disabled", "enableInt64": "1", "preferredLayout": "NHWC"}
    session = {"provider_options": [{"webgpu": own}, {"cuda": {"other": "1"}}], "session.disable_prepacking": "1"}
    model = read_model(with_config(copied("llama", tmp_path / "m"), decoder__session_options=session) / "model.onnx")
    options = session_options(Options().updated(ep_options={"preferredLayout": "NCHW"}), model)
    assert options.ep_options == {"enableInt64": "1", "preferredLayout": "NCHW"}
    assert options.session_config == {"session.disable_prepacking": "1"}


def test_the_config_names_the_file_also_when_saved_with_a_byte_order_mark(tmp_path):
    folder = with_config(copied("llama", tmp_path / "m"), decoder__filename="text.onnx")
    (folder / "model.onnx").rename(folder / "text.onnx")
    config = folder / "genai_config.json"
    config.write_text(config.read_text(), "utf-8-sig")
    assert model_in(folder).files.decoder is not None
    assert read_folder(folder).model == folder / "text.onnx"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"decoder__head_size": 32}, "its head_size is 32, and the graph's is 64"),
        ({"decoder__num_key_value_heads": 4}, "its num_key_value_heads is 4, and the graph's is 2"),
        ({"decoder__num_hidden_layers": 3}, "its num_hidden_layers is 3, and the graph has caches for 2"),
        ({"decoder__num_hidden_layers": 1}, "its num_hidden_layers is 1"),
        ({"vocab_size": 32000}, "its vocab_size is 32000, and the graph's 'logits' has 320"),
        ({"decoder__inputs__input_ids": "tokens"}, "it names the input 'tokens', and the graph has input_ids"),
        ({"decoder__inputs__past_key_names": "k%d"}, "it names the caches k%d"),
        ({"decoder__outputs__logits": "scores"}, "it names the output 'scores'"),
        ({"decoder__outputs__present_key_names": "k%d"}, "it names the output 'k0'"),
        ({"decoder__head_size": "64"}, "head_size must be a whole number"),
        ({"decoder__inputs": []}, "'inputs' must hold an object"),
        ({"decoder__filename": "../model.onnx"}, "outside its own folder"),
        ({"decoder": {}}, "names no model"),
    ],
)
def test_a_config_that_does_not_fit_its_graph_is_named(changes, said, tmp_path):
    folder = with_config(copied("llama", tmp_path / "m"), **changes)
    for given in (folder, folder / "model.onnx"):
        with pytest.raises(UsageError, match=r"genai_config\.json") as raised:
            model_in(given)
        assert said in str(raised.value)


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.data", "genai_config.json", "tokenizer.json"])
@pytest.mark.parametrize("keep", [None, 0, 0.5])
def test_a_missing_or_cut_file_is_named(name, keep, tmp_path):
    path = copied("llama", tmp_path / "m") / name
    if keep is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(UsageError) as raised:
        folder = read_folder(path.parent)
        read_model(folder.model)
        folder.tokenizer()
    assert name in str(raised.value).split(". Expected")[0]


def test_a_broken_folder_among_others_is_a_case_that_cannot_be_read(tmp_path):
    copied("llama", tmp_path / "sound")
    (copied("llama", tmp_path / "broken") / "genai_config.json").write_text("{")
    broken, sound = find_cases(tmp_path)
    assert read_model(sound.model).genai is not None
    with pytest.raises(UsageError, match=r"genai_config\.json is not JSON"):
        read_model(broken.model)


def test_a_model_of_several_parts_is_checked_part_by_part_and_refused_elsewhere(tmp_path):
    folder = with_config(copied("llama", tmp_path / "m"), vision={"filename": "eyes.onnx"})
    with pytest.raises(UsageError, match=r"eyes\.onnx is missing: genai_config\.json names it as the model's vision"):
        find_cases(folder)
    save(folder / "eyes.onnx", RELU)
    assert [(case.name, case.model.name) for case in find_cases(folder)] == [
        ("m/decoder", "model.onnx"),
        ("m/vision", "eyes.onnx"),
    ]
    assert left_out(folder) == []
    with pytest.raises(UsageError, match="a model of 2 parts"):
        one_case(folder)
    with pytest.raises(UsageError, match="the parts decoder, vision"):
        read_folder(folder)


def test_a_folder_is_an_original_and_a_target_is_none():
    assert Options().updated(reference=str(LLM / "llama")).original
    assert Options().updated(reference="web@./dist").original is None


def test_token_distance_is_the_kl_divergence_of_the_export_from_the_original():
    original = np.log([0.5, 0.3, 0.2])
    distance = token_distance(np.log([0.25, 0.5, 0.25]) + 7, original)
    assert distance.kl == pytest.approx(0.5 * np.log(2) + 0.3 * np.log(0.6) + 0.2 * np.log(0.8))
    assert (distance.same_top, np.exp(distance.added_surprise)) == (False, pytest.approx(2))
    assert token_distance(np.array([0, np.nan, 0]), original).kl == np.inf
    assert token_distance(np.array([0, -np.inf, 0]), original).kl == np.inf
    assert token_distance(np.array([*original, 99]), original).kl == 0
