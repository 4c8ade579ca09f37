"""`fix --from`, on results that a check with a wrong kernel wrote."""

import json

import onnx
import pytest
from support import LEAKY, RELU, leaky_case, printed_command, save
from support.planted import Kernel, planting
from support.watching import wrong_build

from parity.checking.in_page import _NEXT_STEP


def result_from_elsewhere(cli, path, folder, kernel=Kernel()):  # noqa: B008
    with planting(kernel):
        assert cli("check", path, "-t", "native", "--runs", "1", "--json", folder / "phone.json").returncode == 1
    return folder / "phone.json"


def test_a_culprit_that_is_right_here_is_rewritten_and_said_to_be_unproven(cli, tmp_path):
    case = leaky_case(tmp_path / "case")
    out = save(tmp_path / "fixed.onnx", RELU)
    flags = ("--from", result_from_elsewhere(cli, case, tmp_path), "-t", "native", "--out", out)
    done = cli("fix", case, *flags, "--json", tmp_path / "fix.json")
    fixed = json.loads((tmp_path / "fix.json").read_text())
    assert (done.returncode, fixed["before"], fixed["unproven"], fixed["written"]) == (3, "mismatch", ["wrong"], True)
    assert "LeakyRelu" not in {node.op_type for node in onnx.load(out).graph.node}
    assert printed_command(done.stdout, "export")[1:4] == [str(out), "-i", str(case / "test_data_set_0")]
    with planting(Kernel()):
        assert cli("check", out, "-t", "native", "--runs", "1").returncode == 0
        advised = printed_command(_NEXT_STEP, "fix", MODEL=case, THIS_FILE=flags[1], FIXED=out)  # As a site says.
        assert cli(*advised, "-t", "native").returncode == 0


@pytest.mark.slow
def test_the_printed_export_runs_also_after_a_device_was_played(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = leaky_case(tmp_path / "case")
    result = result_from_elsewhere(cli, case, tmp_path)
    done = cli("fix", "case", "--from", result, "-t", "native", "--as", "minimum", "--out", "fixed.onnx")
    assert cli(*printed_command(done.stdout, "export"), "-t", "web").returncode == 0


@pytest.mark.slow
def test_a_sites_own_build_is_known_here_without_its_path(cli, tmp_path, wrong_kernel):
    case = leaky_case(tmp_path / "case")
    result = result_from_elsewhere(cli, case, tmp_path)
    result.write_text(result.read_text().replace("native:webgpu@pypi", "web:webgpu@own-build"))
    target = f"web@{wrong_build(tmp_path / 'dist')}"
    done = cli("fix", case, "--from", result, "-t", target, "--out", tmp_path / "fixed.onnx", "--json", "-")
    assert (done.returncode, json.loads(done.stdout)["unproven"]) == (0, [])


def test_a_culprit_that_no_rule_fits_is_left(cli, tmp_path):
    model = save(tmp_path / "m.onnx", "g (float[8] x) => (float[8] y) { [sine] y = Sin(x) }")
    result = result_from_elsewhere(cli, model, tmp_path, Kernel("Sin"))
    done = cli("fix", model, "--from", result, "-t", "native", "--out", tmp_path / "out.onnx", "--json", "-")
    assert (done.returncode, [each["node"] for each in json.loads(done.stdout)["left"]]) == (1, ["sine"])


@pytest.mark.parametrize(
    ("model", "message"), [(RELU, "does not have"), (LEAKY.replace("0.5", "0.1"), "does not have")]
)
def test_a_result_of_another_model_is_refused(cli, tmp_path, model, message):
    result = result_from_elsewhere(cli, leaky_case(tmp_path / "case"), tmp_path)
    done = cli(
        "fix", save(tmp_path / "m.onnx", model), "--from", result, "-t", "native", "--out", tmp_path / "out.onnx"
    )
    assert (done.returncode, message in done.stderr, (tmp_path / "out.onnx").exists()) == (2, True, False)
