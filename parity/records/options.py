"""Every option of a check, declared once: its field, how it is read, and its flag.

The command line and the settings file take theirs from here. build_scripts/keywords.py writes the keyword arguments.
"""

from __future__ import annotations

import copy
import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from parity.records import option_kinds as kinds
from parity.records.errors import UsageError, unknown_name

if TYPE_CHECKING:
    from parity.records.profiles import Profile

EVERY_OUTPUT = kinds.EVERY_OUTPUT
_IN_A_MODELS_FOLDER = ("genai_config.json", "config.json", "model.onnx")
# A command takes whole groups of flags. cli/options.py has a constant for each.
FlagGroup = Literal[
    "targets",
    "devices",
    "browser",
    "native",
    "timeout",
    "session",
    "real inputs",
    "made-up inputs",
    "explore",
    "verdict",
    "fidelity",
    "language model",
    "repro",
    "fault",
]


@dataclass(frozen=True)
class Flag:
    group: FlagGroup
    usage: str  # As in "--target -t SPEC". An option of a few choices needs no metavar.
    help: str


@dataclass(frozen=True)
class Declaration:
    kind: kinds.Kind
    flags: tuple[Flag, ...]
    per_model: bool  # It names or feeds parts of a model, which one among many may lack.
    implied: bool  # It follows from another option or from a case, so editors do not offer it.


def option(default: Any, kind: kinds.Kind, *flags: Flag, per_model: bool = False, implied: bool = False) -> Any:
    """A field that users can set."""
    declaration = Declaration(kind, flags, per_model, implied)
    return field(default_factory=lambda: copy.copy(default), metadata={"option": declaration})


@dataclass(frozen=True)
class Machine:
    """The options that decide which worker is started. Checks that agree on them share workers."""

    browser: str | None = option(
        None, kinds.PATH, Flag("browser", "--browser NAME|PATH", "chromium, chrome, edge, firefox, or an executable.")
    )
    headed: bool = option(False, kinds.SWITCH, Flag("browser", "--headed", "Show the browser."))
    adapter: str = option(
        "auto",
        kinds.one_of("auto", "hardware", "software", "lavapipe", "swiftshader"),
        Flag("browser", "--adapter", "The kind of adapter, or a software one by name. Default: auto."),
    )
    ep: str | None = option(
        None, kinds.NAME, Flag("native", "--ep NAME[@SOURCE]", "The native provider, such as webgpu, openvino or qnn.")
    )
    device: str | None = option(
        None,
        kinds.one_of("cpu", "gpu", "npu", "auto"),
        Flag("native", "--device", "The native device. auto tries NPU, GPU, CPU."),
    )
    device_luid: str | None = option(
        None, kinds.NUMBER_OR_NAME, Flag("native", "--device-luid LUID", "The native adapter, by its LUID.")
    )
    policy: str | None = option(
        None, kinds.NAME, Flag("native", "--policy NAME", "Let a policy, such as prefer_npu, pick the provider.")
    )
    install_ep: bool = option(
        False,
        kinds.SWITCH,
        Flag("native", "--install-ep", "Let Windows ML download a provider, and accept its licence."),
    )
    native_python: str | None = option(
        None, kinds.PATH, Flag("native", "--native-python FILE", "The interpreter of the native worker.")
    )
    fault: str | None = option(
        None, kinds.NAME, Flag("fault", "--fault CODE", "Provoke a real failure, such as device-lost.")
    )


