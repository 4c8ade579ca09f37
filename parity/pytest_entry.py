"""What pytest loads in every run, of any project. A pytest that is too old for the plugin is left as it is."""

import re

import pluggy
import pytest


def _at_least(version: str, *lowest: int) -> bool:
    return tuple(map(int, re.findall(r"\d+", version))) >= lowest


if _at_least(pytest.__version__, 7, 0) and _at_least(pluggy.__version__, 1, 2):
    pytest_plugins = ["parity.plugin"]
else:

    @pytest.fixture
    def parity_check() -> None:
        pytest.fail('parity\'s plugin needs a newer pytest: pip install "pytest>=7" "pluggy>=1.2"', pytrace=False)
