"""--as: the real browser and provider, under another device's limits, features and name."""

import json

import numpy as np
import onnx
import pytest
from support import NATIVE_0_5, RELU, build, codes, device_models, normal, valid_json

import parity
from parity.model.needs import storage_buffers_of

SEQUENCE = {"x": normal(5, 2, 3)}
QKV = {name: normal(1, 32, 16, seed=seed) for seed, name in enumerate("qkv")}
IDS = {"ids": np.int64([[0, 40001, -1]])}
TOO_WIDE = {
    "lstm": (device_models.recurrent("LSTM"), SEQUENCE, "LSTM 'rnn' binds 9 buffers"),
    "gru": (device_models.recurrent("GRU"), SEQUENCE, "GRU 'rnn' binds 9 buffers"),
    "split": (device_models.split(), {"x": normal(2, 18)}, "Split 'split' binds 10 buffers"),
}


def rows(result):
    return {row.spec: row for row in result.targets}


def finding(row, code):
    return next(each for each in row.findings if each.code == code)


def profile_file(folder, name, **profile):
    path = folder / f"{name}.json"
    path.write_text(json.dumps(profile))
    return path


@pytest.mark.parametrize("name", ["lstm", *(pytest.param(name, marks=pytest.mark.slow) for name in ("gru", "split"))])
def test_too_many_buffers_warn_here_and_fail_as_minimum_with_the_node_named(checker, name):
    model, feeds, need = TOO_WIDE[name]
    result = checker.check(model, feeds, targets=["web", NATIVE_0_5], as_="minimum")
    assert [(row.spec, row.played_as, row.status) for row in result.targets] == [
        ("web", None, "match"),
        (NATIVE_0_5, None, "match"),
        ("web as minimum", "minimum", "error"),
        (f"{NATIVE_0_5} as minimum", "minimum", "error"),
    ]
    warning = finding(rows(result)["web"], "storage-buffers")
    assert warning.severity == "warning"
    assert "--as minimum" in warning.fix
    for played in result.targets[2:]:
        assert finding(played, "storage-buffers").message == f"{need}; this device allows 8."
        assert [each.node for each in result.culprits if each.target == played.id] == [need.split("'")[1]]
        assert "other-adapter" not in codes(played)
    assert "maxBufferSize" in finding(rows(result)[f"{NATIVE_0_5} as minimum"], "not-played").message
    valid_json(result.to_json())


@pytest.mark.parametrize("name", ["gru", *(pytest.param(name, marks=pytest.mark.slow) for name in ("lstm", "split"))])
def test_fix_writes_a_model_that_the_device_can_bind(warm_workers, checker, tmp_path, name):
    model, feeds, _ = TOO_WIDE[name]
    fixed = parity.fix(model, tmp_path / "fixed.onnx", feeds, targets="web", as_="minimum")
    assert (fixed.before, fixed.after, fixed.twin) == ("error", "match", None)
    assert fixed.sizes.after > fixed.sizes.before
    (web,) = checker.check(tmp_path / "fixed.onnx", feeds, targets="web").targets
    assert web.needs.storage_buffers <= 8
    assert "storage-buffers" not in codes(web)


@pytest.mark.parametrize(
    ("op", "more"), [("LSTM", ", lengths"), ("LSTM", ', "", "", "", peepholes'), ("GRU", ", lengths")]
)
def test_the_buffers_that_analyze_counts_are_those_that_a_page_measures(checker, op, more):
    model = device_models.recurrent(op, more)
    (web,) = checker.check(model, SEQUENCE, targets="web", replay="never").targets
    assert web.needs.storage_buffers == storage_buffers_of(model.graph.node[0])


def test_a_wide_concat_is_no_alarm_where_the_build_divides_it(checker):
    model = build(f"g (float[2] x) => (float[24] y) {{ n = Neg(x)\n [join] y = Concat<axis=0>({'x, n, ' * 5}x, n) }}")
    result = checker.check(model, {"x": normal(2)}, targets="web", as_="minimum")
    assert result.verdict == "match"
    assert "storage-buffers" not in codes(result.targets[0])


def test_a_run_records_what_it_needed_and_nothing_of_an_earlier_one(checker):
    large, small = (checker.check(build(RELU), {"x": normal(n, 4)}, targets="web").targets[0].needs for n in (2**16, 1))
    assert (large.largest_buffer, large.largest_binding, large.peak_bytes) == (2**20, 2**20, 2**21)
    assert (large.storage_buffers, large.features) == (2, ())
    assert small.peak_bytes < 1024


@pytest.mark.linux
def test_the_vendor_picks_the_kernel_and_an_untested_width_is_said(checker):
    result = checker.check(device_models.attention(), QKV, targets="web@1.31.1", as_=["intel", "mac"])
    here, intel, mac = result.targets
    # Apple's kernel sums in another order. The other one is wrong in Chromium 156 and right in 161.
    assert (intel.worst_error == here.worst_error, mac.worst_error == here.worst_error) == (True, False)
    assert mac.status == "match"
    if mac.adapter.subgroup_sizes != (32, 32):
        assert "was not tested" in finding(mac, "not-played").message


