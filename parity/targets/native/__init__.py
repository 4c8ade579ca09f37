"""A native execution provider, in a worker process."""

from parity.targets.native.target import NativeTarget

TARGET = NativeTarget
