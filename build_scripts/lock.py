"""Writes lock.txt: the development environment's versions, for every system. With --upgrade, the newest."""

import sys

import environment

if __name__ == "__main__":
    command = [sys.executable, "-m", "uv", "pip", "compile", str(environment.ROOT / "pyproject.toml"), "--quiet"]
    command += ["--extra", "dev", "--universal", "--python-version", "3.11", "--no-header", "--no-annotate"]
    command += ["--output-file", str(environment.LOCK), *sys.argv[1:]]
    sys.exit(0 if environment.succeeds(*command) else "uv could not resolve the dependencies.")
