"""Choosing exactly one provider and device. The runtime's own defaults fall to the CPU silently."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from typing import Any

import onnxruntime as ort
import webgpu_options
from adapters import HARDWARE_FIX, Adapters
from serving import WorkerUnavailableError
from sources import CPU, PYPI, WEBGPU, WINML, Offer, Sources

_KINDS = ("npu", "gpu", "cpu")
# ONNX's encoding of a model that is one Identity node, for asking the runtime what a policy picks.
_IDENTITY = bytes.fromhex(
    "08083a370a100a017812017922084964656e746974791201675a0f0a0178120a0a08080112040a020801"
    "620f0a0179120a0a08080112040a02080142021011"
)


@dataclass(frozen=True)
class Provider:
    offer: Offer
    adapters: Adapters | None = None  # WebGPU's.
    policy: str | None = None

    @property
    def name(self) -> str:
        return self.offer.provider

    def attach(self, options: Any, provider_options: dict[str, str]) -> None:
        """Adds this provider, with its own options, to a session's options."""
        if self.adapters:
            provider_options = self.adapters.options(provider_options)
        if self.policy:
            options.set_provider_selection_policy(_policy(self.policy))
            for key, value in provider_options.items():
                options.add_session_config_entry(f"ep.{self.name.lower()}.{key}", value)
        elif self.offer.options is not None:
            options.add_provider(self.name, {**self.offer.options, **provider_options})
        elif self.name != CPU:
            options.add_provider_for_devices([self.offer.device], provider_options)

    def described(self, provider_options: dict[str, str]) -> dict[str, Any]:
        """The provider's source, device and versions. Raises if these options leave it no fitting adapter."""
        offer = self.offer
        own = {offer.package: offer.version} if offer.source == PYPI else {f"{self.name}@{offer.source}": offer.version}
        facts = {
            "provider": self.name,
            "source": offer.source,
            "package": offer.package,
            "library": offer.library,
            "device": offer.described(),
            "adapters": self.adapters.require(provider_options) if self.adapters else [],
            "adapter_by_index": "adapterIndex" in provider_options,
            "versions": {"onnxruntime": ort.__version__, **own},
        }
        if provider_options and self.name == WEBGPU:
            facts["option_names"] = webgpu_options.names_in(offer.library)
        return facts


CPU_PROVIDER = Provider(Offer(CPU, PYPI, "onnxruntime", ort.__version__, "cpu"))


def choose(settings: dict[str, Any], sources: Sources) -> Provider:
    """The provider and device that `settings` ask for.

    `settings` has the fields of `Selection` in parity/targets/selection.py, and says where the software adapters lie.
    """
    if settings["provider"] == CPU:
        return CPU_PROVIDER
    if settings["provider"]:
        _add_one(settings, sources)
    else:
        add_all(settings, sources)
    adapters = Adapters(settings, sources.offers)
    offers = [as_really_run(each, adapters) for each in sources.offers]  # This also settles Vulkan's driver.
    policy = settings["policy"]
    offer = _picked_by_policy(policy, sources.offers) if policy else _picked(settings, offers, sources)
    return Provider(offer, adapters if offer.provider == WEBGPU else None, policy)


def add_all(settings: dict[str, Any], sources: Sources) -> None:
    sources.add_built_in()
    sources.add_packages()
    sources.add_catalog(install=settings["install"])


def _add_one(settings: dict[str, Any], sources: Sources) -> None:
    """Registers the named provider from the named source, or else from the first source that has it."""
    name = settings["provider"]
    source = settings["source"]
    if source not in (None, PYPI, WINML):
        sources.add_library(name, settings["library"], source, source)
    if source in (None, PYPI):
        sources.add_packages(settings["alias"])
        sources.add_built_in(name.lower())
    if source == WINML or (source is None and not sources.offers):
        sources.add_catalog(name.lower(), install=settings["install"])


def as_really_run(offer: Offer, adapters: Adapters) -> Offer:
    """The offer, with WebGPU's kind set by the adapter that Dawn finds, whatever the runtime lists it under."""
    if offer.provider != WEBGPU:
        return offer
    return replace(offer, kind="cpu" if all(each["software"] for each in adapters.found({})) else "gpu")


