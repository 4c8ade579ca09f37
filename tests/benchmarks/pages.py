"""How long a report of 5,000 cases takes to write, open and filter, and an exported site to give its verdict.

The site is also timed precompiled where pyodide-build is at hand.
"""

import contextlib
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import CASES, run_cli
from support.browsing import chromium, opened, static_host, verdict_of

import parity
from parity.report.html import render

CASE = CASES / "dequant_blocked_1d"


@contextlib.contextmanager
def timed(what):
    started = time.perf_counter()
    yield
    print(f"{what}: {time.perf_counter() - started:.2f} s", flush=True)


def matrix(browser, result, file):
    with timed("write the report of 5,000 cases"):
        file.write_text(render(result), "utf-8")
    print(f"its size: {file.stat().st_size / 1e6:.1f} MB")
    with contextlib.ExitStack() as stack:
        with timed("open it"):
            page = stack.enter_context(opened(browser, file.as_uri()))
            page.wait_for_selector(".more output:not(:empty)")
        with timed("filter it"):
            page.fill("[name=text]", "case_4999")
            page.wait_for_selector("text=Showing 1 of 1")


def site(browser, folder, *flags):
    done = run_cli("export", CASE, "--out", folder, *flags)
    if done.returncode:
        print(done.stderr.strip())
        return
    with static_host(folder) as origin, timed(" ".join(["verdict of a site", *flags])), opened(browser, origin) as page:
        verdict_of(page)


if __name__ == "__main__":
    wrong, right = (parity.check(path).cases[0] for path in (CASE, CASES / "pow_square"))
    suite = parity.Result(tuple(replace(right if n % 10 else wrong, name=f"case_{n}") for n in range(5000)))
    with tempfile.TemporaryDirectory() as scratch, chromium() as launched:
        matrix(launched, suite, Path(scratch, "report.html"))
        site(launched, Path(scratch, "plain"))
        site(launched, Path(scratch, "compiled"), "--precompile")
