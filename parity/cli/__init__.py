"""The command line: parse, call the API, print. It alone turns errors into exit codes."""

from __future__ import annotations

import atexit
import errno
import gc
import io
import os
import sys
import traceback
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from parity.cli import commands, overview, signals
from parity.records import file_list
from parity.records.errors import UnavailableError, UsageError
from parity.records.version import VERSION

_NOT_EVERYWHERE = ("gguf", "huggingface_hub")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"parity {VERSION}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Check that an ONNX model behaves the same on WebGPU in the browser and natively.

    Exit codes: 0 passed, 1 failed, 2 wrong call or input, 3 this machine cannot test it, 4 a fault in parity.
    """


def build_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        cls=overview.ByJob,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Plain help appears several times sooner.
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_root)
    for name in [name for name in arguments[:1] if name in overview.EXAMPLES] or overview.EXAMPLES:
        command = import_module(f"{commands.__name__}.{name}").command
        app.command(name, **overview.helps(name, command))(command)
    return app


def _fail(message: str, code: int) -> NoReturn:
    from parity.report.wording import printable

    print("parity: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    raise SystemExit(code)


def _run(arguments: list[str]) -> None:
    app = build_app(arguments)
    if sys.platform == "win32" and arguments:
        from parity.cli.wildcards import expanded

        if command := vars(typer.main.get_command(app))["commands"].get(arguments[0]):
            arguments = [arguments[0], *expanded(arguments[1:], command)]
    app(arguments, prog_name="parity")  # Given the arguments, typer expands nothing in them.


def _spare_the_start(arguments: list[str]) -> None:
    """By default, a fifth of Python's time goes on collecting garbage among imports and at the exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if arguments[:1] != ["pipeline"]:  # Only the user's own code has products that are worth numpy's threads.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def main() -> None:
    _spare_the_start(sys.argv[1:])
    signals.unwind_on_signals()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with file_list.opened():
            _run(sys.argv[1:])
    except UsageError as error:
        _fail(str(error), 2)
    except UnavailableError as error:
        _fail(f"untestable ({error.code}): {error.message}\n{error.fix}", 3)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail("The disk is full. Free some room, also where temporary files go.", 3)
        if isinstance(error, ModuleNotFoundError) and error.name in _NOT_EVERYWHERE:
            _fail(f"This needs {error.name}: pip install {error.name}. On Windows on Arm, use Python 3.12 or later.", 3)
        traceback.print_exc()
        _fail("This is a fault in parity itself. Please report it, with the lines above.", 4)
