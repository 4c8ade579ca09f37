import numpy as np


def classify(run):
    counts = np.zeros((1, 64), np.float32)
    for word in ("parity", "checks", "whole", "pipelines"):
        letters = np.array([ord(letter) for letter in word])  # int64 in CPython, int32 in Pyodide
        code = (letters * 31 ** np.arange(len(word))).sum()
        counts[0, code % 61] += 1
    return run("scorer.onnx", {"counts": counts})["scores"]
