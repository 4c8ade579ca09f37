"""What to do about a result. The terminal, the pages, Markdown, JUnit and pytest all show this one list."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path, PurePosixPath

from parity.records.codes import Property, codes_with
from parity.records.genai import CONFIG
from parity.records.profiles import split_row_name
from parity.records.releases import install_command
from parity.records.results import CaseResult, Finding, TargetResult, WayOut
from parity.records.status import passes
from parity.records.watching import PAGE, PAGE_VALUES
from parity.report import origins, wording
from parity.report.case_view import CaseView

TRIED = "Tried: it passes."
NAME_IT = "Your file lacks the name that parity uses, so first add it:"
_BUG_REPORT = "Optional: write a bug report for ONNX Runtime"
_NOT_TARGETS = (PAGE, PAGE_VALUES)  # A watched page and its capture have rows, but -t does not take them.
INT8_PRODUCTS = {"ConvInteger", "DynamicQuantizeMatMul", "MatMulInteger"}
_PYTHON_LEVELS = {"basic": "ORT_ENABLE_BASIC", "disabled": "ORT_DISABLE_ALL"}


@dataclass(frozen=True)
class NextStep:
    text: str
    code: str = ""  # To be typed or pasted as it stands. It follows the text.
    continues: bool = False  # It is the second half of the step before it, and no other choice.
    minor: bool = False  # It cures nothing, so a report that is short of room leaves it out.


def steps_for(case: CaseView) -> list[NextStep]:
    """Cures that were tried come first. Warnings get their steps only once nothing fails."""
    if not case.fails:
        return [*_for_warnings(case), *wider_checks([case])]
    steps = [*_cures(case), *_rewrites(case)]
    remedies = _on_their_targets(case, _remedies(case))
    if case.verdict == "fallback":
        options = [step for step in remedies if "--ep-options" in step.text]  # Those cost the least.
        by_hand = [step for step in remedies if step not in options]
        return _as_choices([*options, *steps, *by_hand, *_allowance(case)])
    return [*_as_choices([*steps, *remedies[:1]]), *remedies[1:], *_bug_report(case)]


def wider_checks(cases: Sequence[CaseView]) -> Iterator[NextStep]:
    """What a run that passes has left untested."""
    runs = [run for case in cases for run in case.runs]
    if any(each.source == "made-up" for run in runs for each in run.inputs):
        if len(cases) == 1:
            yield NextStep("Inputs were made up, and real ones test more. Add:", "-i inputs.npz")
        else:
            yield NextStep("Inputs were made up. Store real ones in each case, as:", "test_data_set_0/input_0.pb")
    targets = [target for run in runs for target in run.targets]
    default_web = any(target.spec == "web" and "onnxruntime-web" in target.runtime for target in targets)
    if default_web and not any(target.id.startswith("web:jsep") for target in targets):
        yield NextStep('A plain import "onnxruntime-web" has other kernels. Check those with:', "-t web:jsep")


def command_for(name: str, arguments: Sequence[str], specs: Iterable[str], *more: str) -> str:
    """A parity command on a case. `arguments` are the case's path and then its flags."""
    targets = [word for spec in _without_devices(specs, arguments) for word in ("-t", spec)]
    return shlex.join(["parity", name, arguments[0], *targets, *arguments[1:], *more])


def without_flags(arguments: Sequence[str], *flags: str) -> list[str]:
    """For a command that lacks these flags, each of which takes a value."""
    return [word for before, word in pairwise(["", *arguments]) if before not in flags and word not in flags]


def _without_devices(specs: Iterable[str], arguments: Sequence[str]) -> list[str]:
    """The row of a device is its target's under the --as that is among the arguments."""
    return list(dict.fromkeys(split_row_name(spec)[0] if "--as" in arguments else spec for spec in specs))


def fixed_name(path: str) -> str:
    """Where `fix` is advised to write: in the working folder, under a name like the model's."""
    suffix = "" if Path(path, CONFIG).is_file() else ".onnx"  # A model for onnxruntime-genai is a folder.
    return f"{PurePosixPath(path).name.removesuffix('.onnx') or 'model'}.fixed{suffix}"


def fix_needs_gpu_flag(target: TargetResult) -> bool:
    """Whether int8 products run on the CPU beside JSEP, which can spoil the copies. Only `fix --gpu` moves them."""
    placement = target.placement
    if placement is None or placement.provider != "JsExecutionProvider":
        return False
    return any(node.op in INT8_PRODUCTS for node in placement.cpu_nodes)


def _as_choices(steps: Sequence[NextStep]) -> list[NextStep]:
    """Each step after the first begins with "Or", unless it is for other targets."""
    choices = list(steps[:1])
    for step in steps[1:]:
        stands_alone = step.continues or step.text.startswith(("On ", "Or "))
        choices.append(step if stands_alone else replace(step, text=f"Or {_in_lower_case(step.text)}"))
    return choices


def _in_lower_case(sentence: str) -> str:
    """A name such as WebGPU keeps its capitals."""
    first_word = sentence.partition(" ")[0]
    return sentence[:1].lower() + sentence[1:] if first_word.istitle() else sentence


