"""From the user's text to tokens, through the model's chat template where it has one."""

from __future__ import annotations

import json
import re
from datetime import datetime
from typing import Any, NoReturn

from jinja2.sandbox import ImmutableSandboxedEnvironment

from parity.model.descriptions import encode, read_text
from parity.records.errors import UsageError
from parity.workflows.pipelines.generate.folder import ModelFolder


def encode_prompt(folder: ModelFolder, tokenizer: Any, prompt: str, *, chat: bool) -> tuple[list[int], list[str]]:
    """The tokens, and notes for the report."""
    settings = folder.optional("tokenizer_config.json")
    template = _chat_template(folder, settings) if chat else None
    text = (
        _as_chat(template, prompt, {**folder.optional("special_tokens_map.json"), **settings}) if template else prompt
    )
    ids = encode(tokenizer, text, special=not template)  # A template writes its own.
    ids = ids or folder.special_tokens("bos_token_id")[:1]
    if not ids:
        raise UsageError("The prompt has no tokens, and the model names none to begin with.")
    return ids, ["The prompt went through the model's chat template; --no-chat sends it as it is."] * bool(template)


def _chat_template(folder: ModelFolder, settings: dict[str, Any]) -> str | None:
    own_file = folder.root / "chat_template.jinja"
    if own_file.is_file():
        return read_text(own_file)
    template = settings.get("chat_template") or folder.optional("chat_template.json").get("chat_template")
    if isinstance(template, list):  # Several, by name.
        named = (each for each in template if isinstance(each, dict) and each.get("name") == "default")
        template = next((each.get("template") for each in named), None)
    return template if isinstance(template, str) else None


def _as_chat(template: str, prompt: str, settings: dict[str, Any]) -> str:
    """In a sandbox, as a template is code that came with the model."""

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **style: json.dumps(value, **{"ensure_ascii": False, **style})
    environment.globals.update(raise_exception=refuse, strftime_now=datetime.now().strftime)
    special = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and token
    }
    # This tag marks the assistant's words for training, and writes nothing.
    template = re.sub(r"({%-?\s*)(end)?generation\b", lambda tag: tag[1] + ("endif" if tag[2] else "if true"), template)
    try:
        messages = [{"role": "user", "content": prompt}]
        return environment.from_string(template).render(special, messages=messages, add_generation_prompt=True)
    except Exception as error:
        raise UsageError(f"The model's chat template failed: {error}. --no-chat sends the prompt as it is.") from error
