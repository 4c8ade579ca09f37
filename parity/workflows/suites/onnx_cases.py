"""ONNX's own operator tests as case folders, written once for each release of onnx.

They are written by running this module as a program. onnx builds every test in memory on import, and a long sweep
should not hold that memory.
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

_LAYOUT_VERSION = 1  # Raise it when the folders are written differently, so that cached ones are not used.
# The highest element type that each IR version has. ONNX numbers its types in the order in which it adds them.
# The table starts at an IR version that all runtimes take.
_LAST_TYPE = {9: 20, 10: 22, 11: 23, 12: 24, 13: 26}


@dataclass(frozen=True)
class OperatorTest:
    case: Case
    operator: str

    @property
    def expanded(self) -> bool:
        """True for the twin of a test in which the operator is replaced by its function body."""
        return "_expanded" in self.case.name


def operator_tests() -> list[OperatorTest]:
    """Return every test, sorted by name."""
    folder = cached(f"conformance/onnx-{version('onnx')}-{_LAYOUT_VERSION}", _write_in_subprocess)
    operators = json.loads((folder / "operators.json").read_bytes())
    return [
        OperatorTest(Case(name, folder / name / "model.onnx", folder=folder / name), operator)
        for name, operator in sorted(operators.items())
    ]


def _write_in_subprocess(folder: Path) -> None:
    command = [sys.executable, "-m", __name__, str(folder)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        message = f"onnx {version('onnx')} could not build its operator tests: {last_line}"
        raise UnavailableError("no-provider", message, "Install what it names, or another release of onnx.")


def lowest_ir_version(model: onnx.ModelProto) -> int:
    """Return the oldest IR version that has the model's element types.

    A runtime refuses an IR version that is newer than itself, whatever is in the model.
    """
    newest_type = max(_element_types(model), default=0)
    needed = next((ir for ir, last in _LAST_TYPE.items() if newest_type <= last), model.ir_version)
    return int(min(model.ir_version, needed))


def _element_types(message: Any) -> Iterable[int]:
    """Yield the element type of every tensor and declared value in a protobuf message, at any depth."""
    for field, value in message.ListFields():
        if field.name in ("elem_type", "data_type") and isinstance(value, int):
            yield value
        elif field.message_type:
            is_repeated = not hasattr(value, "ListFields")
            children = value if is_repeated else [value]
            for child in children:
                yield from _element_types(child)


def _write_all(folder: Path) -> None:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        tests: list[Any] = collect_testcases(None)  # type: ignore[arg-type, unused-ignore]
    models = {test.name: test.model for test in tests}
    operators = {}
    for test in tests:
        _write_case(test, folder / test.name)
        plain_twin = test.name.partition("_expanded")[0]  # An expanded test no longer has its operator.
        operators[test.name] = _operator_under_test(models.get(plain_twin, models[test.name]))
    (folder / "operators.json").write_text(json.dumps(operators))


def _operator_under_test(model: onnx.ModelProto) -> str:
    """Return the last node's operator. Where a test has several nodes, the others only feed that one."""
    return str(model.graph.node[-1].op_type)


def _write_case(test: Any, folder: Path) -> None:
    test.model.ir_version = lowest_ir_version(test.model)
    folder.mkdir()
    (folder / "model.onnx").write_bytes(test.model.SerializeToString())
    for number, (inputs, outputs) in enumerate(test.data_sets):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        _write_tensors(data_set, "input", inputs, test.model.graph.input)
        _write_tensors(data_set, "output", outputs, test.model.graph.output)


def _write_tensors(data_set: Path, kind: str, values: Iterable[Any], declared: Iterable[onnx.ValueInfoProto]) -> None:
    import numpy as np
    import onnx

    for index, (value, info) in enumerate(zip(values, declared, strict=False)):
        if not info.type.HasField("tensor_type"):  # No target can be fed a sequence or an optional.
            continue
        tensor = value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(value))
        tensor.name = info.name
        (data_set / f"{kind}_{index}.pb").write_bytes(tensor.SerializeToString())


if __name__ == "__main__":
    _write_all(Path(sys.argv[1]))
