"""A page whose values could not be judged is not OK."""

import numpy as np
import pytest
from support import build
from support.watching import browser, flagged, watched, way_files

from parity.checker import engine_of
from parity.report.watching import lines
from parity.targets.base import Target

NAN = np.float32("nan")


def headline(result):
    return lines(result)[0].plain.split()[0]


def test_a_reference_that_dies_leaves_the_page_untested(checker, monkeypatch):
    engine = engine_of(checker)
    reference = engine.pool.cpu_reference(engine.options)
    exchange = Target._exchange

    def killing(target, job):
        if target is reference and target._worker:
            target._worker._process.kill()
        return exchange(target, job)

    monkeypatch.setattr(Target, "_exchange", killing)
    result = watched(browser(checker), way_files("runOnFrames", frames=1), judge=checker)
    assert (flagged(result), result.exit_code, headline(result)) == ([("values-not-judged", "error")], 3, "UNTESTABLE")


def test_outputs_that_are_all_nan_are_no_match_here_or_in_their_capture(checker, tmp_path):
    model = build("g (float[2,4] x) => (float[2,4] y) { y = Mul(x, w) }", w=NAN)
    result = watched(browser(checker), way_files("runOnFrames", model, frames=1), judge=checker, capture=tmp_path)
    assert (result.judged[0].result.verdict, result.exit_code) == ("untestable", 3)
    assert "only NaN" in result.findings[0].message
    assert checker.check(tmp_path, targets="cpu").verdict == "untestable"


@pytest.mark.slow
def test_one_output_that_is_all_nan_is_a_warning(checker):
    model = build("g (float[2,4] x) => (float[2,4] y, float[2,4] z) { y = Relu(x) z = Mul(x, w) }", w=NAN)
    result = watched(browser(checker), way_files("runOnFrames", model, frames=1), judge=checker)
    assert (flagged(result), headline(result)) == ([("values-not-judged", "warning")], "WARNING")
