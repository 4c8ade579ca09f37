from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from parity.records.errors import UsageError
from parity.records.genai import CONFIG, GenaiDecoder, History
from parity.records.jobs import Event, Job, ModelFiles, Run, SessionOptions, Tensors
from parity.records.options import Machine
from parity.records.results import Finding
from parity.targets.base import Worker
from parity.targets.frames import wire
from parity.targets.genai.workers import PairedWorkers
from parity.targets.native.target import NativeTarget
from parity.targets.shared import Shared
from parity.targets.spec import Spec

PACKAGE = "onnxruntime-genai"
_BEFORE = "before:"  # With this before its name, the worker gives each cache as it was before the run.
_WITHOUT_THE_LOOP = "Check it with -t native, which is the same provider without that loop."
_NO_DECODER = Finding(
    "needs-inputs",
    "error",
    f"{PACKAGE} runs a lone decoder that takes tokens and has a {CONFIG} beside it, and this is none.",
    _WITHOUT_THE_LOOP,
)
_NOT_FROM_TOKENS = Finding(
    "needs-inputs",
    "error",
    f"{PACKAGE} takes tokens, and makes its own cache, mask and positions. These inputs have others.",
    "Give only tokens, as with --text, or check these inputs with -t native.",
)


class GenaiTarget(NativeTarget):
    """It is fed each run's tokens, and computes the rest itself. Replay takes the same provider in plain sessions."""

    can_keep_spare = False  # What asks for a fresh worker is a node alone, which the second process runs.

    def __init__(self, spec: Spec, machine: Machine, shared: Shared) -> None:
        if spec.variant or spec.source:
            raise UsageError("The target genai takes no variant or source. --native-python chooses its environment.")
        super().__init__(Spec("native", "webgpu"), machine, shared)
        self.spec = spec
        self.id = "genai"
        self.runtime = PACKAGE

    @property
    def witness(self) -> str:
        """Its kernels are those of `native`."""
        own = (package for package in sorted(self.versions) if package.startswith("onnxruntime") and package != PACKAGE)
        return f"webgpu@{'+'.join(self.versions[package] for package in own)}"

    def why_it_cannot_run(self, model: ModelFiles) -> Finding | None:
        if model.decoder is None:
            return _NO_DECODER
        if not model.decoder.app_inputs:
            return None
        message = f"{PACKAGE} is fed only tokens here, and does not make the input '{model.decoder.app_inputs[0]}'."
        return Finding("needs-inputs", "error", message, _WITHOUT_THE_LOOP)

    def start_worker(self) -> Worker:
        return PairedWorkers(self.start_script("genai_worker.py"), partial(self.start_script, "worker.py"))

    def advice(self, options: SessionOptions) -> list[Finding]:
        findings = super().advice(options)
        if options.io != "cpu":
            findings.append(Finding("ignored-option", "warning", "genai ran without --io: it binds its own buffers."))
        return findings

    def remarks_on(self, run: Run) -> list[Finding]:
        masked = run.extra.get("masked")
        if not masked:
            return []
        message = f"{PACKAGE} took token {masked[0] + 1} of the prompt for padding, and hid it from the model."
        return [Finding("masked-prompt", "error", message, f"In {CONFIG}, set a pad_token_id that no prompt holds.")]

    def run(self, job: Job) -> Run:
        decoder = job.model.decoder
        if decoder is None or job.options.on_cpu:
            return super().run(job)
        if reason := self.why_it_cannot_run(job.model):
            return self._declined(job, reason)
        of_tokens = replace(job, feeds={decoder.tokens: job.feeds[decoder.tokens]})
        if job.extra.get("feed_kept"):  # It goes on from its last run.
            return super().run(of_tokens)
        history = _history_if_from_tokens(decoder, job.feeds)
        if history is None:
            return self._declined(job, _NOT_FROM_TOKENS)
        run = super().run(replace(of_tokens, extra={**job.extra, "history": history}))
        if not (history and run.outputs):
            return run
        outputs = dict(run.outputs)
        own_cache = {past: outputs.pop(_BEFORE + present) for past, present in decoder.presents.items()}
        decoder.remember(own_cache, history)
        return replace(run, outputs=outputs, own_inputs=own_cache)

    def _declined(self, job: Job, reason: Finding) -> Run:
        event = Event("unavailable", reason.message, {"code": reason.code, "fix": reason.fix})
        return Run(self.load(job.model, job.options), events=(event,))

    def _load_job(self, number: int, model: ModelFiles, options: SessionOptions) -> wire.Frame:
        job = super()._load_job(number, model, options)
        decoder = model.decoder
        if decoder and not options.on_cpu:
            job.header["genai"] = {
                "config": str(decoder.config),
                "results": decoder.results,
                "mask": decoder.mask,
                "pad_token": decoder.pad_token,
                "context": decoder.context,
                "presents": {present: decoder.token_axes.get(past) for past, present in decoder.presents.items()},
            }
        return job

    def _settle(self, found: dict[str, Any]) -> None:
        super()._settle(found)
        self.id = "genai"
        release = found["versions"].get(PACKAGE) or self.versions.get(PACKAGE, "")
        self.runtime = f"{PACKAGE} {release}".strip()


def _history_if_from_tokens(decoder: GenaiDecoder, feeds: Tensors) -> History | None:
    """The tokens before this run, if the loop would make just these feeds of them and of the run's own."""
    history = decoder.history_of(feeds)
    tokens = feeds[decoder.tokens]
    if history is None or tokens.ndim != 2:
        return None
    past = sum(map(len, history))
    mask = np.ones((len(tokens), past + tokens.shape[1]), bool)
    if len(tokens) > 1:  # In a batch it masks each pad token.
        mask[:, past:] = tokens != decoder.pad_token
    if decoder.mask and not np.array_equal(feeds[decoder.mask] != 0, mask):
        return None
    if decoder.positions:
        is_counted = feeds[decoder.positions] == np.cumsum(mask, axis=1)[:, past:] - 1
        return history if (is_counted | ~mask[:, past:]).all() else None
    return history
