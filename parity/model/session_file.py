"""session.json, in which a captured case keeps the runtime build and the session options of its app."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from parity.records.errors import UsageError, unknown_name
from parity.records.files import write_atomically
from parity.records.jobs import SessionOptions
from parity.records.options import Options, read_options

NAME = "session.json"
_BUILD = "web"  # Its value is the build that a bare `-t web` stands for in this case.
_KEYS = (_BUILD, "opt_level", "ep_options", "session_config", "allow_fallback")


def write(case: Path, build: str | None, session: SessionOptions) -> None:
    settings = {
        _BUILD: build,
        "opt_level": session.opt_level,
        "ep_options": session.ep_options,
        "session_config": session.session_config,
        "allow_fallback": "all" if session.forced_to_cpu else None,  # The app may have put every node on the CPU.
    }
    text = json.dumps({key: value for key, value in settings.items() if value}, indent=2, ensure_ascii=False)
    write_atomically(case / NAME, text + "\n")


def as_in_app(case: Path | None, options: Options) -> Options:
    """The options, with a captured app's choices in place of the defaults. What the user chose stays."""
    if case is None or not (case / NAME).is_file():
        return options
    build, settings = _read(case / NAME)
    defaults = Options()
    for name, value in settings.items():
        given = getattr(options, name)
        if isinstance(value, Mapping):
            settings[name] = {**value, **given}
        elif given != getattr(defaults, name):
            settings[name] = given
    return replace(options, **settings, web_build=options.web_build or build)


def _read(path: Path) -> tuple[str | None, dict[str, Any]]:
    try:
        settings = json.loads(path.read_bytes())
        if not isinstance(settings, dict):
            raise UsageError("It must hold an object.")
        for key in settings.keys() - set(_KEYS):
            raise unknown_name("key", key, _KEYS)
        build = settings.pop(_BUILD, None)
        return build and str(build), read_options(settings)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from error
