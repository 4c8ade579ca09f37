"""Language models as onnxruntime-genai's builder writes them: checked, generated from, compared and fixed."""

import contextlib
import json
import threading

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from support import RELU, build, codes, valid_json
from support.genai_folders import FAMILIES, LLM, copied, with_graph, with_other_names, with_scales_changed, with_window
from support.pipeline_models import WORDS, decoder, decoder_weights
from support.planted import ON_WEBGPU, Kernel
from tokenizers import Tokenizer

import parity
from parity.checker import engine_of
from parity.graph import nudging
from parity.model.reading import read_model
from parity.report.terminal import plain_text
from parity.targets import sessions
from parity.targets.base import Target
from parity.targets.genai.target import GenaiTarget
from parity.workflows.pipelines.generate import generate

WRONG_SIGMOID = Kernel("Sigmoid", factor=1.5, dtype="float16", on=(*ON_WEBGPU, "genai"))
ALL_THREE = ["web", "native", "genai"]


def generated(folder, targets, tokens=4, **options):
    with parity.Checker(targets=targets, **options) as checker:
        return generate(engine_of(checker), folder, "Hi", tokens)


def statuses_in(result):
    return {target.status for case in result.cases for target in case.targets}


def test_qwen3_is_judged_in_genais_own_loop_on_a_prompt_a_step_and_a_batch(checker):
    result = checker.check(LLM / "qwen3", targets=["genai"])
    assert (statuses_in(result), len(result.cases)) == ({"rounding"}, 3)
    for case in result.cases:
        (genai,) = case.targets
        assert (case.reference, genai.placement.on_provider > 10) == ("cpu", True)
        assert max(output.relative_l2 for output in genai.outputs) < 0.1
        assert genai.runtime.startswith("onnxruntime-genai 0.")


def test_a_wrong_kernel_is_named_on_genai_in_each_layer_with_one_fresh_worker(checker, plant, monkeypatch):
    plant(WRONG_SIGMOID)
    fresh_workers = []
    monkeypatch.setattr(GenaiTarget, "fresh", lambda target: fresh_workers.append(target) or Target.fresh(target))
    result = checker.check(LLM / "qwen3", targets=["genai"], runs=1, dims={"sequence_length": 1})
    assert [each.node for each in result.culprits] == [f"/model/layers.{n}/mlp/act_fn/Sigmoid" for n in (0, 1)]
    assert len(fresh_workers) == 1


def test_a_wrong_kernels_effect_is_seen_where_the_references_plain_graph_runs_wrongly(checker, plant):
    plant(WRONG_SIGMOID)
    result = checker.check(LLM / "granite", targets=["native"], runs=1, dims={"sequence_length": 1})
    assert "reference-unstable" in codes(result.targets[0])
    assert {each.op for each in result.culprits} == {"Sigmoid"}


def test_noise_is_measured_on_a_prompt_where_no_weight_is_small(checker, monkeypatch):
    """As in an untrained model of 1B, nothing is small but the gains, which are all 1. The cache is empty."""
    monkeypatch.setattr(nudging, "_SMALL_WEIGHT", 0)
    (native,) = checker.check(LLM / "qwen3_5", targets=["native"], runs=1).targets
    worst = max(native.outputs, key=lambda output: output.error)
    assert (native.status, worst.error > 0.25, worst.envelope > worst.relative_l2) == ("rounding", True, True)


def test_a_quantised_output_inside_its_envelope_costs_no_run_for_its_drift(checker):
    def replay_of(**options):
        return checker.check(LLM / "qwen3", targets=["native"], runs=1, dims={"sequence_length": 4}, **options)

    usual, always = (replay_of(replay=mode).targets[0] for mode in ("auto", "always"))
    assert (usual.status, usual.replay.judged) == (always.status, always.replay.judged)
    assert (bool(usual.replay.drift), bool(always.replay.drift)) == (False, True)


@pytest.mark.parametrize(("large_from", "together"), [(0, False), (2**31, True)])
def test_large_models_are_loaded_one_after_the_other(checker, monkeypatch, large_from, together):
    monkeypatch.setattr(sessions, "_LARGE_MODEL_BYTES", large_from)
    loading, counts = set(), []
    both = threading.Barrier(2, timeout=30 if together else 0.5)
    exchange = Target._exchange

    def waiting_for_the_other(target, job):
        if job.header["job"] != "load":
            return exchange(target, job)
        loading.add(target)
        with contextlib.suppress(threading.BrokenBarrierError):
            both.wait()
        counts.append(len(loading))
        both.abort()
        answer = exchange(target, job)
        loading.remove(target)
        return answer

    monkeypatch.setattr(Target, "_exchange", waiting_for_the_other)
    model = build("g (float[4] x) => (float[4] y) { y = Add(x, w) }", w=np.float32(large_from + 7))
    assert checker.check(model, targets=["web", "native"], runs=1).ok
    assert (max(counts) > 1) == together


