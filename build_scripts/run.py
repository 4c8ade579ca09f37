"""Sets parity up in .venv, with a browser, and runs it: `python3 build_scripts/run.py demo`."""

import sys

import environment

if __name__ == "__main__":
    environment.install()
    environment.ensure_browser()
    environment.hand_over("-m", "parity", *(sys.argv[1:] or ["--help"]))
