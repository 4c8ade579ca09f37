"""The functions that the DLLs export, and the names that ctypes has only on Windows."""

import ctypes
import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import comtypes
import runtime_core
from runtime_core import MACHINE

_READY, _NOT_PRESENT = 0, 2
_CATALOG = list(MACHINE.get("catalog", {}).items())  # Each provider's name, and whether it is installed.


def _set(reference, value):
    reference._obj.value = value


def _list_providers(catalog, callback, context):
    for number in range(1, len(_CATALOG) + 1):
        callback(ctypes.cast(number, callback.argtypes[0]), None, context)


def _listed(handle):
    return _CATALOG[ctypes.cast(handle, ctypes.c_void_p).value - 1]


@ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 4)
def _adapter_by_luid(factory, luid, interface, out):
    kind = MACHINE.get("luids", {}).get(str(ctypes.c_uint64.from_address(luid).value))
    if kind is None:
        return 0x80070057
    comtypes.hand_out(out, SimpleNamespace(kind=kind))
    return 0


_FACTORY_METHODS = (ctypes.c_void_p * 5)(0, 0, 0, 0, ctypes.cast(_adapter_by_luid, ctypes.c_void_p))
_FACTORY = ctypes.c_void_p(ctypes.addressof(_FACTORY_METHODS))
_EXPORTS = {
    "WinMLCreateRuntime": lambda interface, out: comtypes.hand_out(out, runtime_core.Runtime()),
    "WinMLEpCatalogCreate": lambda out: comtypes.hand_out(ctypes.addressof(out._obj), _CATALOG),
    "WinMLEpCatalogRelease": lambda catalog: None,
    "WinMLEpCatalogEnumProviders": _list_providers,
    "WinMLEpGetNameSize": lambda handle, out: _set(out, len(_listed(handle)[0]) + 1),
    "WinMLEpGetName": lambda handle, size, text, used: setattr(text, "value", _listed(handle)[0].encode()),
    "WinMLEpGetReadyState": lambda handle, out: _set(out, _READY if _listed(handle)[1] else _NOT_PRESENT),
    "DXCoreCreateAdapterFactory": lambda interface, out: _set(out, ctypes.addressof(_FACTORY)),
    "GetFileAttributesW": lambda path: 0 if Path(path).exists() else 0xFFFFFFFF,
    "GetModuleHandleW": lambda name: None,
    "FormatMessageW": lambda *arguments: 0,
}


class _Library:
    def __init__(self, name, **options):
        pass

    def __getattr__(self, name):
        setattr(self, name, lambda *arguments: _EXPORTS[name](*arguments) or 0)
        return getattr(self, name)


def import_wheel():
    ctypes.WinDLL = ctypes.OleDLL = _Library
    ctypes.WINFUNCTYPE, ctypes.HRESULT = ctypes.CFUNCTYPE, ctypes.c_int32
    ctypes.windll = SimpleNamespace(kernel32=_Library("kernel32"))
    ctypes.get_last_error = lambda: 0
    for name in ("hashlib", "importlib.metadata"):  # The wheel imports them, and they look at the platform.
        importlib.import_module(name)
    platform, sys.platform = sys.platform, "win32"
    try:
        importlib.import_module("windowsml.runtime")
    finally:
        sys.platform = platform