def test_genai_passes_nothing_that_its_loop_did_not_run(checker):
    assert codes(checker.check(build(RELU), targets=["genai"], runs=1).targets[0])[0] == "needs-inputs"
    dims = {"sequence_length": 1, "past_sequence_length": 5}
    (made_up_cache,) = checker.check(LLM / "qwen3", targets=["genai"], runs=1, dims=dims).targets
    assert (made_up_cache.status, codes(made_up_cache)[0]) == ("untestable", "needs-inputs")


def test_genai_is_judged_on_every_output(checker, tmp_path):
    def expose_hidden_states(graph):
        hidden = next(node for node in graph.node if "logits" in node.output).input[0]
        graph.output.append(next(each for each in graph.value_info if each.name == hidden))

    folder = with_graph(copied("llama", tmp_path / "m"), expose_hidden_states)
    (genai,) = checker.check(folder, targets=["genai"], runs=1, dims={"sequence_length": 4}).targets
    assert (genai.status, len(genai.outputs)) == ("rounding", 6)


def test_an_input_that_genai_does_not_make_is_named_and_accuses_no_node(checker, tmp_path):
    def scale_logits(graph):
        next(node for node in graph.node if "logits" in node.output).output[0] = "unscaled"
        graph.node.append(helper.make_node("Mul", ["unscaled", "scale"], ["logits"]))
        graph.input.append(helper.make_tensor_value_info("scale", TensorProto.FLOAT16, [1]))

    folder = with_graph(copied("llama", tmp_path / "m"), scale_logits)
    (genai,) = checker.check(folder, targets=["genai"], runs=1).targets
    assert (genai.status, codes(genai)[0]) == ("untestable", "needs-inputs")
    assert "'scale'" in genai.findings[0].message


def test_the_reference_writes_the_right_text_where_its_plain_graph_runs_wrongly(warm_workers):
    """The CPU gets Granite wrong with optimisation off, and right with it on, as the target has it."""
    result = generated(LLM / "granite", ["cpu"], opt_level="basic")
    reference, cpu = result.generation.texts
    assert (result.ok, reference.tokens) == (True, cpu.tokens)
    assert "reference-unstable" in codes(result.cases[0].targets[0])


def test_a_generation_parts_from_the_reference_at_one_token(warm_workers):
    """Granite amplifies rounding, so genai's own cache is soon far from the reference's. Each step has its own."""
    result = generated(LLM / "granite", ["genai"], tokens=8)
    assert result.ok, plain_text(result)
    first = result.generation.texts[1].first_difference
    parting = result.pipeline.parted["genai"]
    assert (parting.step, parting.output) == (first.position + 1, "logits")
    assert parting.margin == pytest.approx(first.expected.reference - first.got.reference)


def test_other_names_change_nothing_in_the_text(warm_workers, tmp_path):
    renamed = with_other_names(copied("llama", tmp_path / "m"))
    usual, other = (generated(folder, ["cpu"]).generation.texts[0].tokens for folder in (LLM / "llama", renamed))
    assert usual == other


def mean_kl_by_a_bare_script(original, export, prompt, count):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = [onnxruntime.InferenceSession(folder / "model.onnx", options) for folder in (original, export)]
    tokens = Tokenizer.from_file(str(original / "tokenizer.json")).encode(prompt).ids
    empty = {each.name: np.zeros((1, 2, 0, 64), "f2") for each in sessions[0].get_inputs()[2:]}
    divergences = []
    for _ in range(count):
        feeds = {"input_ids": [tokens], "attention_mask": [[1] * len(tokens)], **empty}
        p, q = (np.exp(session.run(["logits"], feeds)[0][0, -1].astype("f8")) for session in sessions)
        divergences.append(np.sum(p / p.sum() * np.log(p / p.sum() / (q / q.sum()))))
        tokens.append(int(p.argmax()))
    return np.mean(divergences)


@pytest.fixture
def exports(tmp_path):
    for name, factor in (("a_ruined", -1), ("b_near", 1.1), ("c_far", 1.5)):
        with_scales_changed(copied("llama", tmp_path / "exports" / name), factor)
    return tmp_path / "exports"


def test_compare_ranks_exports_as_a_bare_scripts_kl_divergence_does(cli, exports, tmp_path):
    asked = ("--reference", LLM / "llama", "--prompt", "Hello", "--tokens", "6", "--no-chat", "--runs", "1")
    reports = ("--json", "-", "--html", tmp_path / "r.html", "--markdown", tmp_path / "r.md")
    done = cli("compare", exports, *asked, "-t", "cpu", "--opt-level", "basic", *reports)
    found = valid_json(done.stdout)
    rows = {row["name"].partition("/")[0]: row for row in found["exports"]}
    assert (done.returncode, list(rows)) == (1, ["b_near", "c_far", "a_ruined"])
    assert [row["faithful"] for row in rows.values()] == [True, True, False]
    for name, row in rows.items():
        bare = mean_kl_by_a_bare_script(LLM / "llama", exports / name, "Hello", 6)
        assert row["next_tokens"]["mean_kl"] == pytest.approx(bare, rel=0.25)
    for report in (done.stderr, (tmp_path / "r.html").read_text(), (tmp_path / "r.md").read_text()):
        assert "mean KL" in report
        assert "Hello" in report


