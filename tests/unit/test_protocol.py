"""The job protocol, the spec parser, and the shipped schema."""

import io

import ml_dtypes
import numpy as np
import pytest
import schema
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from parity import UsageError
from parity.targets.frames import to_blobs, to_tensors, wire
from parity.targets.spec import Spec, kinds, parse_spec

SEEDED = settings(derandomize=True, max_examples=200, deadline=None)
TENSORS = st.dictionaries(
    st.text(),
    arrays.arrays(st.sampled_from("f2 f4 f8 i1 u2 i4 i8 u8 ?".split()), arrays.array_shapes(min_dims=0, min_side=0)),
    max_size=4,
)


def encoded(header, tensors):
    return b"".join(wire.encode(wire.Frame(header, to_blobs(tensors))))


def plain(tensors):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in tensors.items()}


@SEEDED
@given(TENSORS, st.text())
def test_frames_come_back_whole_and_in_step(tensors, text):
    stream = io.BytesIO(encoded({"job": text}, tensors) * 2)
    for frame in (wire.from_stream(stream), wire.from_stream(stream), wire.from_buffer(stream.getvalue())):
        assert (frame.header, plain(to_tensors(frame.blobs))) == ({"job": text}, plain(tensors))


@SEEDED
@given(TENSORS, st.data())
def test_a_frame_that_is_cut_short_is_never_taken_for_whole(tensors, data):
    whole = encoded({}, tensors)
    with pytest.raises(EOFError):
        wire.from_buffer(whole[: data.draw(st.integers(0, len(whole) - 1))])


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "int4"])
def test_types_that_numpy_lacks_cross_the_wire(dtype):
    tensors = {"x": np.array([1, -2, 3]).astype(getattr(ml_dtypes, dtype))}
    assert to_tensors(wire.from_buffer(encoded({}, tensors)).blobs)["x"].tolist() == [1, -2, 3]


@SEEDED
@given(
    st.sampled_from(kinds()),
    st.none() | st.from_regex(r"[a-z_]+", fullmatch=True),
    st.none() | st.from_regex(r"[\w./\\:@#%-]+( [\w.]+)?", fullmatch=True),
)
def test_a_spec_parses_into_its_parts(kind, variant, source):
    text = kind.upper() + (f":{variant}" if variant else "") + (f"@{source}" if source else "")
    assert parse_spec(text) == Spec(kind, variant, source)


@SEEDED
@given(st.text("web:@nativ. \0"))
def test_any_text_is_a_spec_or_a_clear_error(text):
    try:
        assert parse_spec(text).kind in kinds()
    except UsageError as error:
        assert "target" in str(error)


def test_the_shipped_schema_is_that_of_the_records():
    assert schema.PATH.read_text() == schema.build(), "Run build_scripts/schema.py"
