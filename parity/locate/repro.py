"""Reproductions: a case folder, a script and a page that need nothing of this project, and a bug report."""

from __future__ import annotations

import hashlib
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from parity.graph import derive
from parity.judge.compare import distance
from parity.judge.limits import MATCH
from parity.locate.bench import UNOPTIMISED, Bench
from parity.locate.context import cut, fails_alone
from parity.model import dtypes, walk
from parity.model.cases import write_data_set
from parity.model.model import Model
from parity.records.files import write_atomically
from parity.records.jobs import Job, SessionOptions, Tensors
from parity.records.limits import MAX_MODEL_FILE_BYTES
from parity.records.results import Culprit
from parity.targets.base import Target


@dataclass(frozen=True)
class Reproduction:
    model: Model
    sequence: Sequence[Tensors]  # The inputs of each run. The last one fails.


class Reproducer:
    def __init__(self, bench: Bench, target: Target, options: SessionOptions, folder: Path) -> None:
        self._bench, self._target, self._folder = bench, target, folder
        self._options = replace(options, placement=False)

    def for_culprit(self, culprit: Culprit, inputs: Tensors | None, sequence: Sequence[Tensors]) -> Path | None:
        """Saves the smallest of these that fails in a fresh worker: the node, the node and all before it, the case."""
        model = self._bench.model
        node = model.node(culprit.node)
        self._target.refresh()
        if inputs is not None and fails_alone(self._bench, self._target, self._options, node.name, inputs):
            typed = {**inputs, **self._bench.replay([node], inputs)}
            alone = cut(model, [node], typed)
            return self.save(Reproduction(alone.model, [alone.feeds]), culprit)
        before, _ = derive.cut_out(model, walk.upstream(model.nodes, node.output), sequence[-1])
        for candidate in (
            Reproduction(before, [{spec.name: sequence[-1][spec.name] for spec in before.inputs}]),
            Reproduction(model, sequence),
        ):
            if self.fails(candidate):
                return self.save(candidate, culprit)
        return None

    def fails(self, reproduction: Reproduction) -> bool:
        self._target.refresh()
        files = self._bench.hold(self._target, reproduction.model)
        got = [self._target.run(Job(files, feeds, self._options)).sound_outputs for feeds in reproduction.sequence][-1]
        expected = self._bench.run(reproduction.model, reproduction.sequence[-1]) or {}
        return got is None or any(distance(got[name], expected[name]) > MATCH for name in expected)

    def save(self, reproduction: Reproduction, culprit: Culprit) -> Path | None:
        """None for a model too large to be one file."""
        # Imported here, so that a check with no browser in it never loads the server.
        from parity.targets.web.runtime import PACKAGE, PINNED_VERSION, VARIANTS
        from parity.targets.web.server import templates

        if reproduction.model.files.size >= MAX_MODEL_FILE_BYTES:
            return None
        model = derive.self_contained(reproduction.model)
        data = model.proto.SerializeToString()
        # Named by content, so that no earlier reproduction is ever written over by another.
        digest = hashlib.sha256(data + culprit.target.encode())
        for feeds in reproduction.sequence:
            for array in feeds.values():
                digest.update(dtypes.to_raw(array))
        label = re.sub(r"[^A-Za-z0-9.]+", "_", f"{culprit.node[-48:]} {culprit.target[:24]}").strip("_.")
        folder = self._folder / f"{label}_{digest.hexdigest()[:6]}"
        write_atomically(folder / "model.onnx", data)
        runs = [self._save_run(folder, number, model, feeds) for number, feeds in enumerate(reproduction.sequence)]
        target, web = self._target, self._target.language == "javascript"
        variant = VARIANTS[target.spec.variant or "webgpu" if web else "webgpu"]
        values = {
            "culprit": culprit,
            "target": target,
            "web": web,
            "runs": runs,
            "options": self._options,
            "variant": variant,
            "web_version": target.versions.get(PACKAGE, PINNED_VERSION),
            "node_count": len(model.nodes),
            "opsets": {opset.domain or "ai.onnx": opset.version for opset in model.proto.opset_import},
            "system": platform.platform(terse=True),
        }
        environment = templates().overlay(
            autoescape=lambda name: "html" in (name or ""), keep_trailing_newline=True, trim_blocks=True
        )
        for name in ("repro.py", "repro.html", "report.md"):
            write_atomically(folder / name, environment.get_template(f"repro/{name}.jinja").render(values))
        return folder

    def _save_run(self, folder: Path, number: int, model: Model, feeds: Tensors) -> dict[str, list[dict[str, object]]]:
        """Writes one data set, and lists its files for the page, which finds the raw data at each file's end."""
        feeds = {spec.name: feeds[spec.name] for spec in (*model.inputs, *model.overridable) if spec.name in feeds}
        expected = self._bench.cpu.run_once(Job(model.files, feeds, UNOPTIMISED)).outputs or {}
        write_data_set(folder, number, input=feeds, output=expected)
        return {
            kind: [
                {
                    "name": name,
                    "file": f"test_data_set_{number}/{kind}_{index}.pb",
                    "type": array.dtype.name,
                    "dims": array.shape,
                    "bytes": dtypes.to_raw(array).nbytes,
                }
                for index, (name, array) in enumerate(tensors.items())
            ]
            for kind, tensors in (("input", feeds), ("output", expected))
        }
