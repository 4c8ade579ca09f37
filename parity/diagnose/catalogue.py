"""The known failures, as data. The most specific come first."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class KnownFailure:
    code: str
    pattern: str
    message: str
    fix: str


CATALOGUE = (
    KnownFailure(
        "no-webgpu",
        r"WebGPU is not supported in current environment",
        "This browser does not offer WebGPU to the page.",
        "Update the browser, and serve the page over HTTPS or from localhost.",
    ),
    KnownFailure(
        "no-adapter",
        r"Failed to get (a Web)?GPU adapter|No supported adapters",
        "WebGPU found no usable GPU.",
        "Install the GPU's driver, or allow a software adapter.",
    ),
    KnownFailure(
        "shader-f16",
        r"requires f16 but the device does not support it|'f16' type used without|extension 'f16' is not allowed",
        "The model computes in float16, and the adapter lacks the feature shader-f16.",
        "Check on a GPU that has it, and ship a float32 model too for devices that do not.",
    ),
    KnownFailure(
        "model-version",
        r"Unsupported model IR version|official support for domain \S+ is till opset",
        "The model is newer than this runtime.",
        "Export it with a lower IR version or opset, or upgrade the runtime.",
    ),
    KnownFailure(
        "unsupported-type",
        r"Provider type for .* is not set|Could not find an implementation for|unsupported data type",
        "The runtime has no kernel for a node's type, not even on the CPU.",
        "Cast to a type that it supports.",
    ),
    KnownFailure(
        "kernel-error",
        r"Non-zero status code returned while running|Kernel \"\[.*failed",
        "A kernel threw.",
        "Check the input shapes. If the CPU runs the same inputs, report it to ONNX Runtime.",
    ),
)
