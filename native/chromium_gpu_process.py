"""`chromium_gpu_process.py FOLDER BROWSER ARGUMENTS...` becomes Chromium's GPU process, on lavapipe.

Chromium looks for its software adapter beside its executable. So the GPU process alone runs from a copy of that, in
FOLDER, beside links to the browser's other files and the library of as_swiftshader.c. The browser is left as it is.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import sys
import time
import zlib
from pathlib import Path

_LIBRARY = "libvk_swiftshader.so"
_MANIFEST = "vk_swiftshader_icd.json"
_HEAD_BYTES = 2**16  # An executable's build id lies within these.
_UNUSED_SECONDS = 7 * 24 * 3600


def _name_of_copy(browser: Path) -> str:
    """By place and content, and not by time, which differs on each machine that restores the cache."""
    with browser.open("rb") as file:
        checksum = zlib.crc32(bytes(browser) + file.read(_HEAD_BYTES))
    return f"browser-{browser.stat().st_size}-{checksum:08x}"


def _make_copy(browser: Path, library: Path, copy: Path) -> None:
    shutil.rmtree(copy, ignore_errors=True)
    copy.mkdir()
    for file in browser.parent.iterdir():
        if file.name not in (browser.name, _LIBRARY, _MANIFEST):
            (copy / file.name).symlink_to(file)
    shutil.copy(library, copy / _LIBRARY)
    # Pages are still drawn with the real SwiftShader.
    driver = {"library_path": str(browser.with_name(_LIBRARY)), "api_version": "1.0.5"}
    (copy / _MANIFEST).write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    # The executable comes last and at once, so a copy that has it is whole.
    draft = copy / "executable.partial"
    shutil.copy(browser, draft)
    draft.rename(copy / browser.name)


def _remove_unused_copies(folder: Path) -> None:
    for copy in folder.glob("browser-*"):
        if time.time() - copy.stat().st_mtime > _UNUSED_SECONDS:
            shutil.rmtree(copy, ignore_errors=True)


def _is_whole(executable: Path, browser: Path) -> bool:
    if not os.access(executable, os.X_OK) or executable.stat().st_size != browser.stat().st_size:
        return False
    return all((executable.parent / file.name).exists() for file in browser.parent.iterdir() if file.exists())


def copy_of(browser: Path, folder: Path) -> Path:
    copy = folder / _name_of_copy(browser)
    executable = copy / browser.name
    with (folder / "copies.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_whole(executable, browser):
            _remove_unused_copies(folder)
            _make_copy(browser, folder / _LIBRARY, copy)
        copy.touch()
    return executable


def main() -> None:
    folder, browser, *arguments = sys.argv[1:]
    try:
        executable = str(copy_of(Path(browser).resolve(), Path(folder)))
        os.execv(executable, [executable, *arguments])
    except OSError:
        # No room for the copy, or no right to run it. The adapter's name will tell that SwiftShader serves.
        os.execv(browser, [browser, *arguments])


if __name__ == "__main__":
    main()
