"""Models named as hf:OWNER/NAME/PATH.onnx."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

from parity.model.reading import weight_locations
from parity.records.errors import UsageError

PREFIX = "hf:"


def download(name: str) -> Path:
    """The model's path in the Hugging Face cache, with its external weights beside it."""
    from huggingface_hub import hf_hub_download

    parts = name.removeprefix(PREFIX).lstrip("/").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise UsageError(f"'{name}' names no file. Write hf:OWNER/NAME/PATH.onnx.")
    repository, file = "/".join(parts[:2]), PurePosixPath(parts[2])

    def fetch(path: PurePosixPath) -> Path:
        try:
            return Path(hf_hub_download(repository, str(path)))
        except Exception as error:  # The client raises its HTTP library's errors as well as its own.
            reason = " ".join(str(error).split())[:300]
            raise UsageError(f"Cannot fetch {path} from {repository} on Hugging Face: {reason}") from error

    model = fetch(file)
    if file.suffix.lower() == ".onnx":
        for location in weight_locations(model):
            fetch(file.parent / location)
    return model
