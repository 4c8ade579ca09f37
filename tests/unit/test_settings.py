import pytest

from parity import UsageError
from parity.workflows.suites.settings import find_settings, with_settings

SETTINGS = """
[tool.parity]
targets = ["native", "web@./dist"]
allow-fallback = "shape"
atol = { logits = 1e-3 }
shapes = { x = "1x8" }
session_config = { session.use_env_allocators = true }

[tool.parity.models."models/**/*_int8.onnx"]
allow_fallback = "all"
shapes = { y = [2, 3] }
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(SETTINGS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_typed_flags_lie_over_a_models_settings_which_lie_over_the_shared_ones(project):
    assert with_settings({}, "models/a.onnx")["allow_fallback"] == "shape"
    assert with_settings({}, "models/a_int8.onnx")["allow_fallback"] == "all"
    laid = with_settings({"allow_fallback": "none", "shapes": ["x=4"], "atol": ["1e-6"]}, "models/deep/a_int8.onnx")
    assert laid == {
        "targets": ("native", "web@./dist"),
        "allow_fallback": "none",
        "atol": {"*": 1e-6},
        "shapes": {"x": (4,), "y": (2, 3)},
        "session_config": {"session.use_env_allocators": "1"},
    }


def test_a_byte_order_mark_and_crlf_change_nothing(project):
    plain = find_settings()
    (project / "pyproject.toml").write_bytes(SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"))
    assert find_settings() == plain


def test_paths_start_at_the_file_wherever_the_command_runs(project, monkeypatch):
    (project / "models").mkdir()
    (project / "models/pyproject.toml").write_text("[tool.other]\n")
    monkeypatch.chdir(project / "models")
    laid = with_settings({}, "a_int8.onnx")
    assert (laid["targets"], laid["allow_fallback"]) == (("native", "web@../dist"), "all")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.parity]\nalow-fallback = 'all'", "Did you mean 'allow-fallback'"),
        ("[tool.parity.models.m]\ntarget = 'web'", "Did you mean 'targets'"),
        ("[tool.parity]\ntargets = ['wbe']", "Did you mean 'web'"),
        ("[tool.parity]\natol = -1", "Bad value for atol"),
        ("[tool.parity]\nmodels = ['a.onnx']", "a table for each model"),
        ("[tool.parity\n", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_file(project, text, message):
    (project / "pyproject.toml").write_text(text)
    with pytest.raises(UsageError, match=rf"pyproject\.toml.*{message}"):
        find_settings()