def _on_their_targets(case: CaseView, found: Iterable[tuple[str, NextStep]]) -> list[NextStep]:
    """Each step once. One that is not for every failing target names its own."""
    specs_of: dict[NextStep, list[str]] = {}
    for spec, step in found:
        specs_of.setdefault(step, []).append(spec)
    steps = []
    for step, specs in specs_of.items():
        if step.continues or set(specs) >= case.failing.keys():
            steps.append(step)
        else:
            steps.append(replace(step, text=f"On {wording.rows_text(specs)}: {step.text}"))
    return steps


def _cures(case: CaseView) -> list[NextStep]:
    found = []
    for spec in case.failing:
        rows = case.rows_of(spec)
        found += [(spec, step) for step in _upgrade(case, rows)]
        if cured := next((row for row in rows if row.way_out), None):
            found += [(spec, step) for step in _way_out(cured)]
    return _on_their_targets(case, found)


def _upgrade(case: CaseView, rows: Sequence[TargetResult]) -> Iterator[NextStep]:
    """A newer release that passed: as a follow-up, or as another target of the run."""
    if tried := _finding(rows, "newer-release"):
        yield NextStep(f"Upgrade the runtime. {TRIED}", tried.fix)
        return
    for other in (seen.what for seen in case.targets.values()):
        if passes(other.status) and (command := _upgrade_command(rows[0], other)):
            yield NextStep(f"Upgrade the runtime. {TRIED}", command)
            return


def _upgrade_command(old: TargetResult, new: TargetResult) -> str:
    """What installs the newer releases that `new` has of the same build. Empty where it has none, or an older one."""
    same_build = old.id.partition("@")[0] == new.id.partition("@")[0]
    if not same_build or old.played_as != new.played_as or old.releases.keys() != new.releases.keys():
        return ""
    return install_command(old.releases, new.releases)


def _way_out(target: TargetResult) -> Iterator[NextStep]:
    way = target.way_out
    finding = _finding([target], *codes_with(Property.WAY_OUT))
    if way is None or finding is None:
        return
    if way.target and not finding.fix:
        yield NextStep(f"Change to a library whose build is {way.target}. {TRIED}")
        return
    if way.target:
        yield NextStep(f"In your app, import the other build of onnxruntime-web. {TRIED}", finding.fix)
        return
    place, code = _option(way, finding.fix)
    if way.opt_level:
        change = "Switch graph optimisation off" if way.opt_level == "disabled" else "Lower graph optimisation"
        yield NextStep(f"{change}, with {place}. {TRIED}", code)
        return
    nodes = "the node" if len(way.cpu_nodes) == 1 else "the nodes"
    moves_all = target.placement is not None and len(way.cpu_nodes) >= target.placement.on_provider
    outcome = f"{TRIED} Little stays on the GPU." if moves_all else TRIED
    if way.naming:
        yield NextStep(f"Keep {nodes} on the CPU. {NAME_IT}", way.naming)
        yield NextStep(f"Then load that model with {place}. {outcome}", code, continues=True)
    else:
        yield NextStep(f"Keep {nodes} on the CPU, with {place}. {outcome}", code)


def _option(way: WayOut, snippet: str) -> tuple[str, str]:
    """Where the option goes, and its one line. For Python the finding has a whole program instead."""
    if "\n" not in snippet:
        return "this session option", snippet
    if way.opt_level:
        level = f"ort.GraphOptimizationLevel.{_PYTHON_LEVELS[way.opt_level]}"
        return "this line", f"options.graph_optimization_level = {level}"
    return "this provider option", json.dumps({"forceCpuNodeNames": "\n".join(way.cpu_nodes)}, ensure_ascii=False)


def _rewrites(case: CaseView) -> Iterator[NextStep]:
    if any(seen.what.code == "invalid-model" for seen in case.findings):
        yield _fix_step(case, "If it was converted to float16, try to add the casts that it lacks", list(case.failing))
        yield NextStep("Export the model again, with another exporter or other settings.")
    elif specs := _with_nodes_at_fault(case):
        nodes = "the node" if len(case.culprits) == 1 and not case.subgraphs else "the nodes"
        if any(fix_needs_gpu_flag(case.failing[spec]) for spec in specs):
            text = f"Try to rewrite {nodes} and move int8 products to the GPU, which changes outputs slightly"
            yield _fix_step(case, text, specs, "--gpu")
        else:
            yield _fix_step(case, f"Try to rewrite {nodes}", specs)
    elif specs := _with_finding(case, codes_with(Property.FIX_TRIES)):
        yield _fix_step(case, "Try to rewrite the model", specs)
    elif case.verdict == "fallback" and any(_has_movable_nodes(target) for target in case.failing.values()):
        yield _fix_step(case, "Try to rewrite what runs on the CPU", list(case.failing), "--gpu")


