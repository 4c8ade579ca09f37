"""Models that are easy to misjudge, on the releases that get them wrong. Each about.json has the right answer."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from support import (
    CASES,
    NATIVE_0_4,
    TESTS,
    build,
    codes,
)

from parity.workflows.suites.baseline import Baseline

VERDICTS = TESTS / "verdicts"
ABOUT = {path.parent.name: json.loads(path.read_bytes()) for path in sorted(VERDICTS.glob("*/about.json"))}


def on_an_older_release(name):
    return any("@" in word and not word.endswith(("1.31.1", NATIVE_0_4)) for word in ABOUT[name]["args"])


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * on_an_older_release(name)) for name in ABOUT]
)
def test_each_case_gives_its_status_culprits_and_findings(checker, name):
    about = ABOUT[name]
    flags = list(zip(about["args"][::2], about["args"][1::2], strict=True))
    options = {flag[2:].replace("-", "_"): value for flag, value in flags if flag != "-t"}
    result = checker.check(VERDICTS / name, targets=[value for flag, value in flags if flag == "-t"] or None, **options)
    for target in result.targets:
        named = sorted(culprit.node for culprit in result.culprits if culprit.target == target.id)
        assert (target.status, named) == (about["status"], named if about["culprits"] is None else about["culprits"])
        assert set(about["findings"]) <= set(codes(target))
        assert "unknown" not in codes(target)


@pytest.mark.slow
def test_attention_whose_output_is_wrong_stays_a_mismatch_though_its_cache_is_excused(checker):
    assert checker.check(VERDICTS / "gqa_right_padded", targets=["web@1.24.3"]).verdict == "mismatch"


RELEASED = TESTS / "released"


@pytest.mark.parametrize(
    ("name", "spec", "culprits"),
    [
        ("inside_if", "native", ["dq"]),  # Recorded as the If.
        ("wrong_then_throws", "native", ["dq", "conv"]),  # Recorded as the first.
        ("type_error", "native", []),  # Recorded as `unknown`.
        ("innocent_add", "web:jsep@1.31.1", []),  # Recorded as a sound node.
    ],
)
def test_a_failure_in_a_released_baseline_stays_known_and_another_is_new(checker, tmp_path, name, spec, culprits):
    def recorded_as(case):
        """The baseline's `native` had the provider 0.4.0."""
        return dataclasses.replace(case, name=name, targets=(dataclasses.replace(case.targets[0], spec=spec),))

    baseline = Baseline.open(shutil.copy(RELEASED / "baseline.json", tmp_path), update=False)
    result = checker.check(VERDICTS / name, targets=NATIVE_0_4 if spec == "native" else spec, allow_fallback="all")
    judged = baseline.settle(dataclasses.replace(result, cases=tuple(map(recorded_as, result.cases))))
    assert ([each.node for each in judged.culprits], judged.targets[0].known, judged.notes) == (culprits, True, ())

    other = checker.check(CASES / "dequant_blocked_1d", targets=NATIVE_0_4).cases[0]
    assert not baseline.settle(dataclasses.replace(result, cases=(recorded_as(other),))).ok


@pytest.mark.slow
@pytest.mark.parametrize(("given", "first", "second"), [("uint8", 1, 6), ("uint8", 6, 1), ("int64", 1, 10)])
def test_a_longer_chain_of_casts_gets_its_way_out(checker, given, first, second):
    """The smallest failing subgraph is the first two casts, and the whole model throws at the last."""
    text = f"""g (float[2,8] x, {given}[2,8] mask) => (float[2,8] y) {{
        [first] a = Cast<to = {first}>(mask) [second] b = Cast<to = {second}>(a) [last] keep = Cast<to = 9>(b)
        y = Where(keep, x, fill) }}"""
    result = checker.check(build(text, 13, fill=np.float32(-9)), targets="web@1.24.3", runs=1, allow_fallback="all")
    assert (result.verdict, bool(result.targets[0].way_out.cpu_nodes)) == ("error", True)
