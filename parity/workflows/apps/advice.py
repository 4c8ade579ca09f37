"""What is wrong with a page's values, and what to change, in the words of the app's own library."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from parity.checking.captured import CAPTURED
from parity.diagnose.fallbacks import Terms
from parity.diagnose.page_log import CapturedRun
from parity.records.files import relative_text
from parity.records.lists import first_few
from parity.records.profiles import Profile
from parity.records.results import CaseResult, Culprit, Finding, TargetResult, WayOut
from parity.records.status import passes
from parity.report import wording
from parity.report.next_steps import TRIED, fix_needs_gpu_flag
from parity.targets import snippets
from parity.workflows.apps.capture import RanModel


@dataclass(frozen=True)
class WrongModel:
    """A model that gave the page wrong values or failed in it, and what checking it again has shown."""

    name: str
    ran: RanModel
    path: Path | None  # Where the user has it: their capture, or the file that was served.
    wrong_runs: Sequence[tuple[CapturedRun, CaseResult]]
    sampled_count: int  # How many runs were judged.
    build: str | None  # The spec of the page's own build, on which its inputs were run again.
    profile: Profile | None = None  # The device that the page played.
    way_out: WayOut | None = None  # A tested workaround that the app can take as it is.
    right_on_wasm: bool = False

    @property
    def reruns(self) -> list[TargetResult]:
        """What the page's build gave, in a page of parity's, on the inputs of each wrong run."""
        if not self.build:
            return []
        return [target_of(case, self.build) for _, case in self.wrong_runs]

    @property
    def only_in_page(self) -> bool:
        return bool(self.reruns) and all(passes(rerun.status) for rerun in self.reruns)

    @property
    def culprits(self) -> list[Culprit]:
        """The nodes proven wrong in the reruns. The page's own outputs cannot tell a wrong node from a bad copy."""
        rerun_ids = {rerun.id for rerun in self.reruns}
        by_node = {}
        for _, case in self.wrong_runs:
            for culprit in case.culprits:
                if culprit.target in rerun_ids:
                    by_node[culprit.node] = culprit
        return list(by_node.values())


def target_of(case: CaseResult, spec: str) -> TargetResult:
    return next(target for target in case.targets if target.spec == spec)


def wrong_values_finding(model: WrongModel, library: Terms) -> Finding:
    message = (
        f"Your page's outputs from {model.name} differ from the CPU's, in {len(model.wrong_runs)} of "
        f"{wording.plural(model.sampled_count, 'sampled run')}. {_cause_sentence(model)}"
    )
    run, case = model.wrong_runs[0]
    evidence = []
    differing = [output for output in target_of(case, CAPTURED).outputs if output.status != "match"]
    if differing:
        errors_only = replace(differing[0], cosine=None, top_class_agrees=None)  # Those two can look well all the same.
        evidence.append(f"Run {run.number}, '{errors_only.name}': {wording.output_text(errors_only)}")
    for culprit in model.culprits:
        evidence.append(f"{culprit.op} '{culprit.node}': {'; '.join(wording.culprit_lines(culprit))}")
    fix = "\n".join(_advice_lines(model, library))
    return Finding("wrong-values", "error", message.strip(), fix, tuple(evidence))


def workaround_finding(model: WrongModel, library: Terms) -> Finding | None:
    """Return advice for a run that threw, if there is any. The failure itself already has a finding."""
    fix = "\n".join(_advice_lines(model, library))
    if not fix:
        return None
    message = f"{model.name} fails in the same way in a page of parity's."
    if model.culprits:
        message += f" {_cause_sentence(model)}"
    return Finding("way-out", "info", message.strip(), fix)


def _cause_sentence(model: WrongModel) -> str:
    """Name the wrong nodes, or say why none is named."""
    if model.culprits:
        nodes = first_few([f"{culprit.op} '{culprit.node}'" for culprit in model.culprits], 4)
        return f"At fault in the build that your page loads ({model.ran.build}): {nodes}."
    if model.only_in_page:
        return "The same build gets the same inputs right in a page of parity's, so no node is at fault."
    if not model.build:
        return "No node is named, as the page's build of the runtime is not at hand."
    for rerun in model.reruns:
        cause = wording.cause_of(rerun)
        if cause:
            return cause.message
    return ""


def _advice_lines(model: WrongModel, library: Terms) -> Iterator[str]:
    """Yield what to change, the smallest change first."""
    if any(run.preallocated for run, _ in model.wrong_runs):
        yield "Let run() allocate its outputs: onnxruntime-web does not fill a CPU tensor that the page passes for one."
        return
    if model.only_in_page:
        yield "Look at how the page fills and reads GPU buffers, and at what it ran before."
        yield "To repeat its first runs in their order: watch with --capture cases, then parity check cases"
        return
    transformers = library == "transformers.js"
    yield from _tested_workaround(model, transformers=transformers)
    dtype = model.ran.session.dtype
    if transformers and dtype not in (None, "fp32"):
        yield f'Or stay on the GPU with another file than "{dtype}", and watch again: dtype: "fp32"'
    if model.culprits:
        yield from _fix_command(model)


def _tested_workaround(model: WrongModel, *, transformers: bool) -> Iterator[str]:
    call = "pipeline() or from_pretrained()" if transformers else "InferenceSession.create()"
    if model.way_out:
        if model.way_out.target:
            yield f"Import the other build of onnxruntime-web. {TRIED}"
        else:
            yield f"Add this to the options of {call}. {TRIED}"
        yield f"  {snippets.javascript(model.way_out, transformers=transformers)}"
    elif model.right_on_wasm:
        yield f"Run it on the CPU, with this in the options of {call}. {TRIED}"
        yield f"  {_wasm_options(model.ran.session.dtype, transformers=transformers)}"


def _wasm_options(dtype: str | None, *, transformers: bool) -> str:
    if not transformers:
        return 'executionProviders: ["wasm"]'
    if dtype is None:  # On wasm, transformers.js would then take q8, which is not the file that passed.
        return 'device: "wasm" /* and the dtype of this same file, or "q8" is loaded */'
    return f'device: "wasm", dtype: "{dtype}"'


def _fix_command(model: WrongModel) -> Iterator[str]:
    path = shlex.quote(relative_text(model.path)) if model.path else "cases/model_1"
    command = f"parity fix {path} --out fixed.onnx -t {model.ran.build}"
    if model.profile:
        command += f" --as {shlex.quote(model.profile.given)}"
    change = ""
    if any(map(fix_needs_gpu_flag, model.reruns)):
        change = ", and move its int8 products to the GPU, which changes outputs slightly"
        command += " --gpu"
    first = "" if model.path else "watch with --capture cases, then "
    verb = "Or mend" if model.way_out or model.right_on_wasm else "Mend"
    yield f"{verb} the model itself{change}: {first}{command}"
