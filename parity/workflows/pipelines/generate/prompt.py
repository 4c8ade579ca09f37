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
    """Return the prompt's token ids, and notes for the report."""
    settings = folder.optional("tokenizer_config.json")
    template = _chat_template(folder, settings) if chat else None
    notes = []
    if template:
        special_tokens = _special_tokens({**folder.optional("special_tokens_map.json"), **settings})
        text = _render_chat(template, prompt, special_tokens)
        ids = encode(tokenizer, text, special=False)  # The template has written the special tokens.
        notes.append("The prompt went through the model's chat template; --no-chat sends it as it is.")
    else:
        ids = encode(tokenizer, prompt, special=True)
    if not ids:
        ids = folder.special_tokens("bos_token_id")[:1]
    if not ids:
        raise UsageError("The prompt has no tokens, and the model names none to begin with.")
    return ids, notes


def _chat_template(folder: ModelFolder, settings: dict[str, Any]) -> str | None:
    own_file = folder.root / "chat_template.jinja"
    if own_file.is_file():
        return read_text(own_file)
    template = settings.get("chat_template") or folder.optional("chat_template.json").get("chat_template")
    if isinstance(template, list):
        template = _default_template(template)
    return template if isinstance(template, str) else None


def _default_template(named_templates: list[Any]) -> Any:
    for entry in named_templates:
        if isinstance(entry, dict) and entry.get("name") == "default":
            return entry.get("template")
    return None


def _special_tokens(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the text of `bos_token` and its like, which a template reads as variables."""
    texts = {}
    for name, token in settings.items():
        if name.endswith("_token") and token:
            texts[name] = token.get("content") if isinstance(token, dict) else token
    return texts


def _render_chat(template: str, prompt: str, special_tokens: dict[str, Any]) -> str:
    """Render the prompt as a user's first message."""
    # {% generation %} marks the assistant's words for training. Plain Jinja lacks the tag, which writes nothing.
    template = re.sub(r"({%-?\s*)generation\b", r"\1if true", template)
    template = re.sub(r"({%-?\s*)endgeneration\b", r"\1endif", template)
    messages = [{"role": "user", "content": prompt}]
    environment = _sandbox()
    try:
        return environment.from_string(template).render(special_tokens, messages=messages, add_generation_prompt=True)
    except Exception as error:
        raise UsageError(f"The model's chat template failed: {error}. --no-chat sends the prompt as it is.") from error


def _sandbox() -> ImmutableSandboxedEnvironment:
    """Make the environment that chat templates expect. It is a sandbox, since a template is the model's own code."""

    def raise_exception(message: str) -> NoReturn:
        raise ValueError(message)

    def to_json(value: Any, **style: Any) -> str:
        style.setdefault("ensure_ascii", False)
        return json.dumps(value, **style)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = to_json
    environment.globals.update(raise_exception=raise_exception, strftime_now=datetime.now().strftime)
    return environment
