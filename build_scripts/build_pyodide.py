"""Builds the Pyodide bundle into the cache, and prints its folder. With --precompile, byte-compiles it."""

import sys
from pathlib import Path

import environment

if __name__ == "__main__":
    precompiled = "--precompile" in sys.argv[1:]
    if Path(sys.prefix) != environment.VENV:
        environment.install("precompile" if precompiled else "")
        environment.hand_over(__file__, *sys.argv[1:])

    from parity.records.errors import ParityError
    from parity.targets.web.pyodide import bundle

    try:
        print(bundle(precompiled=precompiled))
    except ParityError as error:
        sys.exit(str(error))
