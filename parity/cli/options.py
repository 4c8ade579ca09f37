"""The flags that several commands share. Each has the name of the API's option, and is None unless typed."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

import typer

from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.options import names_a_model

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


TARGETS: Group = {
    "targets": flag(
        list[str],
        "--target",
        "-t",
        metavar="SPEC",
        help="Where to run, as KIND[:VARIANT][@SOURCE]: web, web:jsep@1.24.3, web:jspi, web:wasm, web@./dist, "
        "native, native:openvino, cpu, or winml[:cpu|gpu|npu] (experimental). Repeatable. Default: web and native.",
    ),
}
BROWSER: Group = {
    "browser": flag(str, "--browser", metavar="NAME|PATH", help="chromium, chrome, edge, firefox, or an executable."),
    "headed": flag(bool, "--headed", help="Show the browser."),
    "adapter": flag(str, "--adapter", metavar="auto|hardware|software", help="The kind of adapter. Default: auto."),
}
NATIVE: Group = {
    "ep": flag(str, "--ep", metavar="NAME[@SOURCE]", help="The native provider, such as webgpu, openvino or qnn."),
    "device": flag(str, "--device", metavar="cpu|gpu|npu|auto", help="The native device. auto tries NPU, GPU, CPU."),
    "device_luid": flag(str, "--device-luid", metavar="LUID", help="The native adapter, by its LUID."),
    "policy": flag(str, "--policy", metavar="NAME", help="Let a policy, such as prefer_npu, pick the provider."),
    "install_ep": flag(bool, "--install-ep", help="Let Windows ML download a provider, and accept its licence."),
    "native_python": flag(str, "--native-python", metavar="FILE", help="The interpreter of the native worker."),
}
TIMEOUT: Group = {"timeout": flag(str, "--timeout", metavar="SECONDS", help="The limit of each job. Default: 300.")}
SESSION: Group = {
    "ep_options": flag(list[str], "--ep-options", metavar="KEY=VALUE", help="A provider option. Repeatable."),
    "session_config": flag(list[str], "--session-config", metavar="KEY=VALUE", help="A session entry. Repeatable."),
    "opt_level": flag(str, "--opt-level", metavar="disabled|basic|extended|all", help="Graph optimisation."),
    "io": flag(str, "--io", metavar="cpu|gpu|preallocated", help="Where inputs and outputs live. Default: cpu."),
}
REAL_INPUTS: Group = {
    "text": Annotated[
        list[str] | None,
        typer.Option(
            "--text",
            metavar="TEXT|FILE",
            callback=_with_pipes_read,
            help="Feed this through the model's tokenizer: a text, a file of texts, or - for standard input. "
            "literal:TEXT is never taken for a file. Repeatable.",
            show_default=False,
        ),
    ],
    "image": flag(list[str], "--image", metavar="FILE", help="Feed a picture through its preprocessor. Repeatable."),
    "audio": flag(list[str], "--audio", metavar="FILE", help="Feed a sound through its preprocessor. Repeatable."),
    "processor": flag(
        str, "--processor", metavar="DIR|hf:OWNER/REPO", help="Where those are. Default: beside the model, or above."
    ),
}
INPUTS: Group = {
    **REAL_INPUTS,
    "shapes": flag(list[str], "--shape", metavar="NAME=1x128", help="The shape of a made-up input."),
    "dims": flag(list[str], "--dim", metavar="NAME=SIZE", help="A free dimension's size, or LOW:HIGH for --explore."),
    "ranges": flag(list[str], "--range", metavar="NAME=LOW:HIGH", help="The values of a made-up input."),
    "seed": flag(str, "--seed", metavar="N", help="Seeds made-up inputs. Default: 0."),
    "runs": flag(str, "--runs", metavar="N", help="How many sets of inputs to make up. Default: 3."),
}
VERDICT: Group = {
    "allow_fallback": flag(
        str,
        "--allow-fallback",
        metavar="none|shape|some|all",
        help="How much may run on the CPU. Default: some.",
    ),
    "reference": flag(str, "--reference", metavar="SPEC", help="Compare against this target, not the CPU."),
    "rtol": flag(list[str], "--rtol", metavar="[OUTPUT=]LIMIT", help="Your own relative limit, which then decides."),
    "atol": flag(list[str], "--atol", metavar="[OUTPUT=]LIMIT", help="Your own absolute limit, which then decides."),
    "replay": flag(str, "--replay", metavar="auto|always|never", help="When to judge each node. Default: auto."),
    "replay_memory": flag(str, "--replay-memory", metavar="SIZE", help="Inner tensors held at once. Default: 1GB."),
}
EXPLORE: Group = {
    "explore": flag(str, "--explore", metavar="SECONDS", help="Vary the free dimensions and the values for this long.")
}
FIDELITY: Group = {
    "reference": flag(
        str, "--reference", metavar="FILE|SPEC", help="The original of this export, or a target in the CPU's place."
    ),
    "min_cosine": flag(list[str], "--min-cosine", metavar="[OUTPUT=]X", help="The least cosine to the original."),
    "min_top1": flag(
        list[str], "--min-top1", metavar="[OUTPUT=]SHARE", help="The least share of rows with the original's top class."
    ),
}
REPRO: Group = {"repro": flag(str, "--repro", metavar="DIR", help="Save each culprit as a case, with a bug report.")}
FAULT: Group = {"fault": flag(str, "--fault", metavar="CODE", help="Provoke a real failure, such as device-lost.")}
WORKERS: Group = {**BROWSER, **NATIVE, **TIMEOUT}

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
JsonFile = Annotated[
    str | None,
    typer.Option(
        "--json", metavar="FILE", callback=_json_output, help="Write the result as JSON. With -, to standard output."
    ),
]


def with_options(*groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the groups' flags. It gets those that were typed as `**options`."""
    shared = {name: hint for group in groups for name, hint in group.items()}

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        def command(**given: Any) -> None:
            typed = {
                name: value for name, value in given.items() if name not in shared or value not in (None, [], False)
            }
            if "min_cosine" not in shared and names_a_model(typed.get("reference", "")):
                raise UsageError("Here --reference takes a target. `check` and `compare` take an export's original.")
            function(**typed)

        hints, keyword = get_type_hints(function, include_extras=True), inspect.Parameter.KEYWORD_ONLY
        own = [each for each in inspect.signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]
        parameters = [each.replace(kind=keyword, annotation=hints[each.name]) for each in own]
        parameters += [inspect.Parameter(name, keyword, default=None, annotation=hint) for name, hint in shared.items()]
        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        command.__doc__ = function.__doc__
        return command

    return decorate
