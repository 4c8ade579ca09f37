"""Is an export faithful, and which one should ship?"""

from html import unescape

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import MINILM, RELU, build, codes, leaky_case, normal, printed_command, run_cli, save, statuses, valid_json
from support.pipeline_models import decoder
from support.planted import Kernel
from support.processes import children, having

import parity
from parity.checker import engine_of
from parity.judge.likeness import likeness
from parity.model import hub
from parity.model.export_names import dtype_of, is_original, part_of
from parity.records.comparison import Comparison
from parity.report import comparison as reports
from parity.targets.base import Target
from parity.workflows.shipping.compare import compare_exports, exports_named
from parity.workflows.shipping.perf import measure
from parity.workflows.suites.settings import Settings, read_layer
from parity.workflows.suites.suite import Suite

W, X = normal(32, 32), normal(6, 32, seed=1)
LINEAR = "g (float[n,32] x) => (float[n,32] logits) { logits = MatMul(x, w) }"
HALF = """g (float16[n,32] x) => (float16[n,32] logits) {
    wide = Cast<to=1>(x)  y = MatMul(wide, w)  logits = Cast<to=10>(y) }"""
STEPS = "g (float[n,32] x) => (float[n,32] logits) { a = Cast<to=1>(steps)  w = Mul(a, scale)  logits = MatMul(x, w) }"


def noisy(by):
    return W + by * normal(32, 32, seed=2)


def cosine(a, b):
    return float(a.ravel() @ b.ravel() / np.linalg.norm(a) / np.linalg.norm(b))


def exports(folder, part="model"):
    save(folder / f"{part}.onnx", LINEAR, w=W)
    save(folder / f"{part}_quantized.onnx", STEPS, steps=np.round(W * 20).astype("i1"), scale=np.float32(0.05))
    save(folder / f"{part}_q4.onnx", LINEAR, w=noisy(1))
    return folder


@pytest.fixture
def check(checker):
    return lambda model, inputs=None, **options: checker.check(model, inputs or {"x": X}, targets="cpu", **options)


@pytest.fixture
def compare(checker, tmp_path):
    def run(paths, inputs=None, only=(), targets="cpu", **options):
        suite = Suite(engine_of(checker), Settings(tmp_path), read_layer({"targets": targets, **options}))
        return compare_exports(suite, exports_named(paths, only), inputs)

    return run


def test_a_bad_export_fails_in_its_own_row_and_no_target_is_blamed(checker, tmp_path):
    bad, original = exports(tmp_path) / "model_q4.onnx", tmp_path / "model.onnx"
    result = checker.check(bad, {"x": X}, targets="native", reference=original, min_cosine=0.95)
    assert [(each.spec, each.status) for each in result.targets] == [("native", "match"), ("export", "mismatch")]
    assert (result.exit_code, codes(result.targets[1])[0], result.culprits) == (1, "unfaithful-export", ())
    found = result.cases[0].details.fidelity
    assert [found.cosine, found.targets["native"]] == pytest.approx([cosine(X @ noisy(1), X @ W)] * 2, abs=1e-5)
    valid_json(result.to_json())


def test_limits_hold_overall_or_for_one_output_and_find_the_original_by_its_name(check, tmp_path):
    bad = exports(tmp_path) / "model_q4.onnx"
    assert check(tmp_path / "model_quantized.onnx", min_cosine=0.99).ok
    assert not check(bad, reference=tmp_path / "model.onnx").ok
    assert check(bad, min_cosine={"*": 0.99, "logits": 0.5}).ok
    assert not check(bad, min_cosine=["0.5", "logits=0.99"]).ok


def test_the_top_class_is_counted_over_all_data_sets(check, tmp_path):
    rows = normal(20, 32, seed=3)
    share = np.mean((rows @ W).argmax(1) == (rows @ noisy(1)).argmax(1))
    bad, each_alone = exports(tmp_path) / "model_q4.onnx", [{"x": row[None]} for row in rows]
    assert 0 < share < 1
    assert [check(bad, each_alone, min_top1=least).ok for least in (share, share + 0.01)] == [True, False]


def test_expected_outputs_stand_for_the_original_under_a_limit(check):
    model, expected = build(LINEAR, w=noisy(0.1)), {"logits": X @ W}
    assert statuses(check(model, expected=expected, min_cosine=0.98)) == ["match", "rounding"]
    assert statuses(check(model, expected=expected, min_cosine=0.9999)) == ["match", "mismatch"]