@dataclass(frozen=True)
class Options(Machine):
    targets: tuple[str, ...] = option(
        ("web", "native"),
        kinds.TARGETS,
        Flag(
            "targets",
            "--target -t SPEC",
            "Where to run, as KIND[:VARIANT][@SOURCE]: web, web:jsep@1.24.3, web:jspi, web:wasm, web@./dist, "
            "native, native:openvino, genai, cpu, or winml[:cpu|gpu|npu] (experimental). Repeatable. "
            "Default: web and native.",
        ),
    )
    as_: tuple[str, ...] = option(
        (),
        kinds.PATHS,
        Flag(
            "devices",
            "--as NAME|FILE",
            "Also run as this device: minimum, android, iphone, mac, intel, amd, nvidia, all, a profile, "
            "or a result that a visitor sent back. Repeatable.",
        ),
    )
    timeout: float = option(
        300.0, kinds.SECONDS, Flag("timeout", "--timeout SECONDS", "The limit of each job. Default: 300.")
    )

    # Inputs
    text: tuple[str, ...] = option(
        (),
        kinds.TEXTS,
        Flag(
            "real inputs",
            "--text TEXT|FILE",
            "Feed this through the model's tokenizer: a text, a file of texts, or - for standard input. "
            "literal:TEXT is never taken for a file. Repeatable.",
        ),
        per_model=True,
    )
    image: tuple[str, ...] = option(
        (),
        kinds.PATHS,
        Flag("real inputs", "--image FILE", "Feed a picture through its preprocessor. Repeatable."),
        per_model=True,
    )
    audio: tuple[str, ...] = option(
        (),
        kinds.PATHS,
        Flag("real inputs", "--audio FILE", "Feed a sound through its preprocessor. Repeatable."),
        per_model=True,
    )
    processor: str | None = option(
        None,
        kinds.PATH,
        Flag("real inputs", "--processor DIR|hf:OWNER/REPO", "Where those are. Default: beside the model, or above."),
    )
    shapes: Mapping[str, tuple[int, ...]] = option(
        {}, kinds.SHAPES, Flag("made-up inputs", "--shape NAME=1x128", "The shape of a made-up input."), per_model=True
    )
    dims: Mapping[str, int] = option(
        {},
        kinds.SIZES,
        Flag("made-up inputs", "--dim NAME=SIZE", "A free dimension's size, or LOW:HIGH for --explore."),
        per_model=True,
    )
    ranges: Mapping[str, tuple[float, float]] = option(
        {},
        kinds.RANGES,
        Flag("made-up inputs", "--range NAME=LOW:HIGH", "The values of a made-up input."),
        per_model=True,
    )
    seed: int = option(0, kinds.whole_from(0), Flag("made-up inputs", "--seed N", "Seeds made-up inputs. Default: 0."))
    runs: int = option(
        3, kinds.whole_from(1), Flag("made-up inputs", "--runs N", "How many sets of inputs to make up. Default: 3.")
    )
    explore: float | None = option(
        None,
        kinds.SECONDS,
        Flag("explore", "--explore SECONDS", "Vary the free dimensions and the values for this long."),
    )

    # The verdict
    allow_fallback: str = option(
        "some",
        kinds.one_of("none", "shape", "some", "all"),
        Flag("verdict", "--allow-fallback", "How much may run on the CPU. Default: some."),
    )
    reference: str | None = option(
        None,
        kinds.PATH,
        Flag("verdict", "--reference SPEC", "Compare against this target, not the CPU."),
        Flag("fidelity", "--reference FILE|SPEC", "The original of this export, or a target in the CPU's place."),
    )
    rtol: Mapping[str, float] = option(
        {},
        kinds.LIMITS,
        Flag("verdict", "--rtol [OUTPUT=]LIMIT", "Your own relative limit, which then decides."),
        per_model=True,
    )
    atol: Mapping[str, float] = option(
        {},
        kinds.LIMITS,
        Flag("verdict", "--atol [OUTPUT=]LIMIT", "Your own absolute limit, which then decides."),
        per_model=True,
    )
    replay: str = option(
        "auto",
        kinds.one_of("auto", "always", "never"),
        Flag("verdict", "--replay", "When to judge each node. Default: auto."),
    )
    replay_memory: int = option(
        2**30, kinds.BYTES, Flag("verdict", "--replay-memory SIZE", "Inner tensors held at once. Default: 1GB.")
    )
    min_cosine: Mapping[str, float] = option(
        {},
        kinds.SHARES,
        Flag("fidelity", "--min-cosine [OUTPUT=]X", "The least cosine to the original."),
        per_model=True,
    )
    min_top1: Mapping[str, float] = option(
        {},
        kinds.SHARES,
        Flag("fidelity", "--min-top1 [OUTPUT=]SHARE", "The least share of rows with the original's top class."),
        per_model=True,
    )
    max_kl: float | None = option(
        None,
        kinds.LIMIT,
        Flag("language model", "--max-kl X", "The largest mean KL divergence from the original. Default: 0.5."),
    )
    repro: str | None = option(
        None, kinds.PATH, Flag("repro", "--repro DIR", "Save each culprit as a case, with a bug report.")
    )
    # Each target's tensors stay in the result, in Python.
    keep_outputs: bool = option(False, kinds.SWITCH)

    # The session
    ep_options: Mapping[str, str] = option(
        {}, kinds.ENTRIES, Flag("session", "--ep-options KEY=VALUE", "A provider option. Repeatable.")
    )
    session_config: Mapping[str, str] = option(
        {}, kinds.ENTRIES, Flag("session", "--session-config KEY=VALUE", "A session entry. Repeatable.")
    )
    opt_level: str = option(
        "all",
        kinds.one_of("disabled", "basic", "extended", "all"),
        Flag("session", "--opt-level", "Graph optimisation."),
    )
    io: str = option(
        "cpu",
        kinds.one_of("cpu", "gpu", "preallocated"),
        Flag("session", "--io", "Where inputs and outputs live. Default: cpu."),
    )

    # The model that this one was exported from. Given as `reference`, where it is a file.
    original: str | None = option(None, kinds.PATH, implied=True)
    # Given among `dims`, as LOW:HIGH.
    dim_ranges: Mapping[str, tuple[int, int]] = option({}, kinds.SIZE_RANGES, per_model=True, implied=True)
    # The spec that a bare `web` stands for. A captured case gives its app's.
    web_build: str | None = option(None, kinds.NAME, implied=True)
    # The specs that a bare `web` was split into, and why.
    project_builds: Mapping[str, str] = field(default_factory=dict)
    # What `as_` names, once the targets have a row for each.
    profiles: Mapping[str, Profile] = field(default_factory=dict)

    def updated(self, **changes: Any) -> Options:
        """These options with others laid over them, each checked. None leaves an option as it is."""
        return dataclasses.replace(self, **read_options(changes))

    @property
    def machine(self) -> Machine:
        return Machine(**{item.name: getattr(self, item.name) for item in dataclasses.fields(Machine)})

    def tolerance(self, output: str) -> tuple[float, float] | None:
        """The user's (rtol, atol) for an output, if they gave either."""
        rtol, atol = (limits.get(output, limits.get(EVERY_OUTPUT)) for limits in (self.rtol, self.atol))
        return None if rtol is None and atol is None else (rtol or 0.0, atol or 0.0)


