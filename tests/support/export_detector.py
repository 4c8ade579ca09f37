"""Writes a small detector with each of PyTorch's exporters, into the working folder. It needs torch and onnxscript."""

import torch
from torch import nn
from torch.nn import functional


class Neck(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)

    def forward(self, x):
        f = self.conv(x)
        return functional.avg_pool2d(f, 3, 2)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.Sequential(Neck())

    def forward(self, x):
        return self.stages(x).sigmoid()


if __name__ == "__main__":
    model = Detector().eval()
    example = (torch.randn(1, 3, 12, 12),)
    torch.onnx.export(model, example, "dynamo.onnx", dynamo=True)
    torch.onnx.export(model, example, "torchscript.onnx", dynamo=False, verbose=True)
    torch.onnx.export(model, example, "quiet.onnx", dynamo=False)
