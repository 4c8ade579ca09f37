"""The exported page's Python, in a browser's worst case, with no JSPI. Native workers take the place of the page's."""

import asyncio
import json
import re
from types import SimpleNamespace

from support import LEAKY, save

from parity.checker import engine_of
from parity.checking.in_page import PageCheck
from parity.targets.frames import wire

VISIT = json.dumps(dict.fromkeys(("device", "browser", "gpu", "user_agent", "time", "summary"), "a phone"))


class NativeWorkers:
    def __init__(self, checker, site):
        self.engine = engine_of(checker)
        self.site = site
        self.running = {}
        self.started = []

    async def exchange(self, number, runtime, frame, timeout):
        if number not in self.running:
            spec = "native" if json.loads(runtime)["provider"] == "webgpu" else "cpu"
            self.running[number] = self.engine.pool.get(spec, self.engine.options).start_worker()
            self.started.append(number)
        job = wire.from_buffer(frame)
        if job.header.get("model"):
            job.header["model"] = str(self.site / job.header["model"])
        reply = b"".join(wire.encode(self.running[number].exchange(job, timeout)))
        return SimpleNamespace(to_bytes=lambda: reply), "[]"

    def stop(self, number):
        if number in self.running:
            self.running.pop(number).stop()

    def progress(self, text):
        pass


def test_the_page_proves_a_culprit_on_each_models_own_targets(cli, checker, tmp_path, monkeypatch, wrong_kernel):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "models/a.onnx", LEAKY)
    save(tmp_path / "models/b.onnx", LEAKY)
    (tmp_path / "parity.toml").write_text(
        'runs = 1\ntargets = ["web"]\n[models."a.onnx"]\ntargets = ["web:wasm", "cpu"]'
    )
    assert cli("export", "models", "--out", "site").returncode == 0
    plan = re.search(r'id="plan"[^>]*>(.*?)</script>', (tmp_path / "site/index.html").read_text("utf-8"))[1]
    workers = NativeWorkers(checker, tmp_path / "site")
    check = PageCheck(plan, VISIT, workers, None)
    for index in range(2):
        asyncio.run(check.check_case(index, str(workers.site)))
    report = json.loads(check.report())
    result = json.loads(report["json"])
    rows = [(row["spec"], row["status"]) for case in result["cases"] for row in case["targets"]]
    assert rows == [("web:wasm", "match"), ("web", "mismatch")], result["notes"]
    assert "LeakyRelu 'wrong'" in report["cause"]
    assert result["cases"][1]["targets"][0]["way_out"]["cpu_nodes"] == ["wrong"]
    assert (workers.running, len(set(workers.started))) == ({}, len(workers.started))
