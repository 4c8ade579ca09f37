"""The line of PyTorch code that a node was exported from, as far as the exporter left it in the node.

The dynamo exporter writes a stack trace and the modules into each node's metadata. The TorchScript exporter names a
node after its modules, and with `verbose=True` writes a stack trace into its doc string.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import onnx

from parity.records.results import Source

_STACK_TRACE = "pkg.torch.onnx.stack_trace"
_NAME_SCOPES = "pkg.torch.onnx.name_scopes"
_PYTHON_FRAME = re.compile(r'File "(?P<file>.+)", line (?P<line>\d{1,9}), in .*(?:\n {2,}(?!File ")(?P<code>\S.*))?')
_TORCHSCRIPT_FRAME = re.compile(r"^(?P<file>.+)\((?P<line>\d{1,9})\): \S+$", re.MULTILINE)
_TORCH_ITSELF = re.compile(
    r"(?:site|dist)-packages/torch/"
    r"|(?:^|/)torch/(?:_\w+|amp|ao|autograd|export|functional|fx|jit|nn|onnx|overrides|utils)(?:/|\.py$)"
    r"|^<eval_with_key>"
)
_TRACER = "torch/jit/_trace.py"


def source_of(node: onnx.NodeProto) -> Source | None:
    """The innermost line outside PyTorch itself, and the module that ran it. None where the node tells neither."""
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    module = _module_in_scopes(metadata.get(_NAME_SCOPES, "")) or _module_in_name(node.name)
    for file, line, code in _frames(metadata.get(_STACK_TRACE) or node.doc_string):
        if not _TORCH_ITSELF.search(file.replace("\\", "/")):
            return Source(file, line, code, module)
    return Source(module=module) if module else None


def _frames(trace: str) -> Iterator[tuple[str, int, str | None]]:
    """Each frame's file, line and code, the innermost first."""
    for frame in reversed(list(_PYTHON_FRAME.finditer(trace))):
        yield frame["file"], int(frame["line"]), frame["code"] and frame["code"].strip()
    for frame in _TORCHSCRIPT_FRAME.finditer(trace):
        if frame["file"].replace("\\", "/").endswith(_TRACER):
            return  # The frames beyond it called the exporter, and are no part of the model.
        yield frame["file"], int(frame["line"]), None


def _module_in_scopes(scopes: str) -> str | None:
    """The scopes read `['', 'stages', 'stages.0', 'avg_pool2d']`, and the last is the operator's own."""
    modules = re.findall(r"'([^']*)'", scopes)[:-1]
    return modules[-1] or None if modules else None


def _module_in_name(name: str) -> str | None:
    """The name reads `/stages/stages.0/conv/Conv`, where a Sequential's child repeats its parent."""
    if not name.startswith("/"):
        return None
    path: list[str] = []
    for scope in name.split("/")[1:-1]:
        if path and scope.startswith(f"{path[-1]}."):
            path.pop()
        path.append(scope)
    return ".".join(path) or None
