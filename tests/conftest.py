"""Tests run the real browser and the real provider. One Checker keeps them warm for the whole run."""

import contextlib
import sys

import pytest
from support import MINILM, planted
from support.warm import borrowing_workers, run_in_process

import parity


def pytest_addoption(parser):
    told = "Switch the planted kernels off. With `-m planted`, every test must then fail."
    parser.addoption("--plant-nothing", action="store_true", help=told)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "planting" in item.fixturenames:
            item.add_marker("planted")
        needs_linux = "lavapipe" in item.fixturenames or item.path.parent.name == "upstream"  # Recorded there.
        if needs_linux or item.get_closest_marker("linux"):
            item.add_marker(pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux"))
        if item.get_closest_marker("posix"):
            item.add_marker(pytest.mark.skipif(sys.platform == "win32", reason="it needs signals or shell scripts"))


@pytest.fixture(scope="session")
def checker():
    with parity.Checker() as warm:
        yield warm


@pytest.fixture
def warm_workers(checker):
    """Each Checker that the test makes, or has the product make, runs on the workers of the shared one."""
    with borrowing_workers(checker):
        yield


@pytest.fixture
def cli(warm_workers):
    """As `support.run_cli`, but in this process and on warm workers."""
    return run_in_process


@pytest.fixture(scope="session")
def planting(pytestconfig):
    """`with planting(Kernel(...)):` has that kernel wrong."""
    if pytestconfig.getoption("--plant-nothing"):
        return lambda *kernels: planted.planting()
    return planted.planting


@pytest.fixture
def plant(planting):
    """`plant(Kernel(...), ...)` has those kernels wrong, and no others, until the next call or the end of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *kernels: stack.enter_context(planting(*kernels))


@pytest.fixture
def wrong_kernel(plant):
    """On WebGPU, LeakyRelu gives twice what it should."""
    plant(planted.Kernel())


@pytest.fixture
def lavapipe(monkeypatch):
    """This is a machine with no GPU, on which a new Checker takes lavapipe."""
    monkeypatch.setattr("parity.targets.software.may_have_gpu", lambda: False)


@pytest.fixture(scope="session")
def minilm():
    from parity.model import hub

    return hub.download(MINILM)
