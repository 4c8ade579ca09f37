"""A project with no Python in it: parity.toml, and a folder of models."""

import pytest
from support import RELU, save

from parity.model.cases import find_all_cases, find_cases, left_out
from parity.records.errors import UsageError
from parity.workflows.suites.settings import find_settings


def test_parity_toml_has_its_keys_at_the_top_and_the_nearest_file_counts(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.parity]\nruns = 9\n")
    app = tmp_path / "app"
    (app / "src").mkdir(parents=True)
    (app / "pyproject.toml").write_text("[tool.ruff]\n")
    text = 'runs = 2\r\nbaseline = "known.json"\r\n[models."*_int8.onnx"]\r\nallow-fallback = "all"\r\n'
    (app / "parity.toml").write_bytes(text.encode("utf-8-sig"))
    settings = find_settings(app / "src")
    assert (settings.shared, settings.baseline) == ({"runs": 2}, app / "known.json")
    assert settings.for_model(app / "public/a_int8.onnx") == [{"allow_fallback": "all"}]


@pytest.mark.parametrize(
    ("own", "shared", "message"),
    [
        ("[tool.parity]\nruns = 2", "", "keys at the top level"),
        ("runs = 2", "[tool.parity]\nruns = 3", "both parity.toml and pyproject.toml"),
        ("rnus = 2", "", "parity.toml.*'runs'"),
        ("models = 2", "", r'such as \[models\."encoder'),
        ("runs =", "", "not valid TOML"),
    ],
)
def test_settings_that_would_be_passed_over_are_refused(tmp_path, own, shared, message):
    (tmp_path / "parity.toml").write_text(own)
    (tmp_path / "pyproject.toml").write_text(shared)
    with pytest.raises(UsageError, match=message):
        find_settings(tmp_path)


def test_a_folder_of_models_is_a_suite_until_it_holds_a_case(tmp_path):
    for name in ("a.onnx", "vision/b.ONNX", "node_modules/lib/c.onnx"):
        save(tmp_path / name, RELU)
    assert ([case.name for case in find_cases(tmp_path)], left_out(tmp_path)) == (["a.onnx", "vision/b.ONNX"], [])
    save(tmp_path / "case/model.onnx", RELU)
    assert [case.name for case in find_cases(tmp_path)] == ["case"]
    assert "a.onnx" in left_out(tmp_path)[0]


def test_namesakes_in_two_folders_of_models_stay_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("old", "new"):
        save(tmp_path / folder / "a.onnx", RELU)
    assert [case.name for case in find_all_cases(["old", "new"])] == ["old/a.onnx", "new/a.onnx"]
