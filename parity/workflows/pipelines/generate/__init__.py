"""Text generation with an ONNX decoder, checked as a pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from parity.checking.engine import Engine
from parity.records.results import Result


def generate(
    engine: Engine,
    path: str | Path,
    prompt: str,
    tokens: int,
    *,
    chat: bool = True,
    typed: Mapping[str, Any] | None = None,
) -> Result:
    """Generate up to `tokens` tokens greedily on the reference and on each target, and judge every step.

    `path` is a model's folder or one .onnx file in it, on disk or on Hugging Face. `typed` has the options that were
    given for this run, and not read from settings.
    """
    engine.start(engine.options)  # The workers start during the slow imports below.
    from parity.model import hub
    from parity.workflows.pipelines.function.passes import run_passes
    from parity.workflows.pipelines.generate.decoder import Decoder
    from parity.workflows.pipelines.generate.folder import fetch, read_folder
    from parity.workflows.pipelines.generate.prompt import encode_prompt
    from parity.workflows.pipelines.generate.texts import with_texts

    hub_name = hub.parse(path)
    folder = read_folder(fetch(hub_name) if hub_name else Path(path))
    tokenizer = folder.tokenizer()
    decoder = Decoder(folder, engine.read(folder.model, engine.options))
    prompt_ids, notes = encode_prompt(folder, tokenizer, prompt, chat=chat)
    allowed = decoder.tokens_that_fit(prompt_ids, tokens)
    if allowed < tokens:
        notes.append(f"The model's context has room for {allowed} of the {tokens} tokens asked for.")
    passes = run_passes(
        engine,
        lambda run: decoder.generate_greedily(run, prompt_ids, allowed),
        engine.options,
        name=str(path),
        typed=typed,
    )
    return with_texts(passes, tokenizer, prompt, prompt_ids, notes)
