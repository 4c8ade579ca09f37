"""A way out that was tried: the culprits forced to the CPU."""

from __future__ import annotations

import json
from collections.abc import Sequence

from parity.locate.replay import for_replay
from parity.records.jobs import DataSet, Job, SessionOptions
from parity.records.results import Finding
from parity.records.status import passes
from parity.targets.base import Target
from parity.verdict.examine import Examiner
from parity.verdict.subject import Subject


def way_out(
    subject: Subject, target: Target, session: SessionOptions, sequence: Sequence[DataSet], nodes: Sequence[str]
) -> Finding:
    """Runs the data sets again, and offers the option only if the last one then passes."""
    if not target.can_force_cpu:
        fix = 'Try the other build, import "onnxruntime-web/webgpu": -t web' if target.spec.variant == "jsep" else ""
        return Finding("no-way-out", "info", "This runtime cannot be told to keep single nodes on the CPU.", fix)
    subject.progress(f"trying the culprits on the CPU for {target.id}")
    forced = list(dict.fromkeys([*session.forced_to_cpu, *nodes]))
    session = for_replay(session).with_ep_option("forceCpuNodeNames", "\n".join(forced))
    examiner = Examiner(subject, target, session)
    runs = [target.run(Job(subject.model.files, each.feeds, session)) for each in sequence]
    if not passes(examiner.in_full(sequence[-1], examiner.at_a_glance(sequence[-1], runs[-1])).values):
        return Finding("no-way-out", "info", "Forcing the culprits to the CPU was tried, and does not cure it.")
    message = "Forcing the culprits to the CPU cures it: this was run and passed."
    if subject.model.unnamed.intersection(nodes):
        message += " Your model leaves them unnamed, so give them these names first."
    return Finding("way-out", "info", message, _pasted(target.language, forced))


def _pasted(language: str, nodes: list[str]) -> str:
    if language == "javascript":
        return f'executionProviders: [{{ name: "webgpu", forceCpuNodeNames: {json.dumps(nodes)} }}]'
    option = json.dumps({"forceCpuNodeNames": "\n".join(nodes)}, ensure_ascii=False)
    return f"options.add_provider_for_devices(devices, {option})"
