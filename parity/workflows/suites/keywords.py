"""`-k`, as pytest users know it: parts of a name, joined by `and`, `or`, `not` and parentheses."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from parity.records.errors import UsageError

_CONNECTIVES = ("and", "or", "not")


def matcher(expression: str) -> Callable[[str], bool]:
    """Return a function that tells whether a test's name matches the expression. Case is ignored."""
    text = expression.strip().lower()
    if not text or text in _CONNECTIVES:  # Alone, such a word means ONNX's operator And, Or or Not.
        return lambda name: text in name.lower()
    try:
        tree = _parse(text)
    except SyntaxError:
        raise UsageError(f"Cannot read -k '{expression}'. Write parts of names, such as 'conv and not pad'.") from None
    return lambda name: _evaluate(tree, name.lower())


def _parse(text: str) -> ast.expr:
    """Parse the expression as Python, with each part of a name made a string. Raises SyntaxError."""
    if re.search(r"[^\w\s()]", text):
        raise SyntaxError
    quoted = re.sub(r"\w+", lambda word: word[0] if word[0] in _CONNECTIVES else repr(word[0]), text)
    if re.search(r"'\s+'|'\s*\(", quoted):  # Python would join two strings, or call one.
        raise SyntaxError
    tree = ast.parse(quoted, mode="eval").body
    _evaluate(tree, "")  # Raises for whatever else Python allows, such as `()`.
    return tree


def _evaluate(node: ast.expr, name: str) -> bool:
    match node:
        case ast.Constant(value=str(word)):
            return word in name
        case ast.UnaryOp(op=ast.Not()):
            return not _evaluate(node.operand, name)
        case ast.BoolOp():
            operands = [_evaluate(operand, name) for operand in node.values]  # All of them, for `_parse` to check.
            return all(operands) if isinstance(node.op, ast.And) else any(operands)
    raise SyntaxError
