"""Choosing a Windows ML execution target. A class of device that is absent is never swapped for another."""

from __future__ import annotations

import ctypes
import uuid
from typing import Any

import windowsml
from serving import WorkerUnavailableError
from windowsml import runtime as winml

CPU = "CPUExecutionProvider"
NOT_FOUND = 0x80070490
_NOT_SUPPORTED = 0x80070032
_ABSENT = (NOT_FOUND, _NOT_SUPPORTED)
_DXCORE_FACTORY = uuid.UUID("78ee5945-c36e-4b13-a669-005dd11c0f06").bytes_le
_DXCORE_ADAPTER = uuid.UUID("f0db4c7f-fe5a-42a2-bd62-f2a6cf6fc83e").bytes_le
_GET_ADAPTER_BY_LUID = 4  # Its place in the factory's table of methods.


def choose(runtime: Any, settings: dict[str, Any]) -> Any:
    """The first of `kinds` that this machine has, with the `provider` and the adapter `luid` where they are given."""
    provider = settings["provider"]
    luid = settings["luid"]
    if provider and not settings["install"]:
        _require_installed(provider)
    refusals = []
    for kind in settings["kinds"]:
        try:
            hardware = _of_kind(runtime, kind) if luid is None else _by_luid(runtime, kind, luid)
            return _pinned(runtime, provider, hardware, exact=luid is not None) if provider else hardware
        except WorkerUnavailableError as refusal:
            refusals.append(refusal)
    raise refusals[-1]


def _of_kind(runtime: Any, kind: str) -> Any:
    if kind == "cpu":
        return runtime.create_cpu_target()
    try:
        return runtime.create_target(winml.ExecutionTargetKind[kind.upper()])
    except winml.WinMLError as error:
        if error.hresult not in _ABSENT:
            raise
        fix = "Install the device's driver, or ask for another class: winml:cpu, winml:gpu or winml:npu"
        raise WorkerUnavailableError(
            "no-adapter", f"Windows ML finds no {kind.upper()} on this machine.", fix
        ) from error


def _by_luid(runtime: Any, kind: str, luid: int) -> Any:
    fix = "`parity doctor --list-device` lists the adapters. A LUID changes when Windows restarts."
    adapter = _dxcore_adapter(luid)
    if not adapter:
        raise WorkerUnavailableError("no-adapter", f"No adapter has the LUID {luid}.", fix)
    target = runtime.create_target_from_adapter(adapter)
    if target.kind.name.lower() != kind:
        raise WorkerUnavailableError("no-adapter", f"The adapter with the LUID {luid} is no {kind.upper()}.", fix)
    return target


def _dxcore_adapter(luid: int) -> int | None:
    """The address of an IDXCoreAdapter. It and its factory live as long as the worker."""
    windows: Any = ctypes
    factory = ctypes.c_void_p()
    adapter = ctypes.c_void_p()
    windows.OleDLL("dxcore").DXCoreCreateAdapterFactory(_DXCORE_FACTORY, ctypes.byref(factory))
    methods = ctypes.cast(factory, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
    by_luid = windows.WINFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 4)(methods[_GET_ADAPTER_BY_LUID])
    by_luid(factory, ctypes.byref(ctypes.c_uint64(luid)), _DXCORE_ADAPTER, ctypes.byref(adapter))
    return adapter.value


def _pinned(runtime: Any, provider: str, hardware: Any, *, exact: bool) -> Any:
    try:
        return runtime.create_ort_execution_target(provider, hardware.kind, hardware if exact else None)
    except winml.WinMLError as error:
        if error.hresult not in _ABSENT:
            raise
        raise no_provider(provider, hardware.kind.name) from error


def no_provider(provider: str, kind: str) -> WorkerUnavailableError:
    message = f"Windows ML has no {provider} for this machine's {kind}."
    return WorkerUnavailableError("no-provider", message, "Leave out --ep, or see `parity doctor --list-ep`.")


def _require_installed(provider: str) -> None:
    """Raises if the provider is not installed, since building a stage would download it unasked."""
    with windowsml.EpCatalog() as catalog:
        for each in catalog.find_all_providers():
            if each.name == provider and each.ready_state == windowsml.EpReadyState.NotPresent:
                fix = "Add --install-ep, which downloads it and accepts its licence."
                raise WorkerUnavailableError("no-provider", f"{provider} is in the catalog, but not installed.", fix)
