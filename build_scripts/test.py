"""Sets up all that the tests need, and runs them. Arguments go to pytest."""

import sys

import environment

PACKAGES = (environment.ROOT / "parity", environment.ROOT / "native")

if __name__ == "__main__":
    environment.install("dev")
    environment.ensure_browser()
    if not environment.succeeds(environment.PYTHON, environment.ROOT / "build_scripts" / "tools.py"):
        sys.exit("A program that the tests need could not be installed. Its message is above.")
    # Tests start hundreds of workers. Where Python may not write bytecode, each would compile the sources anew.
    environment.succeeds(environment.PYTHON, "-m", "compileall", "-q", *PACKAGES)
    environment.hand_over("-m", "pytest", *sys.argv[1:], folder=environment.ROOT)
