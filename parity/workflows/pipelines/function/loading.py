"""Loads the pipeline that the command line names as FILE.py:FUNCTION."""

from __future__ import annotations

import importlib.util
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from parity.records import file_list
from parity.records.errors import UsageError, unknown_name
from parity.workflows.pipelines.function.trace import Function, user_traceback

_MODULE = "parity_pipeline"  # Not the file's own name, which may be that of a module in use, such as `tokenize`.


@contextmanager
def listing_reads() -> Iterator[None]:
    """Add each file that is opened for reading to the file list, since only the user's code knows which it needs."""
    files = file_list.current()
    listening = True

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if listening and event == "open":
            path, _, flags = arguments
            if isinstance(path, str | os.PathLike) and not flags & os.O_WRONLY:
                files.add_input(path, "a file that the pipeline reads")

    sys.addaudithook(on_event)  # Python cannot remove one again.
    try:
        yield
    finally:
        listening = False


def load_function(named: str) -> Function:
    """Import FILE.py and return its FUNCTION. The file's folder becomes importable, as when Python runs the file."""
    file, _, name = named.rpartition(":")
    if not file or not name.isidentifier():
        raise UsageError(f"'{named}' names no function. Write FILE.py:FUNCTION.")
    path = Path(file).absolute()
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    if not path.is_file():
        raise UsageError(f"{file}: no such file.")
    if spec is None or spec.loader is None:
        raise UsageError(f"{file} is no Python file. Write FILE.py:FUNCTION.")
    file_list.reads(path, "the pipeline")
    module = importlib.util.module_from_spec(spec)
    sys.modules[_MODULE] = module
    sys.path.insert(0, str(path.parent))
    try:
        spec.loader.exec_module(module)
    except file_list.FileClashError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{file} raised while it was imported:\n{user_traceback(error)}") from error
    if not hasattr(module, name):
        functions = {key: value for key, value in vars(module).items() if inspect.isfunction(value)}
        defined_here = [key for key, value in functions.items() if value.__module__ == _MODULE]
        raise unknown_name(f"function of {file}", name, defined_here)
    function: Function = getattr(module, name)
    return function
