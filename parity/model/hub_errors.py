"""Why a request to Hugging Face failed, and what to do, from the errors of its client."""

from __future__ import annotations

from collections.abc import Iterator
from http import HTTPStatus

_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"
_NETWORK_ERRORS = ("TransportError", "ConnectionError", "Timeout", "TimeoutError")  # Of httpx, requests and Python.


def outage(error: BaseException) -> str | None:
    """Says why the hub was down or out of reach, or gives None if it answered about the repository."""
    for each in _causes(error):
        status = getattr(getattr(each, "response", None), "status_code", 0)
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
            return f"Hugging Face is unavailable (status {status})"
        if any(kind.__name__ in _NETWORK_ERRORS for kind in type(each).__mro__):
            return f"Hugging Face cannot be reached ({_one_line(each) or type(each).__name__})"
    return None


def explained(error: BaseException, repository: str) -> str:
    from huggingface_hub import constants, errors

    if constants.HF_HUB_OFFLINE:
        return "It is not in the Hugging Face cache, and HF_HUB_OFFLINE is set."
    if clause := outage(error):
        return f"{clause}, and the cache does not have it. Try again later."
    for each in _causes(error):
        message = getattr(each, "server_message", "")
        said = f' Hugging Face says: "{_one_line(message)}"' if message else ""
        if isinstance(each, errors.GatedRepoError):
            return f"It is gated: accept its terms at https://huggingface.co/{repository}, and {_LOG_IN}.{said}"
        if isinstance(each, errors.RepositoryNotFoundError):
            return f"There is no such file or folder here, and no such repository. If it is private, {_LOG_IN}.{said}"
        if isinstance(each, errors.RevisionNotFoundError):
            return "The repository has no such revision."
        if isinstance(each, errors.EntryNotFoundError) and not isinstance(each, errors.LocalEntryNotFoundError):
            return "The repository has no such file."
    return _one_line([*_causes(error)][-1])


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and its chain of causes. The client wraps most in one that only says that the cache lacks a file."""
    while error:
        yield error
        error = error.__cause__


def _one_line(text: object) -> str:
    return " ".join(str(text).split())
