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
    """`path` is a model's folder or one .onnx file in it, here or on Hugging Face."""
    engine.start(engine.options)  # Workers start while what reads models is imported.
    from parity.model import hub
    from parity.workflows.pipelines.function.passes import run_passes
    from parity.workflows.pipelines.generate.decoder import Decoder
    from parity.workflows.pipelines.generate.folder import fetch, read_folder
    from parity.workflows.pipelines.generate.prompt import encode_prompt
    from parity.workflows.pipelines.generate.texts import with_texts

    folder = read_folder(fetch(name) if (name := hub.parse(path)) else Path(path))
    tokenizer = folder.tokenizer()
    decoder = Decoder(folder, engine.read(folder.model, engine.options))
    prompt_ids, notes = encode_prompt(folder, tokenizer, prompt, chat=chat)
    allowed = decoder.room_after(prompt_ids, tokens)
    if allowed < tokens:
        notes.append(f"The model's context has room for {allowed} of the {tokens} tokens asked for.")
    passes = run_passes(
        engine, lambda run: decoder.greedy(run, prompt_ids, allowed), engine.options, name=str(path), typed=typed
    )
    return with_texts(passes, tokenizer, prompt, prompt_ids, notes)
