"""Builds the wheel into dist/, or into the folder given."""

import sys
from pathlib import Path

import environment

if __name__ == "__main__":
    environment.install("dev")
    folder = Path(sys.argv[1]).absolute() if sys.argv[1:] else environment.ROOT / "dist"
    environment.hand_over("-m", "build", "--wheel", "--outdir", str(folder), str(environment.ROOT))
