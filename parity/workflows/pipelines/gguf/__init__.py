"""`parity generate` for a .gguf: llama.cpp in the browser and on a GPU, against llama.cpp on the CPU."""

from __future__ import annotations

from pathlib import Path

from parity.checking.engine import Engine
from parity.model.gguf_file import GgufModel, read_gguf
from parity.records.errors import UsageError
from parity.records.options import Options
from parity.records.results import Result
from parity.targets.lanes import side_by_side
from parity.targets.llama import LlamaTarget
from parity.targets.native.llama import LlamaServerTarget
from parity.targets.spec import parse_spec
from parity.targets.web.wllama import WllamaTarget
from parity.workflows.pipelines.gguf.cases import CaseBuilder
from parity.workflows.pipelines.gguf.reference import ReferenceRun
from parity.workflows.pipelines.gguf.target_run import TargetRun

__all__ = ["generate", "make_target"]


def generate(
    engine: Engine, path: str | Path, prompt: str, tokens: int, llama_server: str | Path | None = None
) -> Result:
    """Generate on the reference and on each target, and compare.

    The result has a case for the prompt's tokens, one for each step, and a last one with the text that each wrote.
    """
    options = engine.options
    _require_valid_arguments(prompt, tokens, options)
    model = read_gguf(Path(path))
    targets = {spec: make_target(engine, llama_server, spec) for spec in options.targets}
    reference_target = make_target(engine, llama_server, options.reference or "cpu")
    reference = ReferenceRun(reference_target, model, prompt)
    try:
        target_runs = _run_all(engine, model, reference, targets, tokens)
        cases = CaseBuilder(reference, target_runs, options).cases()
    finally:
        for target in (reference.target, *targets.values()):
            target.close()
            engine.versions |= target.versions
    return engine.result(cases)


def _run_all(
    engine: Engine, model: GgufModel, reference: ReferenceRun, targets: dict[str, LlamaTarget], tokens: int
) -> list[TargetRun]:
    """Generate on the reference, and then repeat its steps on each target that can take the model."""
    target_runs = [TargetRun(spec, target, model, engine.progress) for spec, target in targets.items()]
    runnable = [target_run for target_run in target_runs if target_run.failure is None]
    if runnable and reference.target.refusal(model) is None:
        for target_run in runnable:
            target_run.target.warm_up()
    # Only the reference can tell whether an architecture that parity does not know is bad input.
    if runnable or not model.known_architecture:
        reference.generate(tokens, engine.progress)
    if reference.steps:
        side_by_side(lambda target_run: target_run.run(reference), runnable)
    return target_runs


def _require_valid_arguments(prompt: str, tokens: int, options: Options) -> None:
    if tokens < 1:
        raise UsageError(f"Cannot generate {tokens} tokens: ask for 1 or more.")
    if prompt != prompt.encode(errors="replace").decode():
        raise UsageError("The prompt is not valid UTF-8.")
    if options.reference and parse_spec(options.reference).kind not in ("cpu", "native"):
        raise UsageError("The reference for a .gguf is llama-server: cpu, or native.")


def make_target(engine: Engine, llama_server: str | Path | None, spec_text: str) -> LlamaTarget:
    """Make the llama.cpp target for a spec: wllama in a browser, or llama-server. The caller closes it."""
    spec = parse_spec(spec_text)
    machine = engine.options.machine
    shared = engine.pool.shared
    target: LlamaTarget
    if spec.kind == "web":
        target = WllamaTarget(spec, machine, shared)
    elif spec.kind in ("native", "cpu"):
        target = LlamaServerTarget(spec, machine, shared, llama_server)
    else:
        raise UsageError(f"The target {spec.kind} does not run a .gguf. Those that do: web, web:wasm, native, cpu.")
    target.timeout = engine.options.timeout
    return target
