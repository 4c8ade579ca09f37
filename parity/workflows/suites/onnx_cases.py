"""ONNX's own operator tests as case folders, written once for each release of onnx.

Run as a program, it writes them: onnx builds every test in memory on import, which no long sweep should carry.
"""

from __future__ import annotations

import json
import subprocess
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parity.records.errors import UnavailableError
from parity.records.jobs import Case
from parity.targets.cache import cached

if TYPE_CHECKING:
    import onnx

_LAYOUT = 1  # Goes up when the folders are written otherwise.
# The last element type of each IR version, from one that all runtimes take. Types are numbered as they were added.
_LAST_TYPE = {9: 20, 10: 22, 11: 23, 12: 24, 13: 26}


@dataclass(frozen=True)
class OperatorTest:
    case: Case
    operator: str

    @property
    def expanded(self) -> bool:
        return "_expanded" in self.case.name


def operator_tests() -> list[OperatorTest]:
    """Sorted by name."""
    folder = cached(f"conformance/onnx-{version('onnx')}-{_LAYOUT}", _fill)
    operators = json.loads((folder / "operators.json").read_bytes())
    return [
        OperatorTest(Case(name, folder / name / "model.onnx", folder=folder / name), operator)
        for name, operator in sorted(operators.items())
    ]


def _fill(folder: Path) -> None:
    command = [sys.executable, "-m", __name__, str(folder)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        message = f"onnx {version('onnx')} could not build its operator tests: {last_line}"
        raise UnavailableError("no-provider", message, "Install what it names, or another release of onnx.")


def lowest_ir_version(model: onnx.ModelProto) -> int:
    """The oldest that has the model's element types. A runtime refuses a newer one, whatever is in the model."""
    newest_type = max(_element_types(model), default=0)
    needed = next((ir for ir, last in _LAST_TYPE.items() if newest_type <= last), model.ir_version)
    return int(min(model.ir_version, needed))


def _element_types(message: Any) -> Iterable[int]:
    """Of every tensor and declared value, at any depth."""
    for field, value in message.ListFields():
        if field.name in ("elem_type", "data_type") and isinstance(value, int):
            yield value
        elif field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _element_types(inner)


def _write_all(folder: Path) -> None:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        tests: list[Any] = collect_testcases(None)  # type: ignore[arg-type, unused-ignore]
    models = {test.name: test.model for test in tests}
    for test in tests:
        _write(test, folder / test.name)
    twins = {name: models.get(name.partition("_expanded")[0], model) for name, model in models.items()}
    (folder / "operators.json").write_text(json.dumps({name: _operator(model) for name, model in twins.items()}))


def _operator(model: onnx.ModelProto) -> str:
    """Where a test has several nodes, the last is the one under test and the others feed it."""
    return str(model.graph.node[-1].op_type)


def _write(test: Any, folder: Path) -> None:
    import numpy as np
    import onnx

    test.model.ir_version = lowest_ir_version(test.model)
    folder.mkdir()
    (folder / "model.onnx").write_bytes(test.model.SerializeToString())
    for number, (inputs, outputs) in enumerate(test.data_sets):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        for kind, values, declared in (
            ("input", inputs, test.model.graph.input),
            ("output", outputs, test.model.graph.output),
        ):
            for index, (value, info) in enumerate(zip(values, declared, strict=False)):
                if info.type.HasField("tensor_type"):  # No target can be fed the other kinds.
                    is_proto = isinstance(value, onnx.TensorProto)
                    tensor = value if is_proto else onnx.numpy_helper.from_array(np.asarray(value))
                    tensor.name = info.name
                    (data_set / f"{kind}_{index}.pb").write_bytes(tensor.SerializeToString())


if __name__ == "__main__":
    _write_all(Path(sys.argv[1]))