def _picked(settings: dict[str, Any], offers: list[Offer], sources: Sources) -> Offer:
    name = settings["provider"]
    kind = settings["device"]
    luid = settings["luid"]
    if name:
        offers = [offer for offer in offers if offer.provider.lower() == name.lower()]
    else:  # A name with a dot, such as OpenVINOExecutionProvider.AUTO, stands for several devices at once.
        offers = [offer for offer in offers if "." not in offer.provider]
    if not offers:
        raise _absent(settings, sources)
    fitting = [
        offer for offer in offers if kind in (None, "auto", offer.kind) and luid in (None, offer.described()["luid"])
    ]
    if not fitting:
        raise _no_such_device(name, kind, luid)
    return min(fitting, key=_preference)


def _preference(offer: Offer) -> tuple[int, bool]:
    """Sorts an NPU before a GPU before the CPU. On a GPU WebGPU comes first, and on the CPU the CPU provider."""
    preferred = {"gpu": WEBGPU, "cpu": CPU}.get(offer.kind)
    return _KINDS.index(offer.kind), offer.provider != preferred


def _no_such_device(name: str | None, kind: str, luid: str | None) -> WorkerUnavailableError:
    if name == WEBGPU and not luid:
        return WorkerUnavailableError(
            "no-adapter", f"WebGPU has no {kind.upper()} adapter on this machine.", HARDWARE_FIX
        )
    wanted = f"the device with the LUID {luid}" if luid else f"any {kind.upper()}"
    message = f"{name} does not offer {wanted} here." if name else f"No provider offers {wanted} here."
    return WorkerUnavailableError("no-provider", message, "See what this machine has: parity doctor --list-device")


def _absent(settings: dict[str, Any], sources: Sources) -> WorkerUnavailableError:
    """The error for a provider that no source offers."""
    name = settings["provider"]
    source = settings["source"]
    # That Windows ML's catalog as a whole cannot be read matters only if it was asked for.
    absences = [each for each in sources.absences if each.provider or each.source != WINML or source == WINML]
    if absences:
        fix = absences[0].fix
        if absences[0].source == PYPI and settings["other_package"]:
            fix += f" Or try {settings['other_package']}, in an environment of its own, with --native-python."
        return WorkerUnavailableError("no-provider", absences[0].why, fix)
    if source not in (None, PYPI, WINML):
        offered = ", ".join(dict.fromkeys(offer.provider for offer in sources.offers))
        return WorkerUnavailableError(
            "no-provider", f"{source} offers {offered}, and not {name}.", "Name that provider."
        )
    where = "is not in Windows ML's catalog for this machine" if source == WINML else "is not installed"
    return WorkerUnavailableError("no-provider", f"{name} {where}.", _how_to_install(settings))


def _how_to_install(settings: dict[str, Any]) -> str:
    ways = []
    if settings["package"]:
        ways.append(f"{sys.executable} -m pip install {settings['package']}")
    if settings["other_package"]:
        ways.append(f"install {settings['other_package']} in an environment of its own, and use --native-python")
    on_windows = sys.platform == "win32"
    if on_windows and settings["source"] != WINML:
        ways.append(f"take it from Windows ML: pip install windowsml, then --ep {settings['alias']}@winml")
    return "; or ".join(ways) or "See what this machine has: parity doctor --list-ep"


def _policy(name: str) -> Any:
    return getattr(ort.OrtExecutionProviderDevicePolicy, name.upper())


def _picked_by_policy(policy: str, offers: list[Offer]) -> Offer:
    options = ort.SessionOptions()
    options.set_provider_selection_policy(_policy(policy))
    session = ort.InferenceSession(_IDENTITY, options, enable_fallback=False)
    own = [offer for offer in offers if offer.provider == session.get_providers()[0]]
    # The runtime names the provider alone. Its device is the first of the kinds that the policy looks for.
    kinds = {"prefer_gpu": ("gpu",), "max_performance": ("gpu",), "prefer_cpu": (), "default": ()}.get(policy, ("npu",))
    return next((offer for kind in (*kinds, "cpu") for offer in own if offer.kind == kind), own[0])
