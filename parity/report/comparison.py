"""The reports of `parity compare`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rich.text import Text

from parity.records.comparison import ComparedExport, Comparison, ExportOnTarget, Part
from parity.records.fidelity import NextTokens, cosine_text
from parity.records.limits import size_text
from parity.records.results import Finding
from parity.records.status import Status, passes
from parity.report import markdown, next_tokens, problems, wording
from parity.report.charts import duration_text
from parity.report.html import page
from parity.report.next_steps import NextStep, command_for
from parity.report.scatter import export_chart
from parity.report.sections import findings_section, notes_section, section, what_to_do
from parity.report.text import WIDTH, key_lines, line, marked, paragraph, source_lines, spaced, table

_LOW_COSINE = 0.9  # Above it, an export fails for what a cosine does not show, or by the user's limit.
_COSINE_MEANS = "The cosine compares an export's outputs with the original's, both on the CPU: 1 is identical."
_STATUS_MEANS = "A target's status says whether it computes that file as the CPU does: match and rounding pass."
_TONES: dict[int, Status] = {0: "match", 1: "mismatch", 3: "untestable"}
_FIGURES = ("on GPU", "first result", "median")
# What runs each build, by the start of a target's id. A dtype that is right on one can be garbage on another.
_LIBRARIES = {
    "web:webgpu@": "transformers.js 4",
    "web:jsep@": "transformers.js 3",
    "web:wasm@": 'transformers.js with device: "wasm"',
    "node": "transformers.js on Node",
}


def headline(comparison: Comparison) -> tuple[Status, str]:
    """The status whose colour it takes, and the gist."""
    ok = sum(export.ok for export in comparison.exports)
    return _TONES[comparison.exit_code], f"{ok} of {wording.plural(len(comparison.exports), 'export')} ok"


def steps(comparison: Comparison) -> list[NextStep]:
    """Which export to ship on each target, and what the comparison leaves open."""
    found = [_choice(comparison, index) for index in range(len(comparison.parts[0].choices))]
    builds = {target.id.partition("@")[0] for export in comparison.exports for target in export.targets}
    advises_dtype = any(step.code for step in found)
    if advises_dtype and "web:webgpu" in builds and "web:jsep" not in builds:
        text = "transformers.js 3 has other kernels, on which the same dtype can be wrong. To compare there, add:"
        found.append(NextStep(text, "-t web:jsep"))
    for export, target in list(faults(comparison))[:1]:
        if export.arguments:
            command = command_for("check", export.arguments, [target.spec])
            found.append(NextStep(f"To see how to mend {export.name} on {target.spec}:", command))
    return found


def _choice(comparison: Comparison, index: int) -> NextStep:
    choices = {part.name: part.choices[index] for part in comparison.parts}
    spec = comparison.parts[0].choices[index].spec
    if lacking := [name for name, choice in choices.items() if not choice.name]:
        which = f" of {', '.join(lacking)}" if len(choices) > 1 else ""
        return NextStep(f"On {spec}, no export{which} passes.")
    exports = {export.name: export for export in comparison.exports}
    chosen = {part: exports[choice.name or ""] for part, choice in choices.items()}
    best = "smallest" if any(choice.by_size for choice in choices.values()) else "fastest"
    return _ship(chosen, index, best)


def _ship(chosen: Mapping[str, ComparedExport], index: int, best: str) -> NextStep:
    """`chosen` has an export for each part, and `index` is that of the target."""
    target = next(iter(chosen.values())).targets[index]
    names = " and ".join(export.name for export in chosen.values())
    text = f"On {target.spec}, ship {names}: the {best} that {'are' if len(chosen) > 1 else 'is'} right."
    if not all(export.dtype for export in chosen.values()):
        return NextStep(text)
    library = next((name for start, name in _LIBRARIES.items() if target.id.startswith(start)), None)
    if library:
        return NextStep(f"{text} In {library}:", _dtype_option(chosen))
    if any(each.id.startswith("web:") for each in next(iter(chosen.values())).targets):
        return NextStep(text)
    untried = "That says nothing of transformers.js, whose builds -t web and -t web:jsep try. There it is:"
    return NextStep(f"{text} {untried}", _dtype_option(chosen))


def _dtype_option(chosen: Mapping[str, ComparedExport]) -> str:
    if len(chosen) == 1:
        return f'dtype: "{next(iter(chosen.values())).dtype}"'
    by_part = ", ".join(f'{part.rpartition("/")[2]}: "{export.dtype}"' for part, export in chosen.items())
    return f"dtype: {{ {by_part} }}"


def faults(comparison: Comparison) -> Iterator[tuple[ComparedExport, ExportOnTarget]]:
    """Each export with each target that gets it wrong or throws."""
    for export in comparison.exports:
        yield from ((export, target) for target in export.targets if target.status in ("error", "mismatch"))


def fault_text(target: ExportOnTarget) -> str:
    """The node at fault, or else the reason."""
    if target.culprits:
        there = "" if target.cosine is None else f" Its cosine there is {cosine_text(target.cosine)}."
        return f"{problems.at_fault(target.culprits, named=3)}.{there}"
    cause = next((finding for finding in target.findings if finding.severity == "error"), None)
    if cause:
        return cause.message
    return f"Its outputs are wrong there: their cosine to the original is {cosine_text(target.cosine)}."


def head(part: Part, figures: tuple[str, ...] = _FIGURES) -> list[str]:
    of_targets = (title for choice in part.choices for title in (choice.spec, *figures))
    return ["export", "size", *fidelity_titles(part), *of_targets]


def fidelity_titles(part: Part) -> tuple[str, ...]:
    return next_tokens.TITLES if part.language_model else ("cosine",)


def fidelity_figures(part: Part, export: ComparedExport) -> list[str]:
    """In the order of their titles. The first decides."""
    if not part.language_model:
        return [fidelity_text(export)]
    mean, *others = next_tokens.figures(export.next_tokens)
    return [mean if export.faithful or not export.next_tokens else f"{mean} (too high)", *others]


def measured_on_prompts(comparison: Comparison, part: Part) -> dict[str, NextTokens]:
    return {export.name: export.next_tokens for export in comparison.exports_of(part) if export.next_tokens}


def fidelity_text(export: ComparedExport) -> str:
    text = cosine_text(export.cosine)
    if export.faithful or export.cosine is None:
        return text
    return f"{text} (too low)" if export.cosine < _LOW_COSINE else f"{text} (not faithful)"


def figures_of(target: ExportOnTarget) -> dict[str, str]:
    placement = target.placement
    share = "-"
    if placement and placement.provider != wording.CPU_PROVIDER and (total := wording.counted_nodes(placement)):
        share = f"{100 * placement.on_provider // total}%"
    times = (duration_text(target.first_result_ms), duration_text(target.median_ms))
    return dict(zip(_FIGURES, (share, *times), strict=True))


def findings(comparison: Comparison) -> Iterator[tuple[str, Finding]]:
    """The findings that fail an export, or warn of the export itself. `check` gives the rest."""
    for export in comparison.exports:
        yield from ((export.name, each) for each in export.findings if each.severity != "info")
        for target in export.targets:
            if not passes(target.status) and not target.culprits:
                errors = (each for each in target.findings if each.severity == "error" and each not in export.findings)
                yield from ((f"{export.name} on {target.spec}", each) for each in errors)


def adapters(comparison: Comparison) -> dict[str, str]:
    targets = (target for export in comparison.exports for target in export.targets if target.adapter)
    return {target.id: wording.adapter_text(target.adapter) for target in targets}


def _title(part: Part) -> str:
    shapes = [f"{each.name} {wording.shape_text(each.shape)}" for each in part.inputs[:3]]
    title = f"Against {part.reference} on the CPU"
    return f"{title}, timed with input {', '.join(shapes)}" if shapes else title


def _row(part: Part, export: ComparedExport, figures: tuple[str, ...] = _FIGURES) -> list[tuple[str, str]]:
    cells = [(export.name, ""), (size_text(export.bytes), "")]
    deciding, *others = fidelity_figures(part, export)
    cells += [marked("" if export.faithful else "mismatch", deciding), *((text, "") for text in others)]
    for target in export.targets:
        cells += [marked(target.status), *((figures_of(target)[title], "") for title in figures)]
    return cells


def _table(comparison: Comparison, part: Part, *, verbose: bool) -> list[Text]:
    """With as many of each target's figures as fit the width. --verbose shows them all."""
    for figures in (_FIGURES, ("on GPU", "median"), ("median",), ()):
        drawn = list(
            table(head(part, figures), (_row(part, export, figures) for export in comparison.exports_of(part)))
        )
        if verbose or all(each.cell_len <= WIDTH for each in drawn):
            break
    return drawn


