"""The public surface, a line for each promise.

On a release, `python tests/support/surface.py` prints the lines. Those that its docs show go into released/surface.txt.
"""

import dataclasses
import inspect
import json
import typing
from pathlib import Path
from types import SimpleNamespace

import typer

import parity
from parity import plugin
from parity.cli import build_app
from parity.records.options import CHOICES, Options
from parity.records.status import EXIT_CODES


def records_in(kind):
    """The dataclasses that a type is made of, at any depth."""
    if not dataclasses.is_dataclass(kind):
        return {record for part in typing.get_args(kind) for record in records_in(part)}
    hints = typing.get_type_hints(kind)
    return {kind}.union(*(records_in(hints[field.name]) for field in dataclasses.fields(kind)))


def _arguments(name, function):
    parameters = list(inspect.signature(function).parameters.values())
    needed = [each.name for each in parameters if each.default is each.empty and each.kind != each.VAR_KEYWORD]
    yield f"{name} needs ({', '.join(needed)})"
    for position, each in enumerate(parameters):
        place = f"at {position}" if each.kind == each.POSITIONAL_OR_KEYWORD else each.kind.description
        yield f"{name} takes {each.name} {place}" + f" = {each.default!r}" * (each.default is not each.empty)


def python():
    for name in parity.__all__:
        thing = getattr(parity, name)
        yield f"parity.{name}"
        if inspect.isfunction(thing):
            yield from _arguments(name, thing)
        elif isinstance(thing, type) and issubclass(thing, Exception):
            yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-2])
    for name in ("__init__", "check", "close", "__enter__"):
        yield from _arguments(f"Checker.{name}", getattr(parity.Checker, name))
    for record in records_in(parity.Result):
        names = {*dir(record), *(field.name for field in dataclasses.fields(record))}
        yield from (f"{record.__name__}.{name}" for name in names if name.islower() and not name.startswith("_"))
    yield from (f"option {name} = {default!r}" for name, default in vars(Options()).items())
    yield from (f"option {name} may be {value}" for name, values in CHOICES.items() for value in values)
    yield from (f"{status} exits {code}" for status, code in EXIT_CODES.items())


def command_line():
    for name, command in typer.main.get_command(build_app([])).commands.items():
        needed = [each.opts[0] if each.opts[0][0] == "-" else "ARGUMENT" for each in command.params if each.required]
        yield f"parity {name} needs ({', '.join(needed)})"
        for each in command.params:
            many = " ..." * (each.multiple or each.nargs == -1)
            value = " VALUE" * (not getattr(each, "is_flag", False))
            yield from (f"parity {name}{f' {flag}' * (flag[0] == '-')}{value}{many}" for flag in each.opts)


def pytest_plugin():
    flags = []
    group = SimpleNamespace(addoption=lambda flag, **_: flags.append(f"pytest {flag}"))
    plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *_: group))
    return [*flags, *(f"fixture {name}" for name in dir(plugin) if name.startswith("parity_"))]


def json_fields():
    schema = json.loads(Path(parity.__file__).with_name("schema.json").read_text())
    for name, definition in schema["$defs"].items():
        yield from (f"JSON {name}.{field}" for field in definition.get("properties", ()))


def promises():
    return {*python(), *command_line(), *pytest_plugin(), *json_fields()}


if __name__ == "__main__":
    print("\n".join(sorted(promises())))
