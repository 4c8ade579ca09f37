"""Models and inputs as users have them: each gives the clean result, or a message that names the cause."""

import base64
import io
import json
import tracemalloc

import numpy as np
import onnx
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper
from support import RELU, build, normal, save

from parity import UsageError
from parity.graph import derive
from parity.model.cases import find_all_cases, find_cases
from parity.model.given import given_data_sets
from parity.model.reading import read_model
from parity.model.tensor_files import read_tensor_file
from parity.records.options import Options

X, IDS = normal(2, 4), np.array([[5, 2**40]])
TWO = read_model(build("g (float[n,4] x, int64[1,m] ids) => (float[n,4] y) { y = Relu(x) }").SerializeToString())


def feeds(*entries, model=TWO):
    return given_data_sets([str(each) if not isinstance(each, dict) else each for each in entries], model)[0].feeds


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def polygraphy(array):
    return {"array": base64.b64encode(npy_bytes(array)).decode(), "polygraphy_class": "ndarray"}


def printed(array, data):
    return {"type": array.dtype.name, "dims": array.shape, "data": data}


NESTED = {"x": X.tolist(), "ids": IDS.tolist()}
JSON_FORMS = {
    "nested": json.dumps(NESTED).encode(),
    "byte-order mark and CRLF": json.dumps(NESTED, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": json.dumps(NESTED).encode("utf-16"),
    "polygraphy": json.dumps([{"x": polygraphy(X), "ids": polygraphy(IDS)}]).encode(),
    "printed": json.dumps({"x": printed(X, X.ravel().tolist()), "ids": printed(IDS, ["5", str(2**40)])}).encode(),
    "whole numbers with a point": json.dumps(
        {"x": X.tolist(), "ids": {"type": "int64", "dims": [1.0, 2.0], "data": [5.0, 2.0**40]}}
    ).encode(),
    "stringified": json.dumps({"x": printed(X, dict(enumerate(X.ravel().tolist()))), "ids": IDS.tolist()}).encode(),
}


def assert_clean(got):
    assert {name: (x.dtype.str, x.tolist()) for name, x in got.items()} == {
        "x": ("<f4", X.tolist()),
        "ids": ("<i8", IDS.tolist()),
    }


@pytest.mark.parametrize("form", JSON_FORMS)
def test_json_in_every_form(tmp_path, form):
    (tmp_path / "in.JSON").write_bytes(JSON_FORMS[form])
    assert_clean(feeds(tmp_path / "in.JSON"))


def test_binary_formats(tmp_path):
    np.savez_compressed(tmp_path / "a=b.npz", x=X, ids=IDS)
    safetensors.numpy.save_file({"x": X, "ids": IDS}, tmp_path / "a.safetensors")
    np.save(tmp_path / "x.npy", X)
    onnx.save_tensor(numpy_helper.from_array(IDS, "ids"), tmp_path / "ids.pb")
    assert_clean(feeds(tmp_path / "a=b.npz"))
    assert_clean(feeds(tmp_path / "a.safetensors"))
    assert_clean(feeds(f"x={tmp_path / 'x.npy'}", tmp_path / "ids.pb"))
    assert len(given_data_sets([tmp_path / "a=b.npz", tmp_path / "a.safetensors"], TWO)) == 2


def test_other_forms_are_converted_with_a_note():
    (data_set,) = given_data_sets({"x": np.asfortranarray(X.astype(">f8")), "ids": np.array([[5]], "i4")}, TWO)
    assert (data_set.feeds["x"].tobytes(), data_set.feeds["ids"].dtype) == (X.tobytes(), "i8")
    assert all(word in " ".join(data_set.notes) for word in ("float64", "big-endian", "Fortran", "int32 to int64"))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"X": X}, "Did you mean 'x'"),
        ({"x": X[0]}, r"shape \[4\], but the model takes \[n, 4\]"),
        ({"ids": [[1.5]]}, "would change the value 1.5"),
        ({"ids": np.array([[2**63]], "u8")}, "would change the value"),
        ({"x": np.full((1, 4), 1e60)}, "would change the value"),
        ({"x": np.full((1, 4), 2**24 + 1)}, "would change the value 16777217"),
        ({"x": [["a"] * 4]}, "but the model takes float32"),
    ],
)
def test_an_input_that_does_not_fit_is_refused(inputs, message):
    with pytest.raises(UsageError, match=message):
        feeds(inputs)


