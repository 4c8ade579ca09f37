"""A language model's exports against their original: the figures, and what each wrote."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rich.text import Text

from parity.records.fidelity import NextTokens
from parity.report.columns import in_columns
from parity.report.text import paragraph
from parity.report.wording import plural

TITLES = ("mean KL", "worst KL", "top-1", "perplexity")
_PROMPT_SHOWN = 200


def figures(measured: NextTokens | None) -> list[str]:
    """In the order of TITLES."""
    if measured is None:
        return ["-" for _ in TITLES]
    return [
        f"{measured.mean_kl:.2g}",
        f"{measured.worst_kl:.2g}",
        f"{measured.top1:.1%}",
        f"x{measured.perplexity_ratio:.3g}",
    ]


def summary(measured: NextTokens) -> str:
    named = ", ".join(f"{title} {figure}" for title, figure in zip(TITLES, figures(measured), strict=True))
    answer = "Faithful" if measured.faithful else "Not faithful"
    over = plural(measured.tokens, "token")
    return f"{answer} to {measured.original} over {over}: {named}. The limit of the mean is {measured.max_kl:g}."


def texts_by_prompt(exports: Mapping[str, NextTokens]) -> list[tuple[str, dict[str, str]]]:
    """Each prompt, with what the original and each export wrote after it."""
    by_prompt = []
    for pairs in zip(*(measured.texts for measured in exports.values()), strict=True):
        original = next(iter(exports.values())).original
        written = {name: pair.export for name, pair in zip(exports, pairs, strict=True) if name != original}
        by_prompt.append((pairs[0].prompt, {original: pairs[0].original, **written}))
    return by_prompt


def text_lines(exports: Mapping[str, NextTokens], *, verbose: bool) -> Iterator[Text]:
    """The texts side by side. Only --verbose shows more than the first prompt's."""
    by_prompt = texts_by_prompt(exports)
    for prompt, texts in by_prompt if verbose else by_prompt[:1]:
        shown = prompt if len(prompt) <= _PROMPT_SHOWN else f"{prompt[:_PROMPT_SHOWN]}..."
        yield Text()
        yield from paragraph(("prompt: ", "dim"), shown)
        yield from in_columns(texts)
