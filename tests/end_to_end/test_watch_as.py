"""`watch --as`: the page, and its workers, meet another device."""

import pytest
from support import build, valid_json
from support.watching import app_files, write_folder

SPLIT = """g (float[2,4] x) => (float[1] y) {
    flat = Reshape(x, all)
    [split] a, b, c, d, e, f, g, h = Split<num_outputs=8>(flat)
    y = Add(a, h) }"""


@pytest.fixture
def app(tmp_path):
    return write_folder(tmp_path / "app", app_files(build(SPLIT, all=[8]), worker="module"))


def test_a_worker_of_the_page_meets_the_devices_limit(cli, app):
    done = cli("watch", app, "--as", "mac", "--as", "minimum", "--no-check", "--json", "-")
    told = valid_json(done.stdout)
    assert (done.returncode, told["played_as"]) == (1, "minimum")
    (error,) = (each for each in told["findings"] if each["severity"] == "error")
    assert error["message"] == "The page binds more than 8 buffers; this device allows 8."
    assert [(each["played_as"], each["ok"]) for each in told["other_devices"]] == [("mac", True)]


@pytest.mark.slow
def test_the_node_is_found_as_the_same_device(cli, app):
    done = cli("watch", app, "--as", "minimum")
    assert done.returncode == 1
    assert "forceCpuNodeNames" in done.stdout
    assert '"split"' in done.stdout


def test_the_settings_name_the_device_unless_a_flag_does(cli, app, tmp_path):
    (tmp_path / "parity.toml").write_text('as = ["minimum"]')
    for flags, played in (((), (1, "minimum")), (("--as", "mac"), (0, "mac"))):
        done = cli("watch", app, *flags, "--no-check", "--json", "-", cwd=tmp_path)
        assert (done.returncode, valid_json(done.stdout)["played_as"]) == played


@pytest.mark.slow
def test_a_limit_in_the_settings_for_another_models_output_leaves_the_values_judged(cli, app, tmp_path):
    (tmp_path / "parity.toml").write_text("atol = { logits = 0.1 }")
    assert "its values are right" in " ".join(cli("watch", app, cwd=tmp_path).stdout.split())
