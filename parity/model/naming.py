"""A command that gives unnamed nodes the names that parity made up, since the runtime's options go by name."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

import onnx

from parity.model.model import Model
from parity.records.files import relative_text


def named_copy(model: Model) -> Path:
    """The file that the command writes, in the working folder."""
    source = model.files.source
    return Path(f"{source.stem if isinstance(source, Path) else 'model'}.named.onnx")


def naming_command(model: Model, names: Collection[str]) -> str | None:
    """None where the model has all these names already. A model in memory is taken to be saved as model.onnx."""
    wanted = model.unnamed.intersection(names)
    if not wanted:
        return None
    source = model.files.source
    path = relative_text(source) if isinstance(source, Path) else "model.onnx"
    statements = ["import onnx", f"m = onnx.load({path!r})"]
    for place, node in _with_places(model.proto.graph, "m.graph"):
        if node.name in wanted:
            statements.append(f"{place}.name = {node.name!r}")
    statements.append(f"onnx.save(m, {named_copy(model).name!r})")
    program = "; ".join(statements)
    safe_in_double_quotes = not set(program) & set('"$`\\!%')  # Those work in every shell, also on Windows.
    return f'python -c "{program}"' if safe_in_double_quotes else f"python -c {shlex.quote(program)}"


def _with_places(graph: onnx.GraphProto, place: str) -> Iterator[tuple[str, onnx.NodeProto]]:
    """Each node, in subgraphs too, with the Python expression that reaches it."""
    for position, node in enumerate(graph.node):
        own = f"{place}.node[{position}]"
        yield own, node
        for index, attribute in enumerate(node.attribute):
            if attribute.HasField("g"):
                yield from _with_places(attribute.g, f"{own}.attribute[{index}].g")