def test_pickles_are_never_loaded_and_huge_headers_never_allocated(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(UsageError, match="pickled"):
        read_tensor_file(tmp_path / "objects.npy")
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(UsageError, match="limit of 2 GiB"):
        read_tensor_file(tmp_path / "huge.npy")


def sparse(path, head, size):
    with path.open("wb") as file:
        file.write(head)
        file.truncate(len(head) + size)


def huge_safetensors(path, dtype, count, size):
    header = json.dumps({"x": {"dtype": dtype, "shape": [count // 4, 4], "data_offsets": [0, size]}}).encode()
    sparse(path, len(header).to_bytes(8, "little") + header, size)


def huge_pb(path, dtype, count, size):
    head = onnx.TensorProto(name="x", data_type={"U8": 2, "F32": 1}[dtype], dims=[count // 4, 4]).SerializeToString()
    length = onnx.TensorProto(dims=[size]).SerializeToString()[1:]
    sparse(path, head + b"\x4a" + length, size)  # That byte begins raw_data.


def huge_npy(path, dtype, count, size):
    header = {"descr": {"U8": "|u1", "F32": "<f4"}[dtype], "fortran_order": False, "shape": (count // 4, 4)}
    np.lib.format.write_array_header_1_0(head := io.BytesIO(), header)
    sparse(path, head.getvalue(), size)


@pytest.mark.parametrize("write", [huge_safetensors, huge_pb, huge_npy])
@pytest.mark.parametrize(("dtype", "size", "message"), [("F32", 4, "would take 3 GiB"), ("U8", 1, "to float32")])
def test_a_tensor_past_the_limit_as_it_is_or_as_it_would_be_fed_is_refused_unread(
    tmp_path, write, dtype, size, message
):
    path, count = tmp_path / f"x.{write.__name__.removeprefix('huge_')}", 3 * 2**28
    write(path, dtype, count, count * size)
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match=f"{message}.*limit of 2 GiB"):
            feeds(f"x={path}")
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


WHOLE_FILES = {
    ".npy": npy_bytes(X),
    ".pb": numpy_helper.from_array(X, "x").SerializeToString(),
    ".json": JSON_FORMS["stringified"],
    ".safetensors": safetensors.numpy.save({"x": X}),
}


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    suffix=st.sampled_from(sorted(WHOLE_FILES)),
    at=st.integers(0, 200),
    cut=st.integers(0, 300),
    junk=st.binary(max_size=4),
)
def test_a_mangled_tensor_file_is_read_or_refused_by_name(tmp_path_factory, suffix, at, cut, junk):
    path = tmp_path_factory.getbasetemp() / f"mangled{suffix}"
    path.write_bytes(WHOLE_FILES[suffix][:at] + junk + WHOLE_FILES[suffix][at + cut :])
    try:
        assert all(isinstance(array, np.ndarray) for array in read_tensor_file(path)[0].values())
    except UsageError as error:
        assert path.name in str(error)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (build(RELU).SerializeToString()[:-60], "truncated"),
        (b"hello, world", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!doctype html>", "HTML"),
        (b"GGUF\3\0\0\0", "parity generate"),
    ],
)
def test_what_is_no_model_is_named(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_model(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("gone", "missing"),
        ("short", "truncated"),
        *((each, "outside") for each in ("../w", "a/../../w", "/w", "C:\\w")),
    ],
)
def test_external_weights_must_be_whole_and_inside_the_folder(tmp_path, location, message):
    model = build("g (float[4] x) => (float[4] y) { y = Add(x, w) }", w=normal(4))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "short").write_bytes(b"1234")
    with pytest.raises(UsageError, match=message):
        read_model(tmp_path / "m.onnx")


def test_large_weights_stay_in_the_file_until_asked_for(tmp_path):
    weight = normal(600, 600)
    path = save(tmp_path / "m.onnx", "g (float[1,600] x) => (float[1,600] y) { [mm] y = MatMul(x, w) }", w=weight)
    model = read_model(path)
    assert model.proto.ByteSize() < 1000
    assert np.array_equal(numpy_helper.to_array(derive.self_contained(model).proto.graph.initializer[0]), weight)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(UsageError, match="truncated"):
        read_model(path)


def test_cases_of_one_name_in_two_folders_stay_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("a/same", "b/same", "b/other"):
        save(tmp_path / folder / "model.onnx", RELU)
    assert [case.name for case in find_all_cases(["a", "b", "a"])] == ["a/same", "other", "b/same"]


def test_a_folder_with_no_case_is_no_pass(tmp_path):
    with pytest.raises(UsageError, match="holds no case"):
        find_cases(tmp_path)


@pytest.mark.parametrize("typed", ["1x3x224x224", "1,3,224,224", "[1, 3, 224, 224]", "(1, 3, 224, 224)"])
def test_shapes_as_people_type_them(typed):
    assert Options().updated(shapes=[f"a=b:0={typed}"]).shapes == {"a=b:0": (1, 3, 224, 224)}


@pytest.mark.parametrize(
    "options",
    [{"shapes": ["x=1x-3"]}, {"ranges": ["x=2:1"]}, {"atol": "nan"}, {"runs": 0}, {"timeout": 0}, {"replays": "never"}],
    ids=str,
)
def test_a_wrong_option_is_refused_by_its_name(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Options().updated(**options)


def test_a_json_file_past_its_limit_is_refused_from_its_size(tmp_path):
    with (tmp_path / "x.json").open("wb") as file:
        file.truncate(2**28 + 1)
    with pytest.raises(UsageError, match="past the limit of 256 MiB"):
        read_tensor_file(tmp_path / "x.json")