def _fault_lines(comparison: Comparison) -> Iterator[Text]:
    """A fault that a finding explains is listed with the findings."""
    for export, target in faults(comparison):
        if target.culprits or not any(finding.severity == "error" for finding in target.findings):
            yield from paragraph((export.name, "bold"), f" on {target.spec}: {fault_text(target)}")
        for culprit in target.culprits[:1]:
            yield from source_lines(culprit.source, indent=4)


def lines(comparison: Comparison, *, verbose: bool = False) -> list[Text]:
    report = [line(marked(*headline(comparison)))]
    for part in comparison.parts:
        title = paragraph((_title(part), "bold"), indent=0)
        report += [Text(), *title, *_table(comparison, part, verbose=verbose)]
        report += key_lines([_STATUS_MEANS] if part.language_model else [_COSINE_MEANS, _STATUS_MEANS])
        report += next_tokens.text_lines(measured_on_prompts(comparison, part), verbose=verbose)
    report += section("Wrong on a target", _fault_lines(comparison))
    report += findings_section((), findings(comparison))
    targets = [target for export in comparison.exports for target in export.targets]
    ran_on = dict.fromkeys(
        f"{each.spec} ran on {wording.short_adapter_text(each.adapter)}." for each in targets if each.adapter
    )
    key = wording.key((each.spec for each in targets), (each.adapter for each in targets))
    report += notes_section((*comparison.notes, *ran_on, *key))
    return spaced(report, what_to_do(steps(comparison)))


