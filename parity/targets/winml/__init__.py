"""Windows ML's Runtime API, in a worker process. Experimental: the API is a pre-release."""

from parity.targets.winml.target import WinMLTarget

TARGET = WinMLTarget
