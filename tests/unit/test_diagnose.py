"""From what a worker said to findings."""

import pytest

from parity.diagnose.findings import diagnose
from parity.diagnose.growth import memory_growth
from parity.records.jobs import Event


def test_a_node_name_in_the_verbose_log_is_never_taken_for_an_error():
    chatter = Event("console", "\x1b[0;93m2026-01-01 [V:onnxruntime:, session_state.cc:1]   Relu (std::bad_alloc)")
    assert diagnose([chatter], None) == []


def test_an_unknown_error_before_a_known_one_is_not_folded_under_it():
    said = ["TypeError: tokens is undefined", "Error: Session already started", "RuntimeError: unreachable"]
    known, unknown = diagnose([Event("uncaught", text) for text in said], None)
    assert (known.code, known.echoes) == ("concurrent-run", (said[2],))
    assert (unknown.code, unknown.evidence) == ("unknown", (said[0],))


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("kernel-error", "Error: failed to call OrtRun(). ERROR_CODE: 1, ERROR_MESSAGE: tensor_shape.cc:67 Invalid"),
        ("kernel-error", "[ONNXRuntimeError] : 1 : FAIL : a reason that no release has given yet"),
        ("load-error", "Error: Can't create a session. ERROR_CODE: 1, ERROR_MESSAGE: 'bits' must be 4 or 8."),
        ("load-error", "[ONNXRuntimeError] : 1 : FAIL : Load model from m.onnx failed:Type Error: Type parameter (T)"),
    ],
)
def test_an_error_that_is_plainly_the_runtimes_is_never_unknown(code, said):
    assert [(each.code, each.evidence) for each in diagnose([Event("thrown", said)], None)] == [(code, (said,))]


def test_a_cache_that_grows_with_its_input_is_no_leak():
    def runs(work, held):
        return [Event("run-end", data={"scope": "s", "work": work(n), "bytes": held(n)}) for n in range(30)]

    assert not memory_growth(runs(lambda n: n % 15, lambda n: min(n, 14) * 100))
    assert not memory_growth(runs(lambda n: n % 15, lambda n: n % 15 * 100))
    assert not memory_growth(runs(lambda n: 0, lambda n: min(n, 10) * 100))
    assert memory_growth(runs(lambda n: n % 3, lambda n: n * 100))


def test_outputs_that_a_page_holds_for_a_while_are_no_leak():
    def runs(kept, in_the_end):
        told = ({"scope": "s", "session": 1, "work": str(n), "bytes": 0, "kept": kept(n)} for n in range(40))
        last = Event("usage", data={"scope": "s", "bytes": 0, "tensors": in_the_end})
        return [*(Event("run-end", data=each) for each in told), last]

    assert not memory_growth(runs(lambda n: min(n, 8), 8))  # The last eight frames.
    assert not memory_growth(runs(lambda n: n, 0))  # A batch, disposed of together.
    assert not memory_growth(runs(lambda n: n % 10, 10))
    assert memory_growth(runs(lambda n: n // 10, 4))
