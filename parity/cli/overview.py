"""What the help says first: the commands by job, and an example of each."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from typer.core import TyperGroup

JOBS: dict[str, dict[str, str]] = {
    "Check and mend a model": {
        "check": "model.onnx -i inputs.npz --html report.html",
        "fix": "model.onnx --out fixed.onnx",
        "demo": "--html demo.html",
    },
    "Check your app": {
        "watch": "http://localhost:5173",
        "pipeline": "pipeline.py:transcribe",
        "generate": 'my-model/ --prompt "Once upon a time"',
        "inspect": "ort-wasm-simd-threaded.jspi.wasm",
    },
    "Gate a release": {
        "compare": 'hf:Xenova/all-MiniLM-L6-v2 --text "A sentence."',
        "diff": "old.json new.json",
        "perf": "model.onnx --dim batch_size=8",
        "analyze": "model.onnx",
        "report": "shard1.json shard2.json --html report.html",
    },
    "Try other machines and providers": {
        "doctor": "--json machine.json",
        "serve": "model.onnx",
        "export": "model.onnx --out site",
        "compile": "model.onnx --ep openvino",
    },
    "Test a runtime": {
        "conformance": "-t web -k conv",
        "fuzz": "-t web:jsep --seconds 60 --out faults",
        "bisect": "case/ -t web:jsep --from 1.21.0 --to 1.24.3",
    },
}
EXAMPLES = {name: f"parity {name} {example}" for job in JOBS.values() for name, example in job.items()}


def helps(name: str, command: Callable[..., None]) -> dict[str, Any]:
    """For `Typer.command`. A paragraph that begins with a backspace is not wrapped."""
    text = inspect.getdoc(command) or ""
    return {
        "help": f"\b\n$ {EXAMPLES[name]}\n\n{text}",
        "short_help": text.partition("\n")[0],
    }


class ByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, EXAMPLES))
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), self.commands[name].short_help) for name in names])
