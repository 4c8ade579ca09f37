"""Choosing among ONNX's operator tests, and the scoreboard."""

import onnx
import pytest
from support import build
from support.made_results import case, result

from parity import UsageError
from parity.report import scoreboard
from parity.workflows.suites.keywords import matcher
from parity.workflows.suites.onnx_cases import lowest_ir_version


@pytest.mark.parametrize(
    ("expression", "fits"), [("CONV", True), ("and", False), ("not (pad or 3d)", False), ("1d or conv and pad", True)]
)
def test_keywords_read_as_in_pytest(expression, fits):
    assert matcher(expression)("test_conv_pad") == fits


@pytest.mark.parametrize("expression", ["a b", "a and", "a.b", "f(x)", "()"])
def test_keywords_that_do_not_parse_are_refused(expression):
    with pytest.raises(UsageError, match="Cannot read -k"):
        matcher(expression)


@pytest.mark.parametrize(("element", "lowest"), [("FLOAT", 9), ("INT4", 10), ("INT2", 13)])
def test_the_ir_version_is_lowered_as_far_as_the_types_allow(element, lowest):
    model = build("g (float[2] x) => (float[2] y) { y = Identity(x) }")
    model.ir_version, model.graph.output[0].type.tensor_type.elem_type = 14, getattr(onnx.TensorProto, element)
    assert lowest_ir_version(model) == lowest


def test_the_scoreboard_leads_with_disagreement_and_a_refusal_is_none():
    def both(name, web, **more):
        ours, theirs = case(web, name, operator="Add", **more), case("match", name, "native")
        return type(ours)(name, 0, "stored", (), ours.targets + theirs.targets, details=ours.details)

    made = result(both("same", "match"), both("wrong", "mismatch"), both("new", "error", cause="model-version"))
    first, operators, *_ = scoreboard.tables(made)
    assert [row[:3] for row in first.rows] == [("wrong", "wrong", "right")]
    assert operators.rows == [("Add", "1 right, 1 wrong, 1 not supported", "3 right")]
