"""Tests run the real browser and the real provider. One Checker keeps them warm for the whole run."""

import pytest
from support import MINILM

import parity


@pytest.fixture(scope="session")
def checker():
    with parity.Checker() as warm:
        yield warm


@pytest.fixture(scope="session")
def minilm():
    from parity.model import hub

    return hub.download(MINILM)
