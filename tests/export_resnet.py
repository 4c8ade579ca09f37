"""Run by real_models.py in the exporter's environment: export_resnet.py REPOSITORY OUT.onnx"""

import sys

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import ResNetConfig, ResNetForImageClassification

# timm's weights in transformers' ResNet, which has the same layers in the same order.
config = ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000)
model, weights = (
    ResNetForImageClassification(config).eval(),
    load_file(hf_hub_download(sys.argv[1], "model.safetensors")),
)
renames = [("resnet.embedder.embedder.convolution", "conv1"), ("resnet.embedder.embedder.normalization", "bn1")]
renames += [(f"resnet.encoder.stages.{n}.layers", f"layer{n + 1}") for n in range(4)] + [("classifier.1", "fc")]
renames += [("shortcut.convolution", "downsample.0"), ("shortcut.normalization", "downsample.1")]
renames += [
    (f"layer.{n}.{ours}", f"{theirs}{n + 1}")
    for n in range(2)
    for ours, theirs in (("convolution", "conv"), ("normalization", "bn"))
]


def timm_name(name):
    for ours, theirs in renames:
        name = name.replace(ours, theirs)
    return name


model.load_state_dict({name: weights[timm_name(name)] for name in model.state_dict()})
torch.onnx.export(
    model,
    (torch.zeros(1, 3, 224, 224),),
    sys.argv[2],
    input_names=["pixel_values"],
    output_names=["logits"],
    dynamic_axes={"pixel_values": {0: "batch", 2: "height", 3: "width"}},
    opset_version=18,
    dynamo=False,
)
