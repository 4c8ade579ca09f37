"""FILE.py:FUNCTION, as the command line names a pipeline."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from pathlib import Path

from parity.records.errors import UsageError, unknown_name
from parity.workflows.pipelines.function.trace import Function, own_traceback

_MODULE = "parity_pipeline"  # Not the file's own name, which may be that of a module in use, such as `tokenize`.


def load_function(named: str) -> Function:
    """The file's folder is importable, as it is when Python runs the file."""
    file, _, name = named.rpartition(":")
    if not file or not name.isidentifier():
        raise UsageError(f"'{named}' names no function. Write FILE.py:FUNCTION.")
    path = Path(file).absolute()
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    if not path.is_file():
        raise UsageError(f"{file}: no such file.")
    if spec is None or spec.loader is None:
        raise UsageError(f"{file} is no Python file. Write FILE.py:FUNCTION.")
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{file} raised while it was imported:\n{own_traceback(error)}") from error
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if inspect.isfunction(value) and value.__module__ == _MODULE]
        raise unknown_name(f"function of {file}", name, own)
    function: Function = getattr(module, name)
    return function
