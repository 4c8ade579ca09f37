"""Check that an ONNX model behaves the same on WebGPU in the browser and natively."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from parity.checker import Checker, assert_parity, check
    from parity.records.errors import ParityError, UsageError
    from parity.records.results import ParityAssertionError, Result
    from parity.workflows.pipelines.function import check_pipeline

__version__ = "0.1.0"
__all__ = [
    "Checker",
    "ParityAssertionError",
    "ParityError",
    "Result",
    "UsageError",
    "assert_parity",
    "check",
    "check_pipeline",
]

# Loaded on first use: pytest imports this package in every run, through the plugin.
_HOMES = {
    "Checker": "checker",
    "assert_parity": "checker",
    "check": "checker",
    "check_pipeline": "workflows.pipelines.function",
    "ParityAssertionError": "records.results",
    "ParityError": "records.errors",
    "UsageError": "records.errors",
    "Result": "records.results",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'parity' has no attribute {name!r}")
    return getattr(import_module(f"parity.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
