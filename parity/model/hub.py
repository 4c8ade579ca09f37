"""Models on Hugging Face, named as hf:OWNER/REPO[@REVISION][/PATH] or as people paste them."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote

from parity.model import genai_config, hub_errors
from parity.model.export_names import is_model, originals, shards_of
from parity.model.reading import is_built_for_genai, weight_locations
from parity.records.errors import UsageError
from parity.records.genai import CONFIG
from parity.records.lists import first_few

PREFIX = "hf:"
_REPOSITORY = r"(?P<repository>\w[\w.-]*/\w[\w.-]*)"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+)"
_PATH = r"(?:/(?P<path>.*))?"
_OWN_FORM = re.compile(rf"hf:/*(?:models/)?{_REPOSITORY}(?:@{_REVISION})?{_PATH}")
_SITE = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/", re.IGNORECASE)
_PAGE = re.compile(rf"{_REPOSITORY}(?:/(?:tree|blob|resolve|raw|commit)/{_REVISION}{_PATH})?")
_DESCRIPTIONS = ("tokenizer*", "*config.json", "*tokens*.json", "chat_template.*")
_OUTAGE_SECONDS = 600
# For each revision that had to be listed from the cache: when, and a note.
_outages: dict[tuple[str, str | None], tuple[float, str]] = {}


@dataclass(frozen=True)
class HubName:
    repository: str
    revision: str | None = None
    path: str = ""  # A file, a folder, or nothing for the whole repository.

    def __str__(self) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"{PREFIX}{self.repository}{revision}/{self.path}".rstrip("/")

    @property
    def names_a_model(self) -> bool:
        return is_model(self.path) or self.path.lower().endswith(".gguf")


def parse(given: object) -> HubName | None:
    """The name on Hugging Face, or None for a local path. A bare OWNER/REPO counts only if no folder OWNER exists."""
    if not isinstance(given, str):
        return None
    text = given.strip().rstrip("/")
    site = _SITE.match(text)
    if text.startswith(PREFIX):
        found = _OWN_FORM.fullmatch(text)
    elif site and not Path(text).exists():
        without_query = re.split("[?#]", text[site.end() :])[0]
        found = _PAGE.fullmatch(unquote(without_query).rstrip("/"))
    elif re.match("https?://", text):
        raise UsageError(f"{text} is not on Hugging Face. Download the model, and give its path.")
    else:
        bare = re.fullmatch(_REPOSITORY, text) and not HubName("", path=text).names_a_model
        return HubName(text) if bare and not Path(text).parent.exists() else None
    if not found:
        raise UsageError(f"'{text}' names no model. Write hf:OWNER/REPO, or hf:OWNER/REPO[@REVISION]/PATH.onnx.")
    revision = unquote(found["revision"] or "main")
    return HubName(found["repository"], None if revision == "main" else revision, found["path"] or "")


def download(given: str | HubName) -> Path:
    """The file's path in the Hugging Face cache, with its external weights or its other shards beside it."""
    name = given if isinstance(given, HubName) else parse(given)
    if not (name and name.path):
        raise UsageError(f"'{given}' names no file. Write hf:OWNER/REPO/PATH.onnx.")
    model, *_ = [fetch(replace(name, path=shard)) for shard in shards_of(name.path)]
    if name.path.lower().endswith(".onnx"):
        for location in weight_locations(model):
            fetch(replace(name, path=str(PurePosixPath(name.path).parent / location)))
        if is_built_for_genai(model):
            _fetch_genai_config_beside(name)
    return model


def _fetch_genai_config_beside(name: HubName) -> None:
    config = str(PurePosixPath(name.path).with_name(CONFIG))
    if config in sizes(name):
        fetch(replace(name, path=config))


def genai_folders(name: HubName, paths: Iterable[str]) -> list[HubName]:
    """The folders at or below the name that hold a genai_config.json. `paths` are the repository's files."""
    configs = (PurePosixPath(path) for path in sorted(paths) if PurePosixPath(path).name == CONFIG)
    below = (config for config in configs if config.is_relative_to(name.path))
    return [replace(name, path=config.as_posix().rpartition("/")[0]) for config in below]


def genai_parts(folder: HubName) -> dict[str, HubName]:
    """Fetches the folder's genai_config.json, and gives the graphs that it names."""
    place = PurePosixPath(folder.path)
    config = genai_config.read_config(fetch(replace(folder, path=str(place / CONFIG))).parent)
    return {part: replace(folder, path=str(place / file)) for part, file in config.parts.items()}