OPTIONS: dict[str, Declaration] = {
    item.name: item.metadata["option"] for item in dataclasses.fields(Options) if item.metadata
}
OPTION_NAMES = tuple(OPTIONS)
CHOICES = {name: each.kind.choices for name, each in OPTIONS.items() if each.kind.choices}


def read_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that these options set. None sets nothing."""
    named = {field_name(key): value for key, value in given.items() if value is not None}
    read = {name: read_option(name, value) for name, value in named.items()}
    if ranges := {name: size for name, size in read.get("dims", {}).items() if isinstance(size, tuple)}:
        read["dims"] = {name: size for name, size in read["dims"].items() if name not in ranges}
        read["dim_ranges"] = {**read.get("dim_ranges", {}), **ranges}
    if names_a_model(read.get("reference", "")):
        read["original"] = read.pop("reference")
    return read


def field_name(key: str) -> str:
    """`as` is a keyword of Python's."""
    return "as_" if key == "as" else key


def names_a_model(reference: str) -> bool:
    """Whether it is a model's file or folder, and no target. In a spec, a path stands only behind the @."""
    text = reference.strip()
    if re.search(r"\.(onnx|ort)$|^(hf|https?):|^[^@]*[/\\]", text, re.IGNORECASE):
        return True
    return bool(text) and any(Path(text, name).is_file() for name in _IN_A_MODELS_FOLDER)


def read_option(name: str, value: Any) -> Any:
    """An option's value from any form that users give: typed text, TOML or Python."""
    if name not in OPTIONS:
        raise unknown_name("option", name, OPTION_NAMES)
    kind = OPTIONS[name].kind
    try:
        read = kind.read(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"Bad value for {name.rstrip('_').replace('_', '-')}, {value!r}: {error}.") from error
    if kind.choices and read not in kind.choices:
        raise unknown_name(f"value of {name}", str(value), kind.choices)
    return read
