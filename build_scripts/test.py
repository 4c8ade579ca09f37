"""Sets up all that the tests need, and runs them in two processes. Arguments go to pytest.

With --newest first, it takes the newest release of every Python package in place of the locked one, and tells what
upstream has changed. The next run without it goes back to the locked ones.
"""

import sys

import environment

PACKAGES = (environment.ROOT / "parity", environment.ROOT / "native")
SCRIPTS = environment.ROOT / "build_scripts"
# Each process has warm workers of its own, and a file's tests share fixtures.
SIDE_BY_SIDE = ("--numprocesses", "2", "--dist", "loadfile")


def install_newest() -> None:
    (environment.VENV / "installed-dev").unlink(missing_ok=True)
    environment.pip_install("--upgrade", "--upgrade-strategy", "eager", "--editable", f"{environment.ROOT}[dev]")


if __name__ == "__main__":
    newest = sys.argv[1:2] == ["--newest"]
    arguments = sys.argv[2:] if newest else sys.argv[1:]
    if newest:
        install_newest()
    else:
        environment.install("dev")
    environment.ensure_browser()
    if not environment.succeeds(environment.PYTHON, SCRIPTS / "tools.py"):
        sys.exit("A program that the tests need could not be installed. Its message is above.")
    if newest and not environment.succeeds(environment.PYTHON, SCRIPTS / "upstream_changes.py"):
        sys.exit("What upstream changed could not be told. The message is above.")
    # Tests start hundreds of workers. Where Python may not write bytecode, each would compile the sources anew.
    environment.succeeds(environment.PYTHON, "-m", "compileall", "-q", *PACKAGES)
    environment.hand_over("-m", "pytest", *SIDE_BY_SIDE, *arguments, folder=environment.ROOT)
