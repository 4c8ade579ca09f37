"""onnxruntime-web in a browser."""

from parity.targets.web.target import WebTarget

TARGET = WebTarget
