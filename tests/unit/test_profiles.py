"""The devices that --as takes: by name, from a file, and from a visitor's result."""

import json

import pytest

from parity.records.errors import UsageError
from parity.records.profiles import built_in, catalogue, guaranteed, read_profiles, split_row_name
from parity.records.results import Adapter, CaseResult, Result, TargetResult


def read(tmp_path, content, name="kiosk.json"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    (profile,) = read_profiles([str(path)]).values()
    return profile


def test_all_is_every_device_once():
    assert list(read_profiles(["Intel", "all"])) == ["intel", "minimum", "android", "iphone", "mac", "amd", "nvidia"]


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(UsageError, match=r"Did you mean 'iphone'\? Known: minimum, android, .*nvidia, all"):
        read_profiles(["ifone"])


@pytest.mark.parametrize("name", built_in())
def test_every_figure_has_a_public_source(name):
    data = catalogue()["profiles"][name]
    figures = [(part, key) for part in ("limits", "info") for key in data.get(part, ())]
    for part, key in [*figures, ("without", "")]:
        source = data["sources"].get(key) or data["sources"][part]
        assert catalogue()["sources"][source].startswith("https://")


def test_every_key_may_be_left_out(tmp_path):
    profile = read(tmp_path, {})
    assert (profile.name, profile.for_page()) == ("kiosk", {"limits": {}, "without": [], "info": {}})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_is_read_as_editors_save_it(tmp_path, encoding):
    text = (
        '{"limits": {"maxBufferSize": 1e9},\r\n"without": ["f16"], "info": {"vendor": "Intel", "subgroupMinSize": 8}}'
    )
    profile = read(tmp_path, text.encode(encoding))
    assert profile.limits == {"maxBufferSize": 10**9}
    assert profile.without == ("shader-f16",)
    assert profile.info == {"vendor": "intel", "architecture": ""}
    assert profile.subgroup_sizes == (8, 8)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"limits": {"maxBufferSise": 2**30}}, "Unknown limit 'maxBufferSise'. Did you mean 'maxBufferSize'"),
        ({"limits": {"maxStorageBuffersPerShaderStage": 7}}, "is 7, which is below WebGPU's default of 8"),
        ({"limits": {"minStorageBufferOffsetAlignment": 512}}, "is 512, which is above WebGPU's default of 256"),
        ({"limits": {"maxBufferSize": "1GB"}}, 'maxBufferSize must be a whole number, and is "1GB"'),
        (b'{"limits": {"maxBufferSize": NaN}}', "must be a whole number"),
        ({"limit": {}}, "Unknown key 'limit'. Did you mean 'limits'"),
        ({"limits": []}, "`limits` must be an object"),
        ({"without": "shader-f16"}, "`without` must be a list"),
        ({"without": ["shader-fp16"]}, "Unknown feature 'shader-fp16'. Did you mean 'shader-f16'"),
        ({"info": {"vender": "intel"}}, "Did you mean 'vendor'"),
        ({"info": {"vendor": 8086}}, "vendor must be a text"),
        ([], "must hold an object"),
        (b"{limits: {}}", "is not JSON"),
    ],
)
def test_a_bad_profile_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match="kiosk") as refusal:
        read(tmp_path, content)
    assert cause in str(refusal.value)


def test_two_devices_cannot_share_a_name(tmp_path):
    (tmp_path / "intel.json").write_text("{}")
    with pytest.raises(UsageError, match="would both be played as 'intel'"):
        read_profiles(["intel", str(tmp_path / "intel.json")])


def visitors_result(adapter):
    native = TargetResult(
        "native", "native:webgpu@pypi", "match", adapter=Adapter("A server's", False, limits={"a": 1})
    )
    web = TargetResult("web", "web:webgpu@1.31.1", "match", adapter=adapter)
    return Result((CaseResult("model.onnx", 0, "cpu", (), (native, web)),)).to_json().encode()


def test_a_visitors_result_is_a_profile_whose_unknown_limits_are_passed_over(tmp_path):
    limits = {"maxBufferSize": 2**29, "maxStorageBuffersPerShaderStage": 4, "maxOfTheFuture": 3}
    adapter = Adapter("arm valhall", False, ("subgroups",), "arm", limits, "valhall", (16, 16))
    profile = read(tmp_path, visitors_result(adapter), "pixel 7.json")
    assert profile.name == "pixel 7"
    assert profile.limits == {"maxBufferSize": 2**29, "maxStorageBuffersPerShaderStage": 8}
    assert "shader-f16" in profile.without
    assert "subgroups" not in profile.without
    assert profile.info == {"vendor": "arm", "architecture": "valhall"}
    assert profile.subgroup_sizes == (16, 16)


def test_a_result_without_webgpu_is_no_profile(tmp_path):
    with pytest.raises(UsageError, match="no web target in that result had a WebGPU adapter"):
        read(tmp_path, visitors_result(None))


def test_no_device_has_less_than_is_guaranteed():
    for profile in built_in().values():
        assert all(value >= guaranteed()[limit] for limit, value in profile.limits.items())


def test_a_builds_path_is_not_taken_for_a_device(tmp_path):
    build = tmp_path / "saved as dist"
    build.mkdir()
    assert split_row_name(f"web@{build}") == (f"web@{build}", None)
    assert split_row_name("web:jsep@1.24.3 as my phone") == ("web:jsep@1.24.3", "my phone")
