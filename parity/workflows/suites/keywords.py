"""`-k`, as pytest users know it: parts of a name, joined by `and`, `or`, `not` and parentheses."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from parity.records.errors import UsageError

_SYNTAX = ("and", "or", "not")


def matcher(expression: str) -> Callable[[str], bool]:
    text = expression.strip().lower()
    if not text or text in _SYNTAX:  # And, Or and Not are operators too.
        return lambda name: text in name.lower()
    quoted = re.sub(r"\w+", lambda word: word[0] if word[0] in _SYNTAX else repr(word[0]), text)
    try:
        if re.search(r"[^\w\s()]", text) or re.search(r"'\s+'|'\s*\(", quoted):
            raise SyntaxError
        tree = ast.parse(quoted, mode="eval").body
        _holds(tree, "")
    except SyntaxError:
        raise UsageError(f"Cannot read -k '{expression}'. Write parts of names, such as 'conv and not pad'.") from None
    return lambda name: _holds(tree, name.lower())


def _holds(node: ast.expr, name: str) -> bool:
    match node:
        case ast.Constant(value=str(word)):
            return word in name
        case ast.UnaryOp(op=ast.Not()):
            return not _holds(node.operand, name)
        case ast.BoolOp():
            return (all if isinstance(node.op, ast.And) else any)([_holds(each, name) for each in node.values])
    raise SyntaxError