@pytest.mark.parametrize(
    ("weights", "status", "code"),
    [
        (W * np.nan, "mismatch", "unfaithful-export"),
        (W * 0, "mismatch", "unfaithful-export"),
        (W * 6, "mismatch", "unfaithful-export"),
    ],
)
def test_what_a_cosine_cannot_see_is_told(check, tmp_path, weights, status, code):
    row = check(build(LINEAR, w=weights), reference=exports(tmp_path) / "model.onnx").targets[-1]
    assert (row.status, code in codes(row)) == (status, True)


def test_an_original_that_cannot_run_is_no_pass(check, tmp_path):
    broken = save(tmp_path / "o.onnx", "g (float[n,32] x) => (float[n,32] logits) { logits = local.Absent(x) }")
    assert check(build(LINEAR, w=W), reference=broken).exit_code == 3


def test_a_reference_of_another_model_or_none_at_all_is_refused(check, compare, tmp_path):
    other = save(tmp_path / "other/relu.onnx", RELU)
    with pytest.raises(parity.UsageError, match=r"relu.onnx is not this model's original: its input 'x' has shape"):
        check(build(LINEAR, w=W), reference=other)
    with pytest.raises(parity.UsageError, match="needs the original"):
        check(build(LINEAR, w=W), min_cosine=0.9)
    with pytest.raises(parity.UsageError, match="is not this model's original"):
        compare(exports(tmp_path / "m"), reference=other)
    with pytest.raises(parity.UsageError, match="No float32 original"):
        compare(save(tmp_path / "lone/model_q4.onnx", RELU))


def test_int8_minilm_passes_and_fails_with_its_scales_multiplied(checker, minilm, tmp_path):
    published = MINILM.replace("model.onnx", "model_quantized.onnx")
    model = onnx.load(hub.download(published))
    for scale in (each for each in model.graph.initializer if each.name.endswith("_scale")):
        scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) * 6, scale.name))
    onnx.save(model, tmp_path / "spoilt.onnx")
    options = {"targets": "cpu", "text": "A quick brown fox.", "min_cosine": 0.95, "replay": "never"}
    assert checker.check(published, **options).targets[-1].status == "rounding"
    spoilt = checker.check(tmp_path / "spoilt.onnx", reference=MINILM, processor=MINILM, **options)
    assert (spoilt.exit_code, codes(spoilt.targets[-1])[0]) == (1, "unfaithful-export")