def _allowance(case: CaseView) -> Iterator[NextStep]:
    """The strictest --allow-fallback under which the nodes on the CPU pass."""
    specs = _with_finding(case, ["cpu-fallback"])
    placements = [placement for spec in specs if (placement := case.failing[spec].placement)]
    if not placements:
        return
    level = "some" if any(each.beyond_shapes for each in placements) else "shape"
    if any(each.all_on_cpu for each in placements):
        level = "all"
    run = case.targets[specs[0]].run
    if not run.arguments or run.details.step:
        yield NextStep(
            "Accept that this runs on the CPU, by running it again with:", _setting(run, "allow-fallback", level)
        )
        return
    arguments = without_flags(run.arguments, "--allow-fallback")
    typed = [origins.as_typed(spec, run) for spec in specs]
    command = command_for("check", arguments, typed, "--allow-fallback", level)
    yield NextStep("Accept that this runs on the CPU:", command)


def _setting(run: CaseResult, flag: str, value: str) -> str:
    """pytest has no such flags, and its fixtures take keywords."""
    return f'{flag.replace("-", "_")}="{value}"' if run.details.test else f"--{flag} {value}"


def _with_finding(case: CaseView, codes: Collection[str]) -> list[str]:
    """The failing targets that have an error with one of these codes."""
    errors = (seen for seen in case.findings if seen.what.severity == "error" and seen.what.code in codes)
    found = {spec for seen in errors for spec in seen.where}
    return [spec for spec in case.failing if spec in found and spec not in _NOT_TARGETS]


def _has_movable_nodes(target: TargetResult) -> bool:
    return target.placement is not None and any(node.reason != "forced" for node in target.placement.cpu_nodes)


def _fix_step(case: CaseView, text: str, specs: Sequence[str], *flags: str) -> NextStep:
    run = case.targets[specs[0]].run
    arguments = _arguments(run)
    if not arguments and run.details.device == "gpu":
        again = "That takes this step's own inputs. Run this again, and it prints the command, with:"
        return NextStep(f"{text}. {again}", _setting(run, "save", "calls"))
    if not arguments:
        return NextStep(f"{text}: give the model and its inputs to `parity fix`.")
    typed = [origins.as_typed(spec, run) for spec in specs]
    return NextStep(f"{text}:", command_for("fix", arguments, typed, *flags, "--out", fixed_name(arguments[0])))


def _arguments(run: CaseResult) -> tuple[str, ...]:
    """A result of an earlier release has only the case's path."""
    return run.arguments or ((run.details.path,) if run.details.path else ())


def _with_nodes_at_fault(case: CaseView) -> list[str]:
    blamed = {spec for seen in case.culprits for spec in seen.where}
    blamed |= {spec for seen in case.subgraphs for spec in seen.where}
    return [spec for spec in case.failing if spec in blamed and spec not in _NOT_TARGETS]


def _remedies(case: CaseView) -> Iterator[tuple[str, NextStep]]:
    """The fixes that the failing targets' own findings give."""
    located = _with_nodes_at_fault(case)
    for seen in case.findings:
        finding = seen.what
        explains_failure = finding.severity == "error" or finding.code == "no-replay"
        if not finding.fix or not explains_failure or finding.code == "invalid-model":
            continue
        for spec in seen.where:
            if spec in case.failing and not (spec in located and finding.code in codes_with(Property.STOCK_ADVICE)):
                yield from ((spec, step) for step in steps_from(finding.fix))


def steps_from(fix: str) -> list[NextStep]:
    """A finding's fix as steps: one for each line of advice, with the code below it."""
    if fix and wording.is_code(fix.partition("\n")[0]):
        return [NextStep("Use this:", fix)]
    steps: list[NextStep] = []
    for text in filter(None, fix.split("\n")):
        if steps and text.startswith(" "):
            steps[-1] = replace(steps[-1], code=text.strip())
        elif command := re.search(wording.TRAILING_COMMAND, text):
            steps.append(NextStep(text[: command.start()].rstrip(), command[0]))
        else:
            steps.append(NextStep(text))
    return steps


def _bug_report(case: CaseView) -> Iterator[NextStep]:
    specs = _with_nodes_at_fault(case)
    if not specs or any(seen.what.code == "repro" for seen in case.findings):
        return
    run = case.targets[specs[0]].run
    if run.arguments and not run.details.step:  # A pipeline's own --repro has the step's inputs.
        typed = [origins.as_typed(spec, run) for spec in specs]
        command = command_for("check", run.arguments, typed, "--repro", "repro")
        yield NextStep(f"{_BUG_REPORT}:", command, minor=True)
    else:
        yield NextStep(f"{_BUG_REPORT}, by running this again with:", _setting(run, "repro", "repro"), minor=True)


def _for_warnings(case: CaseView) -> Iterator[NextStep]:
    """A pass has no heading over its steps, so each says which warning it answers."""
    codes = {seen.what.fix: seen.what.code for seen in case.findings if seen.what.severity == "warning"}
    for fix, code in codes.items():
        for step in steps_from(fix):
            yield replace(step, text=f"For {code}: {_in_lower_case(step.text)}")


def _finding(rows: Iterable[TargetResult], *codes: str) -> Finding | None:
    return next((finding for row in rows for finding in row.findings if finding.code in codes), None)