@pytest.mark.linux
def test_a_device_without_float16_is_an_error_and_gets_a_float32_twin(warm_workers, checker, tmp_path):
    feeds = {"x": normal(2, 4).astype(np.float16)}
    result = checker.check(device_models.half(), feeds, targets="web", as_="minimum")
    here, minimum = result.targets
    assert here.needs.features == ("shader-f16",)
    assert finding(here, "shader-f16").severity == "info"
    assert minimum.status == "error"
    assert finding(minimum, "shader-f16").message == "Mul 'scale' needs float16; this device lacks shader-f16."

    fixed = parity.fix(device_models.half(), tmp_path / "m.onnx", feeds, targets="web", as_="minimum")
    assert fixed.ok
    assert (tmp_path / "m.onnx").read_bytes() == device_models.half().SerializeToString()
    assert fixed.twin.path == str(tmp_path / "m_fp32.onnx")
    assert '? "m.onnx" : "m_fp32.onnx"' in fixed.twin.choose
    graph = onnx.load(fixed.twin.path).graph
    assert {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)} == {onnx.TensorProto.FLOAT}
    valid_json(fixed.to_json())


def test_a_limit_of_the_adapters_own_is_not_laid_on_the_device(checker, tmp_path):
    parts = ", ".join(f"p{number}" for number in range(70))
    model = build(
        f"g (float[70] x) => (float[1] y) {{ [split] {parts} = Split<num_outputs=70>(x)\n y = Add(p0, p69) }}"
    )
    roomy = profile_file(tmp_path, "roomy", limits={"maxStorageBuffersPerShaderStage": 100})
    _, played = checker.check(model, {"x": normal(70)}, targets="native", as_=roomy, replay="never").targets
    assert (played.played_as, played.status) == ("roomy", "untestable")


def test_the_command_gives_one_table_of_devices_and_a_baseline_keeps_them_apart(cli, tmp_path):
    onnx.save(device_models.split(), tmp_path / "split.onnx")
    (tmp_path / "pyproject.toml").write_text(
        f'[tool.parity]\ntargets = ["{NATIVE_0_5}"]\nruns = 1\nas = ["minimum", "mac"]\n'
    )
    done = cli("check", "split.onnx", "--json", "old.json", cwd=tmp_path)
    words = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.returncode == 1
    assert "minimum error Split 'split' binds 10 buffers; this device allows 8" in words
    assert "mac match" in words
    assert done.stdout.count("never its driver or speed") == 1
    assert f"parity fix split.onnx -t {NATIVE_0_5} --as minimum --as mac" in done.stdout

    assert cli("check", "split.onnx", "--baseline", "known.json", "--update-baseline", cwd=tmp_path).returncode == 0
    assert [each["spec"] for each in json.loads((tmp_path / "known.json").read_text())["known"]] == [
        f"{NATIVE_0_5} as minimum"
    ]
    profile_file(tmp_path, "kiosk", limits={"maxStorageBuffersPerShaderStage": 9})
    other = cli(
        "check", "split.onnx", "--as", "kiosk.json", "--baseline", "known.json", "--json", "new.json", cwd=tmp_path
    )
    assert other.returncode == 1
    changes = parity.diff(tmp_path / "old.json", tmp_path / "new.json").changes
    assert {(each.spec, each.direction) for each in changes} == {
        (f"{NATIVE_0_5} as minimum", "lost"),
        (f"{NATIVE_0_5} as mac", "lost"),
        (f"{NATIVE_0_5} as kiosk", "new"),
    }


def test_natively_a_pass_is_shared_only_by_devices_with_the_same_options(checker):
    result = checker.check(device_models.split(), {"x": normal(2, 18)}, targets=NATIVE_0_5, as_="all", replay="never")
    assert [row.played_as for row in result.targets if row.status != "match"] == ["minimum"]
    assert all(row.adapter and row.id == f"{result.targets[0].id} as {row.played_as}" for row in result.targets[1:])


def test_a_target_that_cannot_play_says_so(checker):
    (cpu,) = checker.check(build(RELU), targets="cpu", as_="all", runs=1).targets
    assert finding(cpu, "not-played").severity == "warning"


def test_analyze_estimates_the_needs_at_the_sizes_asked_for(cli, tmp_path):
    onnx.save(device_models.split(), tmp_path / "split.onnx")
    sizes = ("--dim", f"batch={2**22}")
    done = cli("analyze", "split.onnx", "-t", "native", "--as", "minimum", *sizes, "--json", "-", cwd=tmp_path)
    here, minimum = valid_json(done.stdout)["targets"]
    assert (here["needs"]["largest_buffer"], here["needs"]["peak_bytes"]) == (72 * 2**22, 144 * 2**22)
    assert {"buffer-limit", "storage-buffers"} <= {each["code"] for each in here["findings"]}
    assert minimum["played_as"] == "minimum"
    assert "Split 'split' binds 10 buffers; this device allows 8." in [each["message"] for each in minimum["findings"]]


@pytest.mark.slow
def test_a_table_of_272_mib_warns_fails_as_minimum_and_is_cut_in_pieces(warm_workers, checker, tmp_path):
    result = checker.check(device_models.table(), IDS, targets="web", as_="minimum")
    here, minimum = result.targets
    assert (here.status, minimum.status) == ("match", "error")
    assert finding(here, "buffer-limit").severity == "warning"
    message = "Gather 'embed' needs a buffer of 272 MiB; this device allows 256 MiB."
    assert finding(minimum, "buffer-limit").message == message
    fixed = parity.fix(device_models.table(), tmp_path / "fixed.onnx", IDS, targets="web", as_="minimum")
    assert (fixed.after, [each.rule for each in fixed.rewrites]) == ("match", ["table-in-pieces"])
