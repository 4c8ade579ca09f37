"""onnxruntime-genai's own loop on the WebGPU provider, with its shared cache buffer: what a Windows ML app runs."""

from parity.targets.genai.target import GenaiTarget

TARGET = GenaiTarget
