"""Generated texts side by side, and the first token at which each leaves the reference's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from parity.records.fidelity import EXPORT
from parity.records.generation import Candidate, FirstDifference, GeneratedText, Generation
from parity.records.results import Result
from parity.report import next_tokens
from parity.report.columns import in_columns
from parity.report.text import key_lines, line, marked, paragraph, table
from parity.report.wording import plural

_PROMPT_SHOWN = 200


def export_lines(result: Result, *, verbose: bool) -> list[Text]:
    """How near the model is to its original, or nothing if it was not held against one."""
    measured = result.cases[-1].details.next_tokens
    if measured is None:
        return []
    return [*paragraph(next_tokens.summary(measured)), *next_tokens.text_lines({EXPORT: measured}, verbose=verbose)]


def lines(result: Result) -> list[Text]:
    """The result's generated texts, or nothing if it has none."""
    generation = result.generation
    if generation is None:
        return []
    targets = [target for case in result.cases for target in case.targets if target.spec != EXPORT]
    report = list(_lines(generation, has_wrong_step=any(target.status == "mismatch" for target in targets)))
    if any(target.adapter and target.adapter.software for target in targets):
        report += key_lines(["Speeds on an emulated GPU say nothing of a real one."])
    return report


def _lines(generation: Generation, *, has_wrong_step: bool) -> Iterator[Text]:
    prompt = generation.prompt
    if len(prompt) > _PROMPT_SHOWN:
        prompt = f"{prompt[:_PROMPT_SHOWN]}..."
    yield line(("  prompt", "dim"), (f" ({plural(len(generation.prompt_tokens), 'token')}): ", "dim"), prompt)
    yield Text()
    texts = generation.texts
    yield from in_columns({each.target: each.text for each in texts}, {each.target: _pace(each) for each in texts})
    targets_by_difference: dict[FirstDifference, list[str]] = {}  # Targets that share kernels often differ alike.
    for each in texts[1:]:
        if each.first_difference:
            targets_by_difference.setdefault(each.first_difference, []).append(each.target)
    if len(texts) > 1:
        yield Text()
    for first, targets in targets_by_difference.items():
        yield from _difference(first, targets, generation.scores)
    if len(texts) > 1 and all(each.tokens == texts[0].tokens for each in texts):
        proviso = " The wrong values changed none here, but can with another prompt." if has_wrong_step else ""
        yield line(f"  The same {plural(len(texts[0].tokens), 'token')} on each.{proviso}")


def _pace(text: GeneratedText) -> str:
    speed = f", {text.tokens_per_second:,.1f} tokens/s" if text.tokens_per_second else ""
    return plural(len(text.tokens), "token") + speed


def _difference(first: FirstDifference, targets: Sequence[str], scores: str) -> Iterator[Text]:
    side, differ = (targets[0], "differs") if len(targets) == 1 else ("each", "differ")

    def row(chooser: str, candidate: Candidate) -> list[str]:
        values = ("-" if score is None else f"{score:.7g}" for score in (candidate.reference, candidate.target))
        return [f"  {chooser}", f"{candidate.token} {candidate.text!r}", *values]

    yield line("  ", marked("warning", ", ".join(targets)), f" first {differ} at token {first.position + 1}:")
    yield from table(
        ("  chosen by", "token", f"{scores} on reference", f"{scores} on {side}"),
        (row("reference", first.expected), row(side, first.got)),
    )
