"""The flags that several commands share. Each has the name of the API's option, and is None unless typed."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

import typer

from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.options import OPTIONS, FlagGroup, names_a_model

Group = dict[str, Any]


def flag(kind: Any, *names: str, metavar: str | None = None, help: str) -> Any:
    return Annotated[kind | None, typer.Option(*names, metavar=metavar, help=help, show_default=False)]


def _json_output(path: str | None) -> str | None:
    if path and path != "-":
        file_list.writes(path, "--json", "the report of --json")
    return path


def _with_pipes_read(texts: list[str] | None) -> list[str] | None:
    if not texts:
        return texts
    from parity.model.text_files import with_pipes_read

    return with_pipes_read(texts)


_CALLBACKS = {"text": _with_pipes_read}


def _group(wanted: FlagGroup) -> Group:
    """The flags that records/options.py declares for a group."""
    group = {}
    for name, option in OPTIONS.items():
        for declared in (each for each in option.flags if each.group == wanted):
            words = declared.usage.split()
            names = [word for word in words if word.startswith("-")]
            metavar = " ".join(words[len(names) :]) or "|".join(option.kind.choices) or None
            typed = typer.Option(
                *names, metavar=metavar, help=declared.help, callback=_CALLBACKS.get(name), show_default=False
            )
            group[name] = Annotated[option.kind.flag_type | None, typed]
    return group


TARGETS = _group("targets")
DEVICES = _group("devices")
BROWSER = _group("browser")
NATIVE = _group("native")
TIMEOUT = _group("timeout")
SESSION = _group("session")
REAL_INPUTS = _group("real inputs")
INPUTS = REAL_INPUTS | _group("made-up inputs")
VERDICT = _group("verdict")
EXPLORE = _group("explore")
FIDELITY = _group("fidelity")
LANGUAGE_MODEL = _group("language model")
REPRO = _group("repro")
FAULT = _group("fault")
WORKERS = BROWSER | NATIVE | TIMEOUT

InputFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="Inputs: .npy, .npz, .pb, .safetensors, .json, or a test_data_set folder. The rest are made up.",
        show_default=False,
    ),
]
PromptFile = Annotated[
    str | None,
    typer.Option("--prompts", metavar="FILE", help="Prompts on which to hold an export to its original, one a line."),
]
NoChat = Annotated[bool, typer.Option("--no-chat", help="Leave out an ONNX model's chat template.")]
JsonFile = Annotated[
    str | None,
    typer.Option(
        "--json", metavar="FILE", callback=_json_output, help="Write the result as JSON. With -, to standard output."
    ),
]


def all_prompts(typed: list[str] | None, file: str | None) -> list[str]:
    """Those of --prompt, and then those of --prompts."""
    from parity.model.text_files import prompts_in

    return [*(typed or ()), *(prompts_in(file) if file else ())]


def with_options(*groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the groups' flags. It gets those that were typed as `**options`."""
    shared = {name: hint for group in groups for name, hint in group.items()}

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        def command(**given: Any) -> None:
            typed = {
                name: value for name, value in given.items() if name not in shared or value not in (None, [], False)
            }
            takes_an_original = "min_cosine" in shared or "max_kl" in shared
            if not takes_an_original and names_a_model(typed.get("reference", "")):
                raise UsageError("Here --reference takes a target. `check`, `compare` and `generate` take an original.")
            function(**typed)

        hints = get_type_hints(function, include_extras=True)
        keyword = inspect.Parameter.KEYWORD_ONLY
        own = [each for each in inspect.signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]
        parameters = [each.replace(kind=keyword, annotation=hints[each.name]) for each in own]
        parameters += [inspect.Parameter(name, keyword, default=None, annotation=hint) for name, hint in shared.items()]
        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        command.__doc__ = function.__doc__
        return command

    return decorate
