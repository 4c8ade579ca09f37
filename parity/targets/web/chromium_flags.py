"""The flags that give Chromium WebGPU as users have it, beside those that Playwright passes."""

from __future__ import annotations

import sys

from parity.targets.software import LAVAPIPE, SYSTEM, AdapterSetup, may_have_gpu
from parity.targets.web import on_lavapipe

_DISABLED_FEATURES = (
    # Chromium starts renderers for its own toolbar in every context, which doubles the cost of a fresh page.
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,WebUIReloadButton,PreloadTopChromeWebUI",
    # The flag replaces Playwright's own, so what matters of that is repeated: no calls home, and no surprises.
    "AimEnabled,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PreconnectToSearch,Translate",
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,PaintHolding",
    "HttpsFirstBalancedModeAutoEnable,TcpPortRandomizationWin,msForceBrowserSignIn,SpareRendererForSitePerProcess",
)
_ALWAYS = (
    f"--disable-features={','.join(_DISABLED_FEATURES)}",
    # The first flag admits software adapters. It also turns on experimental features, for which the runtime has other
    # kernels than any user runs, so the next two turn those off again.
    "--enable-unsafe-webgpu",
    "--disable-dawn-features=allow_unsafe_apis",
    "--disable-blink-features=WebGPUExperimentalFeatures",
    "--enable-webgpu-developer-features",  # Names the adapter in full.
    "--enable-unsafe-swiftshader",
    "--disable-gpu-process-crash-limit",
    "--disable-quic",
    # On NVIDIA, Linux hides float16 by default. With a cache of shaders, a fresh page would not compile its own.
    "--enable-dawn-features=vulkan_enable_f16_on_nvidia,disable_blob_cache",
)
# For a browser that shows parity's own pages: it can reach no others.
ONLY_LOOPBACK = ("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
# By default V8 spends many seconds optimising the runtime's set-up code, and slows its first run to learn what to
# inline. Hot kernels are still optimised. With `gc`, a page can give back the buffer that it read the weights into.
QUICK_START = "--js-flags=--wasm-tiering-budget=1000000000 --no-wasm-inlining --expose-gc"


def launch_flags(setup: AdapterSetup, *, headed: bool = False) -> list[str]:
    flags = list(_ALWAYS)
    if setup != SYSTEM:
        flags.append("--use-webgpu-adapter=swiftshader")
    elif sys.platform == "linux" and may_have_gpu():
        # Without these, Chromium on Linux silently takes SwiftShader.
        flags += ["--enable-features=Vulkan", "--use-angle=vulkan"]
        if not headed:
            flags.append("--disable-vulkan-surface")
    if setup.name == LAVAPIPE.name:
        flags += on_lavapipe.FLAGS
    return flags
