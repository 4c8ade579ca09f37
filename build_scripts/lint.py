"""ruff on all Python, mypy on the source, import-linter on the layers, and tsc on web/."""

import os
import sys

import environment

from parity.targets import npm

_TYPESCRIPT = "5.9.3"

if __name__ == "__main__":
    os.chdir(environment.ROOT)
    checks = [
        [sys.executable, "-m", "ruff", "check"],
        [sys.executable, "-m", "ruff", "format", "--check"],
        [sys.executable, "-m", "mypy"],
        [sys.executable, "-c", "from importlinter.cli import lint_imports_command as lint; lint()"],
        [str(npm.node()), str(npm.package("typescript", _TYPESCRIPT) / "bin" / "tsc"), "--project", "web"],
    ]
    failed = [" ".join(check[1:]) for check in checks if not environment.succeeds(*check)]
    sys.exit(f"Failed: {'; '.join(failed)}" if failed else 0)