def test_each_export_has_a_row_and_the_original_runs_once(compare, tmp_path, monkeypatch):
    save(exports(tmp_path / "onnx") / "model_fp16.onnx", HALF, w=W)
    (tmp_path / "onnx/model_int8.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    original, runs, run = tmp_path / "onnx/model.onnx", [], Target.run
    monkeypatch.setattr(Target, "run", lambda target, job: runs.append(job) or run(target, job))
    found = compare(tmp_path, {"x": X})
    rows = {each.name: each for each in found.exports}
    assert {name: each.ok for name, each in rows.items()} == {
        "model.onnx": True,
        "model_fp16.onnx": True,
        "model_int8.onnx": False,
        "model_q4.onnx": False,
        "model_quantized.onnx": True,
    }
    assert rows["model_q4.onnx"].cosine == pytest.approx(cosine(X @ noisy(1), X @ W), abs=1e-5)
    assert "Git LFS pointer" in rows["model_int8.onnx"].findings[0].message
    assert (found.reference, found.exit_code, rows["model.onnx"].bytes) == ("model.onnx", 1, original.stat().st_size)
    assert found.best == {"cpu": min((e for e in found.exports if e.ok), key=lambda e: e.targets[0].median_ms).name}
    references = [job.model.key for job in runs if job.options.opt_level == "disabled"]
    assert len(references) == len(set(references)) == 4


def test_an_export_that_a_target_runs_wrongly_is_not_advised_there(compare, tmp_path, plant):
    plant(Kernel(factor=-1))
    leaky_case(tmp_path / "case")
    found = compare(tmp_path / "case", targets=["native", "cpu"])
    (export,) = found.exports
    assert (export.faithful, export.ok, found.best) == (True, False, {"cpu": "model.onnx"})
    assert export.targets[0].cosine < 0.99 < export.targets[1].cosine


def test_parts_are_compared_apart_and_a_filter_keeps_their_originals(compare, tmp_path):
    exports(tmp_path, "encoder_model")
    for name in ("decoder_model.onnx", "decoder_model_quantized.onnx"):
        save(tmp_path / name, RELU)
    found = compare(tmp_path / "*.onnx", {"x": X}, only="q8")
    assert [(part.name, part.reference) for part in found.parts] == [
        ("decoder_model", "decoder_model.onnx"),
        ("encoder_model", "encoder_model.onnx"),
    ]
    assert (found.ok, len(found.exports), "of decoder_model were made up" in found.notes[0]) == (True, 2, True)
    assert reports.steps(found)[0].code == 'dtype: { decoder_model: "q8", encoder_model: "q8" }'


def test_names_that_follow_no_convention_are_one_part(compare, tmp_path):
    for name, by in (("net.onnx", 0), ("net_try.onnx", 0.1), ("net_try2.onnx", 0.2), ("small.onnx", 0.3)):
        save(tmp_path / name, LINEAR, w=noisy(by))
    found = compare(tmp_path)
    assert (found.reference, len(found.exports)) == ("net.onnx", 4)


@pytest.mark.parametrize(
    ("path", "part", "original", "dtype"),
    [
        ("onnx/decoder_model_merged_q4f16.onnx", "decoder_model_merged", False, "q4f16"),
        ("onnx/model_quantized.onnx", "model", False, "q8"),
        ("model_qint8_avx512.onnx", "model", False, None),
        ("resnet50-v1-12-int8.onnx", "resnet50-v1-12", False, None),
        ("unet/fp32/model.onnx", "unet/model", True, None),
        ("onnx/model_w8.onnx", "model", False, None),
        ("model_fp8.onnx", "model", False, None),
        ("model_nf4.onnx", "model", False, None),
        ("onnx/model_new.onnx", "model_new", True, None),
        ("onnx/model_new_q4.onnx", "model_new", False, None),
        ("opt-125m.onnx", "opt-125m", True, "fp32"),
    ],
)
def test_what_a_name_says(path, part, original, dtype):
    assert (part_of(path), is_original(path), dtype_of(path)) == (part, original, dtype)


@pytest.mark.parametrize("stem", ["model", "net"])
def test_a_suffix_that_is_not_known_has_no_dtype_and_makes_no_original(compare, tmp_path, stem):
    steps = {"steps": np.round(W * 20).astype("i1"), "scale": np.float32(0.05)}
    files = [save(tmp_path / f"{stem}_{suffix}.onnx", STEPS, **steps) for suffix in ("tiny", "q4")]
    with pytest.raises(parity.UsageError, match="No float32 original"):
        compare(files)
    save(tmp_path / f"{stem}.onnx", LINEAR, w=W)
    found = compare(tmp_path, {"x": X})
    dtypes = {each.name: each.dtype for each in found.exports}
    assert dtypes == {f"{stem}.onnx": "fp32", f"{stem}_q4.onnx": "q4", f"{stem}_tiny.onnx": None}
    assert (found.reference, found.ok) == (f"{stem}.onnx", True)


@pytest.mark.parametrize(("limits", "faithful"), [({}, False), ({"min_cosine": 0.98}, True)])
def test_an_export_that_is_a_thousand_times_too_large_is_never_advised(compare, tmp_path, limits, faithful):
    save(tmp_path / "model.onnx", LINEAR, w=W)
    save(tmp_path / "model_int8.onnx", STEPS, steps=np.round(W * 20).astype("i1"), scale=np.float32(50))
    found = compare(tmp_path, {"x": X}, only="int8", **limits)
    assert (found.exports[0].faithful, found.best) == (faithful, {})


def test_empty_labels_are_alike():
    assert likeness("y", np.zeros(0, "i8"), np.zeros(0, "i8")).cosine == 1


def test_the_command_follows_the_settings_and_writes_every_report(tmp_path, cli):
    exports(tmp_path / "onnx")
    save(tmp_path / "onnx/model_<b>.onnx", LINEAR, w=W)
    (tmp_path / "pyproject.toml").write_text('[tool.parity]\ntargets = ["native"]\nmin-cosine = 0.2')
    done = cli("compare", ".", "--json", "c.json", "--html", "c.html", "--markdown", "c.md", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    document, found = valid_json((tmp_path / "c.json").read_text()), Comparison.load(tmp_path / "c.json")
    target = document["exports"][0]["targets"][0]
    assert (target["spec"], target["placement"]["on_provider"], target["median_ms"] > 0) == ("native", 1, True)
    if target["software"]:
        assert document["best"] == {"native": "model_quantized.onnx"}
        assert "On native, ship model_quantized.onnx: the smallest that is right." in done.stdout
        assert 'dtype: "q8"' in done.stdout
    html, markdown = ((tmp_path / name).read_text("utf-8") for name in ("c.html", "c.md"))
    assert html.count('<circle class="point') == len(found.exports) == 4
    assert "model_<b>" not in html + markdown
    rerun = unescape(html.partition('class="command">')[2].partition("<")[0])
    assert cli(*printed_command(rerun, "compare"), cwd=tmp_path).returncode == 0
    again = Comparison.load(tmp_path / "c.json")
    assert again != found  # Its times are new.
    assert [(each.name, each.cosine) for each in again.exports] == [(each.name, each.cosine) for each in found.exports]


def test_a_repository_is_listed_with_its_sizes_before_anything_is_fetched(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    done = run_cli("compare", "https://huggingface.co/Xenova/all-MiniLM-L6-v2", "--only", "q8", "--list")
    assert [line.split() for line in done.stdout.splitlines()[1:]] == [
        ["model_quantized.onnx", "21.9", "MiB", "to", "download"],
        ["model.onnx", "86.2", "MiB", "to", "download"],
    ]
    assert not list(tmp_path.rglob("*.onnx"))


def test_the_plugin_takes_limits_and_texts_from_the_settings(pytester):
    exports(pytester.path / "onnx")
    decoder(pytester.path / "words")
    pytester.makepyprojecttoml('[tool.parity]\ntargets = ["cpu"]\nmin-cosine = 0.95\ntext = "the cat sat"')
    pytester.makepyfile("""
        def test_faithful(parity_check): parity_check("onnx/model_quantized.onnx")
        def test_unfaithful(parity_check): parity_check("onnx/model_q4.onnx")
        def test_text(parity_check): assert parity_check("words/onnx/model.onnx").cases[0].inputs[0].shape == (1, 3)
        def test_some(parity_compare): assert parity_compare("onnx", only="q8").best == {"cpu": "model_quantized.onnx"}
        def test_all(parity_compare): parity_compare("onnx")
    """)
    done = pytester.runpytest_subprocess("-p", "no:playwright", "-p", "no:asyncio", "-rf")
    done.assert_outcomes(passed=3, failed=2)
    done.stdout.fnmatch_lines(["*unfaithful-export*", "*too low*", "FAILED*test_unfaithful*", "FAILED*test_all*"])


def test_a_suite_says_where_a_limit_or_a_text_had_nothing_to_apply_to(checker, tmp_path):
    for name in "ab":
        save(tmp_path / name / "model.onnx", RELU)
    notes = " ".join(checker.check(tmp_path, targets="cpu", text="a cat", min_cosine=0.9).cases[0].notes)
    assert ("No input takes text" in notes, "No original was named" in notes) == (True, True)


def test_exports_are_timed_as_users_run_them_whatever_ran_before_and_later_checks_start_quickly(tmp_path, monkeypatch):
    earlier, timed_in = children(), []

    def quick_starts():
        return {bool(having("--wasm-tiering-budget", [each])) for each in having("=renderer", children() - earlier)}

    def watched(*arguments):
        timed_in.append(quick_starts())
        return measure(*arguments)

    monkeypatch.setattr("parity.workflows.shipping.compare.measure", watched)
    model = save(tmp_path / "model.onnx", LINEAR, w=W)
    with parity.Checker("web:wasm", runs=1) as checker:
        assert checker.check(model).ok and quick_starts() == {True}
        suite = Suite(engine_of(checker), Settings(tmp_path), read_layer({"targets": "web:wasm", "runs": 1}))
        assert compare_exports(suite, exports_named(model), None).ok and timed_in == [{False}]
        assert checker.check(model).ok and quick_starts() == {True}


def test_where_names_do_not_tell_the_original_is_in_full_precision_or_called_so(compare, tmp_path):
    save(tmp_path / "original.onnx", LINEAR, w=W)
    save(tmp_path / "export.onnx", LINEAR, w=-W, padding=W)
    save(tmp_path / "small.onnx", HALF, w=W, padding=normal(64, 64))
    assert compare(tmp_path).reference == "original.onnx"
    assert compare([tmp_path / "small.onnx", tmp_path / "export.onnx"]).reference == "export.onnx"
