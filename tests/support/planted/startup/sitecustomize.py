"""Python imports this as it starts, so a command that a test runs has the test's planted kernels."""

import sys
from importlib.abc import MetaPathFinder
from pathlib import Path


class PlantOnImport(MetaPathFinder):
    """Waits until parity makes its pool of targets. Workers never do, and so start as quickly as ever."""

    def find_spec(self, name, path, target=None):
        if name == "parity.targets.pool":
            sys.meta_path.remove(self)
            sys.path.append(str(Path(__file__).parents[3]))
            from support.planted.targets import install

            install()


sys.meta_path.insert(0, PlantOnImport())
