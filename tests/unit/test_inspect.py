"""`parity inspect`, on the real builds and on mangled modules."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import codes, run_cli, valid_json
from support.wasm_modules import HEADER, module, number, section

from parity.diagnose.builds import inspect_file
from parity.diagnose.wasm import WasmError, read_module
from parity.records.errors import UsageError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def test_a_webgpu_build_that_cannot_wait_is_told_the_link_flags(tmp_path):
    (tmp_path / "app.wasm").write_bytes(module())
    (tmp_path / "app.js").write_text("WebAssembly.instantiate(bytes, imports);")
    done = run_cli("inspect", tmp_path / "app.wasm", "--json", "-")
    told = valid_json(done.stdout)
    assert done.returncode == 0
    assert (told["kind"], told["providers"], told["version"]) == ("inspect", ["webgpu", "cpu"], "1.24.3")
    assert not any(told[key] for key in ("asyncify", "jspi", "threads", "simd"))
    assert [each["code"] for each in told["findings"]] == ["asyncify-missing"]
    assert "-sASYNCIFY" in done.stderr and "-sJSPI" in done.stderr


def test_jspi_is_read_from_the_script_that_names_the_file(tmp_path):
    (tmp_path / "app.wasm").write_bytes(module(shared=True))
    (tmp_path / "other.js").write_text("instantiateWasm; load('other.wasm'); new WebAssembly.Suspending(f)")
    assert "likely" in inspect_file(tmp_path / "app.wasm").findings[0].message
    (tmp_path / "bundle.js").write_text("instantiateWasm; load('app.wasm'); new WebAssembly.Suspending(f)")
    found = inspect_file(tmp_path / "app.wasm")
    assert (found.jspi, found.threads, codes(found)) == (True, True, ["thread-bound-device"])


def test_simd_is_an_instruction_and_not_a_byte_inside_a_number():
    constant_125, branch_table = b"\x41\xfd\x00\x1a", b"\x41\0\x0e\x01\0\0"
    splat = b"\x41\0\xfd\x11\x1a"
    assert not read_module(module(code=constant_125 + branch_table + constant_125)).simd
    assert read_module(module(code=constant_125 + branch_table + splat)).simd


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "not a wasm file"),
        (b"<!doctype html>", "HTML"),
        (b"\0asm\x0d\0\x01\0", "version 1"),
        (module()[:-5], "cut short"),
        (HEADER + section(3, b"\0"), "cut short"),
        (HEADER + b"\x02\x06" + number(2**32 - 1) + b"\0", "cut short"),
        (HEADER + b"\x01" + b"\xff" * 20, "never ends"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(content, said, tmp_path):
    (tmp_path / "bad.wasm").write_bytes(content)
    with pytest.raises(UsageError, match=said):
        inspect_file(tmp_path / "bad.wasm")


def test_a_missing_file_exits_2(tmp_path):
    done = run_cli("inspect", tmp_path / "absent.wasm")
    assert (done.returncode, "absent.wasm" in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_a_module_that_is_cut_anywhere_after_its_declarations_is_refused():
    whole = module()
    for length in range(whole.index(section(3, b"\0")) + 1, len(whole)):
        with pytest.raises(WasmError):
            read_module(whole[:length])


@seeded
@given(st.lists(st.tuples(st.integers(8, 120), st.integers(0, 4), st.binary(max_size=12)), min_size=1, max_size=4))
def test_a_mangled_module_is_read_or_refused_and_nothing_else(edits):
    imports = section(2, b"\x03env\x01f\0\0", b"\x03env\x01m\x02\x03\x01\x01", b"\x03env\x01t\x01\x70\0\x01")
    data = bytearray(HEADER + imports + module()[len(HEADER) :])
    for start, length, replacement in edits:
        data[start : start + length] = replacement
    with contextlib.suppress(WasmError):
        assert read_module(bytes(data)).data in data


@seeded
@given(st.integers(0, 13), st.binary(max_size=60))
def test_any_bytes_in_a_section_are_read_or_refused_and_nothing_else(kind, content):
    with contextlib.suppress(WasmError):
        found = read_module(HEADER + bytes([kind]) + number(len(content)) + content)
        assert len(found.imports) + len(found.exports) <= len(content)
