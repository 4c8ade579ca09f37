"""`parity serve`, visited by a browser that it did not launch."""

import contextlib
import subprocess
import sys

import onnx
from browsing import HOSTILE, chromium, downloaded, opened, verdict_of
from support import CASES, RELU, run_cli, save, valid_json

from parity.workflows.sites.serve.files import Watcher


@contextlib.contextmanager
def serving(*arguments):
    command = [sys.executable, "-m", "parity", "serve", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def test_a_visitor_sees_its_own_verdict_and_again_after_each_change(tmp_path):
    path = save(tmp_path / "model.onnx", RELU)
    with serving(path, "--runs", "1") as url, chromium() as browser, opened(browser, url) as page:
        with opened(browser, url) as impatient:  # It leaves in the middle of its check, which costs the other nothing.
            impatient.wait_for_selector("iframe", state="attached")

        def result():
            verdict, document = verdict_of(page), valid_json(downloaded(page, tmp_path).read_text())
            assert verdict == document["verdict"]
            return document["cases"][0]

        page.click("text=Run again")
        first = result()
        assert [(each["spec"], each["status"]) for each in first["targets"]] == [("web", "match"), ("native", "match")]
        assert first["pairs"][0]["status"] == "match"

        page.fill("#seed", "7")
        page.press("#seed", "Enter")
        assert result()["inputs"][0]["sha256"] != first["inputs"][0]["sha256"]

        path.write_bytes(b"half a model")
        assert "is not an ONNX model" in page.wait_for_selector("#verdict[data-status=untestable]").inner_text()

        wrong = onnx.load(CASES / "dequant_blocked_1d/model.onnx")
        wrong.graph.node[0].name = HOSTILE
        onnx.save(wrong, path)
        assert HOSTILE in page.wait_for_selector("#verdict[data-status=mismatch]").inner_text()
        assert [(each["node"], each["target"].split(":")[0]) for each in result()["culprits"]] == [
            (HOSTILE, "web"),
            (HOSTILE, "native"),
        ]

        page.select_option("#variant", "web:wasm")
        assert [(each["spec"], each["status"]) for each in result()["targets"]] == [
            ("web:wasm", "match"),
            ("native", "mismatch"),
        ]


def test_a_model_that_cannot_be_read_is_refused_before_any_url_is_printed(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"")
    done = run_cli("serve", tmp_path / "model.onnx")
    assert (done.returncode, done.stdout) == (2, "")
    assert "is empty" in done.stderr


def test_a_change_is_told_once_when_the_files_have_settled(tmp_path):
    model, inputs = save(tmp_path / "model.onnx", RELU), tmp_path / "x.npy"
    watcher = Watcher(str(model), [f"x={inputs}"])
    assert not watcher.changed()
    for change in (lambda: inputs.write_bytes(b"new"), model.unlink, lambda: save(model, RELU)):
        change()
        assert [watcher.changed() for _ in range(3)] == [False, True, False]