def test_generate_holds_an_export_to_the_limit_on_every_prompt(cli, exports, tmp_path):
    (tmp_path / "prompts.txt").write_text("One\r\n\r\nTwo\r\n", "utf-8-sig")
    asked = ("--reference", LLM / "llama", "--prompts", tmp_path / "prompts.txt", "--tokens", "3", "-t", "cpu")
    done = cli("generate", exports / "b_near", *asked, "--json", "-", "--html", tmp_path / "r.html")
    measured = valid_json(done.stdout)["cases"][-1]["details"]["next_tokens"]
    assert (done.returncode, measured["tokens"], [each["prompt"] for each in measured["texts"]]) == (
        0,
        6,
        ["One", "Two"],
    )
    assert "Faithful to" in (tmp_path / "r.html").read_text()
    strict = cli("generate", exports / "b_near", *asked, "--max-kl", measured["mean_kl"] / 2)
    assert (strict.returncode, "unfaithful-export" in strict.stdout) == (1, True)


def test_the_caches_decide_nothing_of_an_export(checker, exports):
    result = checker.check(exports / "b_near", targets=["cpu"], reference=LLM / "llama", runs=1)
    assert [output.name for output in result.cases[0].details.fidelity.outputs] == ["logits"]


def test_fix_writes_a_whole_folder(cli, tmp_path):
    done = cli("fix", LLM / "llama", "--out", tmp_path / "fixed", "-t", "cpu", "--runs", "1")
    assert done.returncode == 0
    assert read_model(tmp_path / "fixed" / "model.onnx").files.decoder is not None
    for name in ("genai_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        assert (tmp_path / "fixed" / name).read_bytes() == (LLM / "llama" / name).read_bytes()


@pytest.mark.slow
def test_a_fixed_folder_is_proven_in_genais_own_loop(cli, plant, tmp_path):
    plant(WRONG_SIGMOID)
    few = ("-t", "genai", "--runs", "1", "--dim", "sequence_length=1")
    done = cli("fix", LLM / "qwen3", "--out", tmp_path / "fixed", *few, "--json", "-")
    assert (done.returncode, json.loads(done.stdout)["changed"]) == (0, True)
    assert cli("check", tmp_path / "fixed", *few).returncode == 0


def test_fix_replaces_no_other_models_folder(cli, tmp_path):
    other = copied("lfm2", tmp_path / "other")
    done = cli("fix", LLM / "qwen3", "--out", other, "-t", "cpu")
    assert (done.returncode, "genai_config.json" in done.stderr) == (2, True)
    assert (other / "model.onnx").read_bytes() == (LLM / "lfm2" / "model.onnx").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_passes_on_all_three_targets(checker, warm_workers, family):
    assert statuses_in(checker.check(LLM / family, targets=ALL_THREE)) == {"rounding"}
    result = generated(LLM / family, ALL_THREE, tokens=8)
    assert result.ok, plain_text(result)


def test_recurrent_states_are_caches_and_a_prompt_that_genai_masks_is_explained(checker, warm_workers):
    """This model's chat template holds its pad token, which onnxruntime-genai 0.18 hides from Qwen3.5."""
    assert checker.check(LLM / "qwen3_5", targets=["native", "genai"]).ok
    native, genai = generated(LLM / "qwen3_5", ["native", "genai"], tokens=2).cases[0].targets
    assert (native.status, genai.status, "masked-prompt" in codes(genai)) == ("rounding", "mismatch", True)


@pytest.mark.slow
def test_a_sliding_window_is_passed_on_all_three_targets(checker, tmp_path):
    result = checker.check(with_window(copied("llama", tmp_path / "m"), 48), targets=ALL_THREE)
    assert (result.ok, result.cases[0].inputs[0].shape) == (True, (1, 56))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_wrong_kernel_is_named_in_each_family(checker, plant, family):
    plant(WRONG_SIGMOID)
    result = checker.check(LLM / family, targets=ALL_THREE)
    assert {(each.op, each.target.partition(":")[0]) for each in result.culprits} == {
        ("Sigmoid", each) for each in ALL_THREE
    }


def test_compare_judges_a_transformers_js_repository_on_prompts(cli, tmp_path):
    folder = tmp_path / "repository"
    decoder(folder)
    decoder(tmp_path / "ruined", head=-decoder_weights()["head"])
    (tmp_path / "ruined/onnx/model.onnx").rename(folder / "onnx/model_q4.onnx")
    done = cli("compare", folder, "--prompt", " ".join(WORDS[4:7]), "--tokens", "3", "-t", "cpu", "--json", "-")
    rows = [(row["name"], row["faithful"], row["next_tokens"]["top1"]) for row in valid_json(done.stdout)["exports"]]
    assert (done.returncode, rows) == (1, [("model.onnx", True, 1), ("model_q4.onnx", False, 0)])
