"""The names that parity makes up for unnamed nodes. The user's file lacks them, and options go by name."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

import onnx

from parity.model.model import Model
from parity.records.files import relative_text
from parity.records.jobs import SessionOptions
from parity.records.lists import first_few
from parity.records.results import Finding


def without_made_up_names(session: SessionOptions, model: Model) -> tuple[SessionOptions, tuple[Finding, ...]]:
    """The options as they work on the user's own file, where such a name in forceCpuNodeNames matches no node."""
    made_up = [name for name in session.forced_to_cpu if name in model.unnamed]
    if not made_up:
        return session, ()
    real = [name for name in session.forced_to_cpu if name not in model.unnamed]
    message = f"forceCpuNodeNames has {first_few(made_up, 3)}, which does nothing: the model leaves that node unnamed."
    finding = Finding("ignored-option", "warning", message, "Name the node in the model first.")
    return session.with_ep_option("forceCpuNodeNames", "\n".join(real)), (finding,)


def named_copy(model: Model) -> Path:
    """The file that `naming_command` writes, in the working folder."""
    return Path(f"{model.path.stem if model.path else 'model'}.named.onnx")


def naming_command(model: Model, names: Collection[str]) -> str | None:
    """A command that writes a copy of the model with these names, or None if it has them all.

    A model in memory is taken to be saved as model.onnx.
    """
    wanted = model.unnamed.intersection(names)
    if not wanted:
        return None
    path = relative_text(model.path) if model.path else "model.onnx"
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
