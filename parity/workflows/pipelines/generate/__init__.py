"""Text generation with an ONNX decoder, checked as a pipeline."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from parity.checking.engine import Engine
from parity.records.errors import UsageError
from parity.records.results import Result


def generate(
    engine: Engine,
    path: str | Path,
    prompts: str | Sequence[str],
    tokens: int,
    *,
    chat: bool = True,
    save: str | None = None,
    typed: Mapping[str, Any] | None = None,
) -> Result:
    """Generate up to `tokens` tokens greedily on the reference and on each target, and judge every step.

    `path` is a model's folder or one .onnx file in it, on disk or on Hugging Face. The targets generate from the first
    prompt only. If the options name an original, the model is also compared with it, on every prompt. `typed` has the
    options that were given for this run, and not read from settings.
    """
    options = engine.options
    prompt, *other_prompts = [prompts] if isinstance(prompts, str) else prompts
    if not options.original and (other_prompts or (typed or {}).get("max_kl") is not None):
        purpose = "for holding an export against its original. Name that: --reference ORIGINAL"
        raise UsageError(f"Several prompts are {purpose}" if other_prompts else f"--max-kl is {purpose}")
    engine.start(options)  # The workers start during the slow imports below.
    from parity.workflows.pipelines.function.passes import run_passes
    from parity.workflows.pipelines.generate.decoder import Decoder
    from parity.workflows.pipelines.generate.fidelity import OriginalLanguageModel, Prompts
    from parity.workflows.pipelines.generate.folder import find_folder
    from parity.workflows.pipelines.generate.prompt import encode_prompt
    from parity.workflows.pipelines.generate.texts import with_export, with_texts

    folder = find_folder(path)
    tokenizer = folder.tokenizer()
    decoder = Decoder(folder, engine.read(folder.model, options))
    prompt_ids, notes = encode_prompt(folder, tokenizer, prompt, chat=chat)
    allowed = decoder.tokens_that_fit(prompt_ids, tokens)
    if allowed < tokens:
        notes.append(f"The model's context has room for {allowed} of the {tokens} tokens asked for.")
    if other_prompts:
        notes.append("The targets went on from the first prompt. The export was held against its original on all.")
    original = None
    if options.original:
        asked = Prompts((prompt, *other_prompts), tokens, chat)
        original = OriginalLanguageModel(engine, options, options.original, find_folder(options.original), asked)
        original.require_same_vocabulary(folder)

    def write_text(run: Callable[..., Any]) -> list[int]:
        keep = decoder.layout.presents.values()  # The outputs of the key-value cache, which may stay on the device.
        return decoder.generate_greedily(lambda feeds: run(folder.model, feeds, keep=keep), prompt_ids, allowed)

    of_targets = replace(options, original=None)
    passes = run_passes(engine, write_text, of_targets, name=str(path), save=save, typed=typed, scores=decoder.logits)
    result = with_texts(passes, tokenizer, prompt, prompt_ids, notes, scores=decoder.logits)
    if original is None:
        return result
    with engine.working(options):
        return with_export(result, original.judge(decoder, str(path)))
