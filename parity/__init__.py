"""Check that an ONNX model behaves the same on WebGPU in the browser and natively."""

from importlib import import_module
from typing import TYPE_CHECKING

from parity.records.version import VERSION

if TYPE_CHECKING:
    from parity.checker import Checker, assert_parity, check
    from parity.records.changes import Diff
    from parity.records.comparison import Comparison
    from parity.records.details import Coverage, Details, FailingInputs, FaultKind
    from parity.records.errors import ParityError, UnavailableError, UsageError
    from parity.records.fidelity import Fidelity, Likeness, NextTokens, TextPair
    from parity.records.fixing import Fix
    from parity.records.generation import Candidate, FirstDifference, GeneratedText, Generation
    from parity.records.keywords import CheckOptions
    from parity.records.pipeline import Parting, Pipeline, StageSummary, Transfer
    from parity.records.results import (
        Adapter,
        CaseResult,
        CpuNode,
        Culprit,
        DriftPoint,
        Element,
        Finding,
        Heatmap,
        Histogram,
        InputInfo,
        Needs,
        OutputDiff,
        Pair,
        ParityAssertionError,
        Placement,
        Replay,
        Result,
        SiteVisit,
        SkippedNode,
        Source,
        TargetResult,
        TensorInfo,
        WayOut,
    )
    from parity.workflows.faults.fix import fix
    from parity.workflows.faults.fuzz import fuzz
    from parity.workflows.pipelines.function import check_pipeline
    from parity.workflows.shipping.compare import compare
    from parity.workflows.shipping.diff import diff

__version__ = VERSION
__all__ = [
    "Adapter",
    "Candidate",
    "CaseResult",
    "CheckOptions",
    "Checker",
    "Comparison",
    "Coverage",
    "CpuNode",
    "Culprit",
    "Details",
    "Diff",
    "DriftPoint",
    "Element",
    "FailingInputs",
    "FaultKind",
    "Fidelity",
    "Finding",
    "FirstDifference",
    "Fix",
    "GeneratedText",
    "Generation",
    "Heatmap",
    "Histogram",
    "InputInfo",
    "Likeness",
    "Needs",
    "NextTokens",
    "OutputDiff",
    "Pair",
    "ParityAssertionError",
    "ParityError",
    "Parting",
    "Pipeline",
    "Placement",
    "Replay",
    "Result",
    "SiteVisit",
    "SkippedNode",
    "Source",
    "StageSummary",
    "TargetResult",
    "TensorInfo",
    "TextPair",
    "Transfer",
    "UnavailableError",
    "UsageError",
    "WayOut",
    "assert_parity",
    "check",
    "check_pipeline",
    "compare",
    "diff",
    "fix",
    "fuzz",
]

# Loaded on first use: pytest imports this package in every run, through the plugin. The rest are in records.results.
_HOMES = {
    "Checker": "checker",
    "assert_parity": "checker",
    "check": "checker",
    "check_pipeline": "workflows.pipelines.function",
    "CheckOptions": "records.keywords",
    "ParityError": "records.errors",
    "UnavailableError": "records.errors",
    "UsageError": "records.errors",
    "Comparison": "records.comparison",
    "Diff": "records.changes",
    "Fix": "records.fixing",
    "Coverage": "records.details",
    "Details": "records.details",
    "FailingInputs": "records.details",
    "FaultKind": "records.details",
    "Fidelity": "records.fidelity",
    "Likeness": "records.fidelity",
    "NextTokens": "records.fidelity",
    "TextPair": "records.fidelity",
    "Candidate": "records.generation",
    "FirstDifference": "records.generation",
    "GeneratedText": "records.generation",
    "Generation": "records.generation",
    "Parting": "records.pipeline",
    "Pipeline": "records.pipeline",
    "StageSummary": "records.pipeline",
    "Transfer": "records.pipeline",
    "compare": "workflows.shipping.compare",
    "diff": "workflows.shipping.diff",
    "fix": "workflows.faults.fix",
    "fuzz": "workflows.faults.fuzz",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'parity' has no attribute {name!r}")
        return getattr(import_module(f"parity.{_HOMES.get(name, 'records.results')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
