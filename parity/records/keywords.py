"""The options as keyword arguments, for editors and type checkers. None leaves an option as it is."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

Text = str | Sequence[str]  # As the flag takes it, once or several times.
PathText = str | os.PathLike[str]
Limits = float | Mapping[str, float] | Text
Entries = Mapping[str, str | int | float | Sequence[str]] | Text


class CheckerOptions(TypedDict, total=False):
    """Every option but `targets`, which a Checker takes as its first argument."""

    browser: PathText | None
    headed: bool | None
    adapter: Literal["auto", "hardware", "software"] | None
    timeout: float | str | None
    fault: str | None

    shapes: Mapping[str, Sequence[int] | str] | Text | None
    dims: Mapping[str, int | Sequence[int] | str] | Text | None
    ranges: Mapping[str, Sequence[float] | str] | Text | None
    seed: int | str | None
    runs: int | str | None
    explore: float | str | None
    text: Text | None
    image: PathText | Sequence[PathText] | None
    audio: PathText | Sequence[PathText] | None
    processor: PathText | None

    allow_fallback: Literal["none", "shape", "some", "all"] | None
    reference: PathText | None
    rtol: Limits | None
    atol: Limits | None
    min_cosine: Limits | None
    min_top1: Limits | None
    replay: Literal["auto", "always", "never"] | None
    replay_memory: int | str | None
    repro: PathText | None
    keep_outputs: bool | None

    ep: str | None
    device: Literal["cpu", "gpu", "npu", "auto"] | None
    device_luid: int | str | None
    policy: str | None
    install_ep: bool | None
    native_python: PathText | None
    ep_options: Entries | None
    session_config: Entries | None
    opt_level: Literal["disabled", "basic", "extended", "all"] | None
    io: Literal["cpu", "gpu", "preallocated"] | None


class CheckOptions(CheckerOptions, total=False):
    """The keyword arguments of `check`."""

    targets: Text | None
