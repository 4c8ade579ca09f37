"""Windows' shells leave `*` and `~` to the program. They are expanded in paths, and in no other value."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

_A_PATH = re.compile("FILE|DIR|PATH")


def expanded(arguments: list[str], command: Any) -> Iterator[str]:
    """`arguments` are those after the command's name. An option's value is one word, so it takes `~` alone."""
    options = (each for each in command.params if each.param_type_name == "option" and not each.is_flag)
    metavars = {flag: option.metavar or "" for option in options for flag in option.opts}
    for previous, word in pairwise(["", *arguments]):
        path = os.path.expanduser(word) if word[:2] in ("~", "~/", "~\\") else word  # noqa: PTH111 - keeps the slashes
        if previous in metavars:
            yield path if _A_PATH.search(metavars[previous]) else word
        elif word.startswith("-") or os.path.lexists(path):
            yield path
        else:
            yield from sorted(glob.glob(path, recursive=True)) or [path]  # noqa: PTH207 - the pattern may be absolute
