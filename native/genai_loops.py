"""The jobs on onnxruntime-genai. A run appends its tokens to a generator, which holds the cache in one buffer."""

from __future__ import annotations

import json
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_genai as og
import providers
from binding import ERRORS_ONLY
from sources import WEBGPU, Sources
from wire import Blob, Frame

_PROVIDER = "webgpu"  # In genai_config.json.
_BEFORE = "before:"  # Marks a cache as it was before the run.
_VERBOSE = 0
_LEVELS = {
    "disabled": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_SPARE_TOKENS = 256  # The buffer is longer than the text, as in an app, but not as long as a context of 128,000.
History = list[list[int]]


class GenaiLoops:
    def __init__(self, settings: dict[str, Any]) -> None:
        og.disable_telemetry_events()
        self._provider = providers.choose(settings, Sources())
        if self._provider.offer.library:
            og.register_execution_provider_library(WEBGPU, str(self._provider.offer.library))
        self._open: dict[int, GenerationLoop] = {}

    def load(self, job: Frame) -> Frame:
        asked = job.header["options"]
        extra = self._provider.described(asked["ep_options"])
        extra["versions"]["onnxruntime-genai"] = og.__version__
        assert self._provider.adapters is not None
        self._open[job.header["session"]] = GenerationLoop(job, self._provider.adapters.options(asked["ep_options"]))
        return Frame({"extra": extra})  # With no `nodes`, the orchestrator reads the placement from the log.

    def run(self, job: Frame) -> Frame:
        loop = self._open[job.header["session"]]
        (blob,) = job.blobs
        tokens = np.frombuffer(blob.data, blob.dtype).reshape(blob.shape).astype(np.int32)
        history = job.header.get("history", loop.history)
        if "repeat" in job.header:
            return Frame({"extra": {"times": _timed(loop, history, tokens, **job.header["repeat"])}})
        loop.go_to(history, tokens)
        before = loop.caches() if job.header.get("history") else {}
        elapsed, outputs = loop.feed(tokens)
        outputs |= loop.caches(but=job.header.get("keep", ()))
        outputs |= {_BEFORE + name: array for name, array in before.items()}
        extra = {"masked": loop.masked_tokens(tokens)}
        return Frame({"ms": elapsed, "extra": extra}, [_to_blob(name, array) for name, array in outputs.items()])

    def release(self, job: Frame) -> Frame:
        for number in job.header["sessions"]:
            self._open.pop(number, None)
        return Frame({})


class GenerationLoop:
    """One model, and the generator that holds its last text."""

    def __init__(self, job: Frame, provider_options: dict[str, str]) -> None:
        self._described = job.header["genai"]
        path = Path(self._described["config"])
        decoder = json.loads(path.read_text("utf-8-sig"))["model"]["decoder"]
        config = _config_for_webgpu(path, decoder, job.header["options"], provider_options)
        self._graph = bytes(job.blobs[0].data) if job.blobs else None  # The library keeps no copy.
        if self._graph:
            config.add_model_data(decoder["filename"], self._graph)
        self._model = og.Model(config)
        if self._model.device_type.lower() != _PROVIDER:
            raise RuntimeError(f"onnxruntime-genai put the model on {self._model.device_type}, and not on WebGPU.")
        self._generator: Any = None
        self._room = 0
        self._length = 0
        self.history: History | None = None  # What the generator was fed. None for a batch, and after a failure.

    def go_to(self, history: History | None, tokens: Any) -> None:
        """Gets a generator that was fed `history`, and has room for the tokens."""
        if history is None:
            raise ValueError("The previous run left no cache to go on from.")
        self._length = sum(map(len, history))
        needed = self._length + tokens.shape[1]
        if history and history == self.history and needed < self._room:
            return
        self.history = None
        self._generator = None  # Its buffers go before the next one's are made.
        self._room = min(needed + _SPARE_TOKENS, self._described["context"] or needed + _SPARE_TOKENS)
        parameters = og.GeneratorParams(self._model)
        parameters.set_search_options(batch_size=len(tokens), max_length=self._room, num_beams=1, do_sample=False)
        self._generator = og.Generator(self._model, parameters)
        for earlier in history:
            self._generator.append_tokens(np.array([earlier], np.int32))
        self.history = history

    def feed(self, tokens: Any) -> tuple[float, dict[str, Any]]:
        """Gives the milliseconds that the tokens took, and the outputs that are no cache."""
        history = self.history or []
        self.history = None
        started = time.perf_counter()
        self._generator.append_tokens(tokens)
        results = {name: self._generator.get_output(name) for name in self._described["results"]}
        elapsed = (time.perf_counter() - started) * 1e3
        self._length += tokens.shape[1]
        if len(tokens) == 1:
            self.history = [*history, tokens[0].tolist()]
        return elapsed, results

    def masked_tokens(self, tokens: Any) -> list[int]:
        """The places in a lone prompt that the library took for padding, as it does for some families."""
        mask = self._described["mask"]
        if not mask or tokens.shape != (1, self._length) or self._described["pad_token"] not in tokens:
            return []
        return [int(place) for place in np.flatnonzero(self._generator.get_input(mask)[0, : self._length] == 0)]

    def caches(self, but: Collection[str] = ()) -> dict[str, Any]:
        """A copy of the part of each cache that is in use."""
        caches = {}
        for name, token_axis in self._described["presents"].items():
            if name not in but:
                whole = self._generator.get_output(name)
                caches[name] = whole.copy() if token_axis is None else whole.take(range(self._length), token_axis)
        return caches


def _config_for_webgpu(path: Path, decoder: dict[str, Any], asked: dict[str, Any], options: dict[str, str]) -> Any:
    """The folder's own config, with the user's options laid over it."""
    config = og.Config(str(path.parent))
    listed = decoder.get("session_options", {}).get("provider_options", [])
    if [name.lower() for entry in listed for name in entry] != [_PROVIDER]:
        config.clear_providers()
        config.append_provider(_PROVIDER)
    for key, value in options.items():
        config.set_provider_option(_PROVIDER, key, value)
    session = {**asked["session_config"], "log_severity_level": _VERBOSE if asked["placement"] else ERRORS_ONLY}
    if asked["opt_level"] != "all":
        session["graph_optimization_level"] = _LEVELS[asked["opt_level"]]
    config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
    return config


def _timed(loop: GenerationLoop, history: History | None, tokens: Any, count: int, seconds: float) -> list[float]:
    """Up to `count` runs, and no new one after `seconds`."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < count and (not times or time.perf_counter() < deadline):
        loop.go_to(history, tokens)
        elapsed, _ = loop.feed(tokens)
        times.append(elapsed)
    return times


def _to_blob(name: str, array: Any) -> Blob:
    return Blob(name, array.dtype.name, array.shape, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
