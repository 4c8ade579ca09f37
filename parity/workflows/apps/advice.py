"""What is wrong with a page's values, and what to change, in the words of the app's own library."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from parity.checking.captured import CAPTURED
from parity.diagnose.fallbacks import Terms
from parity.diagnose.page_log import CapturedRun
from parity.records.files import relative_text
from parity.records.lists import first_few
from parity.records.results import CaseResult, Culprit, Finding, TargetResult, WayOut
from parity.records.status import passes
from parity.report import wording
from parity.targets import snippets
from parity.targets.ep_options import JSEP
from parity.workflows.apps.capture import RanModel


@dataclass(frozen=True)
class WrongModel:
    name: str
    ran: RanModel
    path: Path | None  # Where the user has it: their capture, or the file that was served.
    wrong: Sequence[tuple[CapturedRun, CaseResult]]
    sampled: int
    build: str | None  # The target that ran the page's inputs again on the page's own build.
    way_out: WayOut | None = None  # One that the app can take as it is.
    right_on_wasm: bool = False

    @property
    def reruns(self) -> list[TargetResult]:
        return [target_of(case, self.build) for _, case in self.wrong if self.build]

    @property
    def only_in_page(self) -> bool:
        return bool(self.reruns) and all(passes(each.status) for each in self.reruns)

    @property
    def culprits(self) -> list[Culprit]:
        """Those proven on the page's build. The page's own outputs cannot tell a node from a bad copy."""
        ids = {each.id for each in self.reruns}
        return list(
            {each.node: each for _, case in self.wrong for each in case.culprits if each.target in ids}.values()
        )


def target_of(case: CaseResult, spec: str) -> TargetResult:
    return next(target for target in case.targets if target.spec == spec)


def wrong_values(found: WrongModel, terms: Terms) -> Finding:
    message = f"The page got wrong values from {found.name}, in {len(found.wrong)} of "
    message += f"{wording.plural(found.sampled, 'run')} judged against the CPU. {_where(found)}"
    run, case = found.wrong[0]
    outputs = [each for each in target_of(case, CAPTURED).outputs if each.status != "match"]
    evidence = [f"Run {run.number}, '{each.name}': {wording.output_text(each)}" for each in outputs[:1]]
    evidence += [f"{each.op} '{each.node}': {'; '.join(wording.culprit_lines(each))}" for each in found.culprits]
    return Finding("wrong-values", "error", message.strip(), "\n".join(_fixes(found, terms)), tuple(evidence))


def way_around(found: WrongModel, terms: Terms) -> Finding | None:
    """For runs that failed, which have a finding of their own."""
    fix = "\n".join(_fixes(found, terms))
    message = f"{found.name} fails in the same way in a page of parity's. {_where(found) if found.culprits else ''}"
    return Finding("way-out", "info", message.strip(), fix) if fix else None


def _where(found: WrongModel) -> str:
    if culprits := found.culprits:
        nodes = first_few([f"{each.op} '{each.node}'" for each in culprits], 4)
        return f"Wrong on {found.ran.build}: {nodes}."
    if found.only_in_page:
        return "The same build gets the same inputs right in a page of parity's, so no node is at fault."
    causes = (cause.message for each in found.reruns if (cause := wording.cause_of(each)))
    return next(causes, "" if found.build else "No node is named, as the page's build of the runtime is not at hand.")


def _fixes(found: WrongModel, terms: Terms) -> Iterator[str]:
    """The mildest first."""
    if any(run.preallocated for run, _ in found.wrong):
        yield "Let run() allocate its outputs: onnxruntime-web does not fill a CPU tensor that the page passes for one."
        return
    if found.only_in_page:
        yield "Look at how the page fills and reads GPU buffers, and at what it ran before."
        yield "To repeat its first runs in their order: watch with --capture cases, then parity check cases"
        return
    transformers = terms == "transformers.js"
    call = "pipeline() or from_pretrained()" if transformers else "InferenceSession.create()"
    if found.way_out and found.way_out.target:
        yield f"Take the other build. It was run and passed, as {found.way_out.target}:"
        yield f"  {snippets.javascript(found.way_out, transformers=transformers)}"
    elif found.way_out:
        yield f"Add this to the options of {call}. It was run and passed:"
        yield f"  {snippets.javascript(found.way_out, transformers=transformers)}"
    elif found.right_on_wasm:
        yield f"Run it on the CPU, with this in the options of {call}. It was run and passed:"
        yield f"  {_on_wasm(found.ran.session.dtype)}" if transformers else '  executionProviders: ["wasm"]'
    if transformers and found.ran.session.dtype not in (None, "fp32"):
        yield f'Or stay on the GPU with another file than "{found.ran.session.dtype}", and watch again: dtype: "fp32"'
    if found.culprits:
        model = shlex.quote(relative_text(found.path)) if found.path else "cases/model_1"
        first = "" if found.path else "watch with --capture cases, then "
        command = f"parity fix {model} --out fixed.onnx -t {found.ran.build}"
        if any(map(_copies_to_jsep, found.reruns)):
            yield "JSEP can spoil copies from the CPU, so --gpu moves the quantised nodes too. That is not exact."
            command += " --gpu"
        yield f"To mend the model itself: {first}{command}"


def _on_wasm(dtype: str | None) -> str:
    """Without a dtype, transformers.js takes q8 on wasm, which is another file than the one that passed."""
    if dtype is None:
        return 'device: "wasm" /* and the dtype of this same file, or "q8" is loaded */'
    return f'device: "wasm", dtype: "{dtype}"'


def _copies_to_jsep(rerun: TargetResult) -> bool:
    from parity.workflows.faults.fix.moves import needs_inexact  # It loads every rewrite rule.

    return rerun.placement is not None and rerun.placement.provider == JSEP and needs_inexact(rerun.placement)