def as_markdown(comparison: Comparison) -> str:
    blocks = [f"## parity compare: {headline(comparison)[1]}"]
    for part in comparison.parts:
        rows = ([text for text, _ in _row(part, export)] for export in comparison.exports_of(part))
        blocks += [f"### {markdown.escape(_title(part))}", markdown.table(head(part), rows)]
        blocks += _texts_as_markdown(comparison, part)
    wrong = [
        " ".join([f"{export.name} on {target.spec}: {fault_text(target)}", *_sources(target)])
        for export, target in faults(comparison)
    ]
    told = [f"{where}: {finding.message}" for where, finding in findings(comparison)]
    facts = [f"{name}: {text}" for name, text in (comparison.versions | adapters(comparison)).items()]
    return markdown.document(
        *blocks,
        markdown.bullets(dict.fromkeys([*wrong, *told])),
        markdown.what_to_do(steps(comparison)),
        markdown.bullets([*comparison.notes, *facts]),
    )


def _texts_as_markdown(comparison: Comparison, part: Part) -> list[str]:
    by_prompt = next_tokens.texts_by_prompt(measured_on_prompts(comparison, part))
    if not by_prompt:
        return []
    _, first_texts = by_prompt[0]
    return [markdown.table(["prompt", *first_texts], ([prompt, *texts.values()] for prompt, texts in by_prompt))]


def _sources(target: ExportOnTarget) -> list[str]:
    return [text for culprit in target.culprits[:1] if (text := wording.source_text(culprit.source))]


def as_html(comparison: Comparison) -> str:
    helpers = (head, fidelity_titles, fidelity_figures, figures_of, export_chart, cosine_text, fault_text)
    return page(
        "compare.html",
        comparison=comparison,
        headline=headline(comparison),
        steps=steps(comparison),
        faults=list(faults(comparison)),
        findings=list(findings(comparison)),
        facts=comparison.versions | adapters(comparison),
        title_of=_title,
        texts_of=lambda part: next_tokens.texts_by_prompt(measured_on_prompts(comparison, part)),
        **{each.__name__: each for each in helpers},
    )
