import numpy as np


def forecast(run):
    history = np.sin(np.arange(32, dtype=np.float32))[None]
    state = run("encoder.onnx", {"history": history}, device="cpu")["state"]
    values = []
    for _ in range(5):
        state = run("step.onnx", {"state": state})["next"]
        values.append(float(state[0, 0]))
    return values
