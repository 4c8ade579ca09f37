"""Check a pipeline: a user's function that calls one or more models.

The function first runs on the reference, which gives the *recording*. A *stage* is one model on one device, and a
*step* is one call of a stage. Each target then gets two passes:

- The *locked* pass runs every step from its recorded inputs (teacher forcing), so that drift cannot build up.
- The *free* pass runs the function on the target's own outputs, and compares what it returns.

passes.py is the place to start reading.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from parity.checker import Checker, engine_of
from parity.checking.engine import Engine
from parity.records.keywords import CheckOptions
from parity.records.options import Options
from parity.records.results import Result


def check_pipeline(
    function: Callable[..., Any],
    *,
    save: str | os.PathLike[str] | None = None,
    pyodide: bool = False,
    progress: Callable[[str], None] | None = None,
    **options: Unpack[CheckOptions],
) -> Result:
    """Checks `function(run)`, which calls `run(model, feeds)` as often as it likes and returns its result.

    `save` writes the recorded calls as cases, and `pyodide` also runs the function in the browser. The other
    options are those of `check`.
    """
    with Checker(progress=progress, **options) as checker:
        engine = engine_of(checker)
        return run_pipeline(engine, function, engine.options, save=save, pyodide=pyodide, typed=options)


def run_pipeline(
    engine: Engine,
    function: Callable[..., Any],
    options: Options,
    *,
    save: str | os.PathLike[str] | None = None,
    pyodide: bool = False,
    typed: Mapping[str, Any] | None = None,
) -> Result:
    """Do what `check_pipeline` does, on an engine that the caller keeps."""
    engine.start(options)  # The workers start during the slow import below.
    from parity.workflows.pipelines.function.passes import run_passes

    return run_passes(engine, function, options, save=save, pyodide=pyodide, typed=typed).result