def for_webgpu(folders: Sequence[HubName]) -> list[HubName]:
    """Of a repository's builds for several providers, those whose folders name WebGPU, if any do."""
    return [folder for folder in folders if "webgpu" in folder.path.lower()] or list(folders)


def fetch(name: HubName) -> Path:
    from huggingface_hub import hf_hub_download

    with _explaining_errors(name, f"Cannot fetch {name.path} from {name.repository}"):
        return Path(hf_hub_download(name.repository, name.path, revision=name.revision))


def is_cached(name: HubName) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(name.repository, name.path, revision=name.revision), str)


def descriptions(name: HubName) -> Path:
    """Fetches the tokenizer and configurations at and above the path, and returns the path in the cache."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class HiddenProgress(tqdm):  # Its bar would be drawn even where the cache holds every file.
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            super().__init__(*arguments, **{**settings, "disable": True})  # type: ignore[no-untyped-call]

    path = PurePosixPath(name.path)
    patterns = [str(folder / pattern) for folder in (path, *path.parents) for pattern in _DESCRIPTIONS]
    with _explaining_errors(name, f"Cannot fetch the tokenizer or preprocessor of {name.repository}"):
        top = snapshot_download(
            name.repository, revision=name.revision, allow_patterns=patterns, tqdm_class=HiddenProgress
        )
    return Path(top, path)


def sizes(name: HubName) -> dict[str, int]:
    """The size of each file in the repository, by path. Offline, or while the hub is down, of each cached file."""
    from huggingface_hub import HfApi, constants

    if _recent_outage(name):  # The client tries again and again before it gives up, and once is enough.
        return _cached_sizes(name)
    if constants.HF_HUB_OFFLINE:
        if cached := _cached_sizes(name):
            return cached
        raise UsageError(f"{name.repository} is not in the Hugging Face cache, and HF_HUB_OFFLINE is set.")
    try:
        entries = HfApi().list_repo_tree(name.repository, recursive=True, revision=name.revision)
        return {entry.path: entry.size for entry in entries if hasattr(entry, "size")}
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        outage = hub_errors.outage(error)
        cached = _cached_sizes(name) if outage else {}
        if any(map(is_model, cached)):
            note = f"{outage}, so only the cached files of {name.repository} were seen."
            _outages[name.repository, name.revision] = (time.monotonic(), note)
            return cached
        raise UsageError(f"Cannot list {name.repository}. {hub_errors.explained(error, name.repository)}") from error


def outage_notes(given: object) -> list[str]:
    """A note if the last listing of this repository came from the cache, and so may lack files."""
    name = parse(given)
    outage = name and _outages.get((name.repository, name.revision))
    return [outage[1]] if outage else []


def _recent_outage(name: HubName) -> bool:
    key = (name.repository, name.revision)
    if key in _outages and time.monotonic() - _outages[key][0] > _OUTAGE_SECONDS:
        del _outages[key]
    return key in _outages


def _cached_sizes(name: HubName) -> dict[str, int]:
    from huggingface_hub import constants, scan_cache_dir
    from huggingface_hub.errors import CacheNotFound

    try:
        repositories = scan_cache_dir(constants.HF_HUB_CACHE).repos
    except CacheNotFound:
        return {}
    return {
        file.file_path.relative_to(held.snapshot_path).as_posix(): file.size_on_disk
        for repository in repositories
        if (repository.repo_type, repository.repo_id) == ("model", name.repository)
        for held in repository.revisions
        if (name.revision or "main") in (*held.refs, held.commit_hash)
        for file in held.files
    }


def models_below(name: HubName, paths: dict[str, int]) -> list[str]:
    found = sorted(path for path in paths if is_model(path) and PurePosixPath(path).is_relative_to(name.path))
    if not found:
        raise UsageError(f"{name} holds no ONNX model. Name a repository that has one, or export it with Optimum.")
    return found


def models_to_check(name: HubName) -> tuple[list[HubName], list[str]]:
    """The file that was named, else the graphs of genai folders or the float32 exports; and a note on the others."""
    if name.names_a_model:
        return [name], []
    paths = sizes(name)
    found = models_below(name, paths)
    shipped = [part.path for folder in for_webgpu(genai_folders(name, paths)) for part in genai_parts(folder).values()]
    chosen = shipped or originals(found) or found
    others = [path for path in found if path not in chosen]
    notes = outage_notes(str(name))
    if others:
        notes.append(f"Not checked: {first_few(others, 5)}. `parity compare {name}` checks every export.")
    return [replace(name, path=path) for path in chosen], notes


@contextmanager
def _explaining_errors(name: HubName, failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise UsageError(f"{failure}. {hub_errors.explained(error, name.repository)}") from error
