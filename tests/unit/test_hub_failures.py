"""What is fetched from Hugging Face, and what the user is told when it refuses or is down."""

import time

import pytest
from support import RELU, build
from support.genai_folders import LLM
from support.mock_hub import ABSENT, DOWN, GATED, REPOSITORY, mock_hub

from parity import UsageError
from parity.model import hub
from parity.model.cases import find_cases, left_out
from parity.model.reading import read_model
from parity.workflows.pipelines.generate.folder import find_folder

MODEL = f"hf:{REPOSITORY}/onnx/model.onnx"


@pytest.fixture
def server(tmp_path, monkeypatch):
    from huggingface_hub import constants

    model = build(RELU).SerializeToString()
    with mock_hub({"onnx/model.onnx": model, "onnx/model_q4.onnx": model}) as started:
        origin = f"http://127.0.0.1:{started.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", origin)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", origin + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(hub, "_outages", {}, raising=False)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)  # The client waits between its tries.
        yield started


@pytest.mark.parametrize("name", [REPOSITORY, MODEL])
def test_an_outage_is_not_called_a_missing_file(server, name):
    server.failure = DOWN
    with pytest.raises(UsageError, match=r"unavailable \(status 503\).*Try again later") as caught:
        find_cases(name)
    assert "no such" not in str(caught.value)


def test_a_cached_repository_is_checked_during_an_outage_and_a_note_says_so(server):
    before = find_cases(REPOSITORY)
    server.failure = DOWN
    assert find_cases(REPOSITORY) == find_cases(MODEL) == before
    assert left_out(REPOSITORY) == [
        f"Hugging Face is unavailable (status 503), so only the cached files of {REPOSITORY} were seen."
    ]


@pytest.mark.parametrize(
    "ask", [lambda: find_cases(REPOSITORY), lambda: find_cases(MODEL), lambda: hub.descriptions(hub.parse(MODEL))]
)
def test_a_gated_repository_says_how_to_get_in(server, ask):
    server.failure = GATED
    with pytest.raises(UsageError, match=r"It is gated: accept its terms.*HF_TOKEN.*Please log in"):
        ask()


def test_what_is_really_missing_is_called_so(server):
    with pytest.raises(UsageError, match="The repository has no such file"):
        find_cases(f"hf:{REPOSITORY}/other.onnx")
    server.failure = ABSENT
    with pytest.raises(UsageError, match=r"no such repository\. If it is private, log in"):
        find_cases(REPOSITORY)


def genai_files(family, folder=""):
    return {folder + path.name: path.read_bytes() for path in (LLM / family).iterdir()}


@pytest.mark.parametrize("folder", ["", "gpu/webgpu-int4/"])
def test_a_genai_folder_is_a_model_and_of_several_the_one_for_webgpu(server, folder):
    server.files = genai_files("llama", folder) | (genai_files("qwen3", "cpu/int4/") if folder else {})
    (case,) = find_cases(f"hf:{REPOSITORY}")
    assert read_model(case.model).files.decoder.context == 256
    assert (case.model.parent / "model.onnx.data").read_bytes() == (LLM / "llama/model.onnx.data").read_bytes()
    found = find_folder(f"hf:{REPOSITORY}")
    assert (found.model, (found.root / "chat_template.jinja").is_file()) == (case.model, True)
