"""Naming a native provider and its device."""

import pytest
from support import RELU, build

import parity
from parity.records.errors import UsageError
from parity.records.options import Machine
from parity.targets import process
from parity.targets.selection import select
from parity.targets.spec import parse_spec

CONTRADICTIONS = {
    "runs on the CPU": {"ep": "cpu", "device": "npu"},
    "runs on the NPU or GPU": {"targets": ["web", "native:qnn"], "device": "cpu"},
    "device_id": {"device_luid": "7", "ep_options": {"device_id": 0}},
    "running on the CPU": {"ep": "cpu", "device_luid": "7"},
    "either one picks the provider": {"ep": "webgpu", "policy": "prefer_gpu"},
    "either one picks the device": {"policy": "prefer_npu", "device": "gpu"},
    "--ep cpu contradicts the target": {"targets": ["native:webgpu"], "ep": "cpu"},
    "--policy contradicts the target": {"targets": ["native:webgpu"], "policy": "prefer_gpu"},
    "the target's source": {"targets": ["native@winml"], "ep": "qnn@pypi"},
    "--adapter software": {"device": "gpu", "adapter": "software"},
    "device_type": {"ep": "openvino", "device": "npu", "ep_options": {"device_type": "CPU"}},
    "--io preallocated": {"io": "preallocated", "ep_options": {"enableGraphCapture": True}},
    "Did you mean 'openvino'": {"targets": ["web"], "ep": "openvno"},
    "Did you mean 'prefer_npu'": {"policy": "prefer_nppu"},
    "is no LUID": {"device_luid": "first"},
    "does not exist": {"ep": "webgpu@./missing.so"},
    "takes NCHW or NHWC": {"ep_options": {"preferredLayout": "CHW"}},
    "is for `parity analyze`": {"ep": "all"},
}


@pytest.mark.parametrize(("message", "options"), CONTRADICTIONS.items(), ids=list(CONTRADICTIONS))
def test_a_wrong_selection_is_refused_before_any_worker_starts(monkeypatch, message, options):
    monkeypatch.setattr(process.ProcessWorker, "__init__", lambda *_: pytest.fail("a worker was started"))
    with pytest.raises(UsageError, match=message):
        parity.check(build(RELU), **options)


@pytest.mark.parametrize("typed", ["nv_tensorrt_rtx", "NV_TensorRT_RTX@PyPI", "NvTensorRtRtxExecutionProvider"])
def test_a_provider_is_named_by_alias_or_in_full_in_any_case(typed):
    assert select(parse_spec("native"), Machine(ep=typed)).provider.name == "NvTensorRTRTXExecutionProvider"


@pytest.mark.parametrize("typed", ["0x00000001_0x0000ABCD", "luid_0x1_0xabcd", str(2**32 + 0xABCD), "0x10000abcd"])
def test_a_luid_is_taken_as_windows_or_the_runtime_writes_it(typed):
    assert select(parse_spec("native"), Machine(device_luid=typed)).luid == "0x00000001_0x0000ABCD"


def test_a_library_file_that_is_named_like_a_release_is_still_a_library(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "1.30.0").touch()
    chosen = select(parse_spec("native@1.30.0"), Machine())
    assert (chosen.library, chosen.release) == (tmp_path / "1.30.0", None)
