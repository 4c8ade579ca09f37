"""What an exported page imports must be in its Pyodide bundle."""

import json
import subprocess
import sys

from parity.targets.web import pyodide

LIST_IMPORTS = """
import json, sys
before = set(sys.modules)
import parity.checking.in_page
print(json.dumps({name: getattr(sys.modules[name], "__file__", None) for name in set(sys.modules) - before}))
"""
LIBRARIES = {"numpy", "onnx", "google", "ml_dtypes", "jinja2", "markupsafe", "rich"}


def test_the_main_job_imports_only_what_the_bundle_has():
    imported = json.loads(subprocess.run([sys.executable, "-c", LIST_IMPORTS], capture_output=True, check=True).stdout)
    packages = {name.partition(".")[0] for name, file in imported.items() if file}
    assert packages - sys.stdlib_module_names == {"parity", *LIBRARIES}
    packed = {name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in pyodide.judge_files()}
    assert {name for name in imported if name.startswith("parity")} <= packed
