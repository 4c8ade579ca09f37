"""What judging adds to `parity watch`, against one `parity check` of the same runs. It fails if that is more."""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from support import RELU, run_cli
from support.planted import Kernel, planting
from support.watching import way_files, write_folder, wrong_files

WRONG = "g (float[2,4] x) => (float[2,4] y) { [wrong] y = LeakyRelu(x) }"
APPS = {
    "right, on 300 frames": (0, lambda: way_files("runOnFrames", RELU, frames=300)),
    "a wrong node": (1, lambda: wrong_files(WRONG)),
}


def seconds(exit_code, *arguments):
    began = time.perf_counter()
    done = run_cli(*arguments)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return time.perf_counter() - began


def main():
    ratios = []
    for name, (exit_code, files) in APPS.items():
        with tempfile.TemporaryDirectory() as scratch, planting(Kernel()):
            app, cases = write_folder(Path(scratch, "app"), files()), Path(scratch, "cases")
            seconds(0, "watch", app, "--no-check", "--capture", cases)  # It also warms the disk's cache.
            plain, judging = seconds(0, "watch", app, "--no-check"), seconds(exit_code, "watch", app)
            check = seconds(exit_code, "check", cases)
        ratios.append((judging - plain) / check)
        print(f"{name}: {plain:.1f} s, {judging:.1f} s with judging; a check {check:.1f} s; ratio {ratios[-1]:.2f}")
    return max(ratios) > 1


if __name__ == "__main__":
    sys.exit(main())
