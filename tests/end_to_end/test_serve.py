"""`parity serve`, visited by a browser that it did not launch."""

import shlex
import time

import onnx
import pytest
from support import (
    LEAKY,
    RELU,
    build,
    run_cli,
    save,
    valid_json,
)
from support.browsing import HOSTILE, chromium, downloaded, opened, serving, verdict_of

from parity.model import session_file
from parity.records.jobs import SessionOptions


def text_once_it_has(words, path):
    deadline = time.monotonic() + 30
    while words not in (text := path.read_text("utf-8")):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return text


def test_a_visitor_sees_its_own_verdict_and_again_after_each_change(tmp_path, wrong_kernel):
    path = save(tmp_path / "model.onnx", RELU)
    kept = tmp_path / "kept.html"
    flags = ("--runs", "1", "--seed=3", "-tweb", "--target", "native", "--html", kept)
    with serving(path, *flags) as url, chromium() as browser, opened(browser, url) as page:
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
        seeded = result()["inputs"]
        assert seeded != first["inputs"]
        program, name, *typed = shlex.split(page.inner_text(".command"))
        assert (program, name, typed[-6:]) == ("parity", "serve", ["-t", "web", "-t", "native", "--seed", "7"])
        with serving(*typed) as again, opened(browser, again) as other:
            assert verdict_of(other) == "match"
            assert valid_json(downloaded(other, tmp_path).read_text())["cases"][0]["inputs"] == seeded

        path.write_bytes(b"half a model")
        assert "is not an ONNX model" in page.wait_for_selector("#verdict[data-status=untestable]").inner_text()
        assert (page.title().split(":")[0], page.get_attribute("#download", "href")) == ("untestable", None)
        assert 'data-status="untestable"' in text_once_it_has("is not an ONNX model", kept)

        wrong = build(LEAKY)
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
        assert page.inner_text(".command").endswith("-t web:wasm -t native --seed 7")


@pytest.mark.slow
def test_a_captured_case_runs_in_the_visitors_browser_and_a_reload_keeps_the_choice(tmp_path):
    save(tmp_path / "case/model.onnx", RELU)
    session_file.write(tmp_path / "case", "web:jsep@1.31.1", SessionOptions())
    with serving(tmp_path / "case", "--runs", "1", "-t", "web") as url, chromium() as browser:
        page = browser.new_page()
        page.add_init_script("delete Navigator.prototype.gpu")
        page.goto(url)
        assert (verdict_of(page), page.input_value("#variant")) == ("untestable", "web:jsep@1.31.1")
        page.fill("#seed", "7")
        page.select_option("#variant", "web:wasm@1.31.1")
        page.wait_for_selector("#verdict[data-status=match]")
        page.reload()
        assert (verdict_of(page), page.input_value("#seed")) == ("match", "7")


def test_a_model_that_cannot_be_read_is_refused_before_any_url_is_printed(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"")
    done = run_cli("serve", tmp_path / "model.onnx")
    assert (done.returncode, done.stdout) == (2, "")
    assert "is empty" in done.stderr
