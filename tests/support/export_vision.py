"""Run by real_models.py in the exporter's environment: export_vision.py REPOSITORY OUT.onnx"""

import sys

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import AutoModel, ResNetConfig, ResNetForImageClassification

# transformers' ResNet has timm's layers under other names.
TIMM_NAMES = {
    "resnet.embedder.embedder.convolution": "conv1",
    "resnet.embedder.embedder.normalization": "bn1",
    **{f"resnet.encoder.stages.{n}.layers": f"layer{n + 1}" for n in range(4)},
    "shortcut.convolution": "downsample.0",
    "shortcut.normalization": "downsample.1",
    **{f"layer.{n}.convolution": f"conv{n + 1}" for n in range(2)},
    **{f"layer.{n}.normalization": f"bn{n + 1}" for n in range(2)},
    "classifier.1": "fc",
}


def timm_name(name):
    for ours, theirs in TIMM_NAMES.items():
        name = name.replace(ours, theirs)
    return name


def resnet18(repository):
    config = ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000)
    model, weights = ResNetForImageClassification(config), load_file(hf_hub_download(repository, "model.safetensors"))
    model.load_state_dict({name: weights[timm_name(name)] for name in model.state_dict()})
    return model


repository, path = sys.argv[1:]
from_timm = repository.startswith("timm/")
torch.onnx.export(
    (resnet18(repository) if from_timm else AutoModel.from_pretrained(repository)).eval(),
    (torch.zeros(1, 3, 224, 224),),
    path,
    input_names=["pixel_values"],
    output_names=["logits"] if from_timm else ["last_hidden_state", "pooler_output"],
    dynamic_axes={"pixel_values": {0: "batch", 2: "height", 3: "width"}},
    opset_version=18,
    dynamo=False,
)
