"""Exports architectures of transformers and timm with random weights: export_architectures.py FOLDER [NAME...]

Each becomes FOLDER/NAME/model.onnx, with its inputs in inputs.npz. A NAME that ends in .dynamo goes through PyTorch's
newer exporter. Needs torch, transformers, timm and onnxscript.
"""

import multiprocessing
import sys
import traceback
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
import transformers

LAYERS = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 512}
TEXT = {**LAYERS, "vocab_size": 2000, "use_cache": False, "pad_token_id": 0}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 32}
PAIR = {"d_model": 128, "vocab_size": 2000, "use_cache": False, "pad_token_id": 0} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 512))
}
SPEECH = {**LAYERS, "conv_dim": [64] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
VOCODER = {"upsample_initial_channel": 128, "initializer_range": 0.05}
MOBILE = {"hidden_sizes": [64, 80, 96], "neck_hidden_sizes": [16, 16, 24, 48, 64, 80, 320], "expand_ratio": 2.0}
RECURRENT = {"hidden_size": 64, "num_hidden_layers": 2, "vocab_size": 2000, "use_cache": False}
WINDOWS = {"embed_dim": 48, "depths": [2, 2], "num_heads": [3, 6]}
DEPTH = {**LAYERS, "image_size": 128, "num_hidden_layers": 4, "backbone_out_indices": [0, 1, 2, 3]}
DEPTH |= {"neck_hidden_sizes": [16, 32, 64, 64], "fusion_hidden_size": 32, "initializer_range": 0.06}


def tokens():
    mask = torch.ones(2, 40, dtype=torch.int64)
    mask[1, 30:] = 0
    return {"input_ids": torch.randint(3, 2000, (2, 40)), "attention_mask": mask}


def few_tokens():
    return {"input_ids": torch.randint(3, 2000, (1, 12))}


def token_pairs():
    return {**tokens(), "decoder_input_ids": torch.randint(3, 2000, (2, 8))}


def floats(name, *shape):
    return lambda: {name: torch.randn(*shape)}


def image(size=224):
    return floats("pixel_values", 1, 3, size, size)


def speech_and_tokens():
    return {"input_features": torch.randn(2, 80, 400), **{f"decoder_{name}": each for name, each in tokens().items()}}


# The class, its inputs, and how its configuration differs from the default.
TRANSFORMERS = {
    "bert": ("BertModel", tokens, TEXT),
    "roberta": ("RobertaModel", tokens, TEXT),
    "distilbert": ("DistilBertModel", tokens, {**TEXT, "hidden_dim": 512}),
    "albert": ("AlbertModel", tokens, TEXT),
    "mpnet": ("MPNetModel", tokens, TEXT),
    "deberta-v2": ("DebertaV2Model", tokens, {**TEXT, "relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
    "modernbert": ("ModernBertModel", tokens, TEXT),
    "gpt2": ("GPT2LMHeadModel", tokens, TEXT),
    "gpt-neox": ("GPTNeoXForCausalLM", tokens, TEXT),
    "llama": ("LlamaForCausalLM", tokens, DECODER),
    "qwen3": ("Qwen3ForCausalLM", tokens, DECODER),
    "gemma2": ("Gemma2ForCausalLM", tokens, DECODER),
    "t5": ("T5Model", token_pairs, {**TEXT, "d_kv": 32, "d_ff": 512, "num_decoder_layers": 2}),
    "bart": ("BartModel", token_pairs, PAIR),
    "whisper": ("WhisperModel", speech_and_tokens, {**PAIR, "max_source_positions": 200}),
    "wav2vec2": ("Wav2Vec2Model", floats("input_values", 1, 16000), SPEECH),
    "hifigan": ("SpeechT5HifiGan", floats("spectrogram", 1, 48, 80), VOCODER),
    "vit": ("ViTModel", image(), LAYERS),
    "clip-vision": ("CLIPVisionModel", image(), LAYERS),
    "dinov2": ("Dinov2Model", image(), LAYERS),
    "yolos": ("YolosForObjectDetection", image(), {**LAYERS, "image_size": [256, 320]}),
    "swin": ("SwinModel", image(), WINDOWS),
    "segformer": ("SegformerForSemanticSegmentation", image(), {"depths": [1, 1, 1, 1]}),
    "mobilevit": ("MobileViTModel", image(256), {**MOBILE, "initializer_range": 0.15}),
    "electra": ("ElectraForMaskedLM", tokens, TEXT),
    "mobilebert": ("MobileBertModel", tokens, {**TEXT, "embedding_size": 64, "intra_bottleneck_size": 64}),
    "convbert": ("ConvBertModel", tokens, {**TEXT, "embedding_size": 128}),
    "roformer": ("RoFormerModel", tokens, TEXT),
    "esm": ("EsmModel", tokens, {**TEXT, "position_embedding_type": "rotary"}),
    "bloom": ("BloomForCausalLM", tokens, TEXT),
    "opt": ("OPTForCausalLM", tokens, {**TEXT, "ffn_dim": 512, "word_embed_proj_dim": 128}),
    "phi3": ("Phi3ForCausalLM", tokens, {**TEXT, "eos_token_id": 2}),
    "gptj": ("GPTJForCausalLM", tokens, {**TEXT, "rotary_dim": 16}),
    "gemma3": ("Gemma3ForCausalLM", tokens, DECODER),
    "lfm2": ("Lfm2ForCausalLM", tokens, {**DECODER, "layer_types": ["conv", "full_attention"]}),
    "mamba": ("MambaForCausalLM", few_tokens, RECURRENT),
    "rwkv": ("RwkvForCausalLM", few_tokens, RECURRENT),
    "m2m": ("M2M100Model", token_pairs, PAIR),
    "wavlm": ("WavLMModel", floats("input_values", 1, 12000), SPEECH),
    "ast": ("ASTModel", floats("input_values", 1, 100, 128), {**LAYERS, "max_length": 100}),
    "beit": ("BeitModel", image(), {**LAYERS, "use_relative_position_bias": True}),
    "siglip": ("SiglipVisionModel", image(), LAYERS),
    "swinv2": ("Swinv2Model", image(), WINDOWS),
    "glpn": ("GLPNForDepthEstimation", image(128), {"depths": [1, 1, 1, 1]}),
    "dpt": ("DPTForDepthEstimation", image(128), DEPTH),
    "swin2sr": ("Swin2SRForImageSuperResolution", image(32), {"embed_dim": 24, "depths": [2], "num_heads": [3]}),
    "patchtst": ("PatchTSTModel", floats("past_values", 2, 32, 1), {}),
}
TIMM = {
    "convnext": "convnext_atto",
    "edgenext": "edgenext_xx_small",
    "levit": "levit_128s",
    "resnet": "resnet10t",
    "mobilenet-v3": "mobilenetv3_small_100",
    "efficientnet": "efficientnet_lite0",
    "regnet": "regnety_002",
    "ghostnet": "ghostnet_050",
    "poolformer": "poolformer_s12",
    "repvit": "repvit_m0_9",
    "convnext-v2": "convnextv2_atto",
    "fastvit": "fastvit_t8",
    "xcit": "xcit_nano_12_p16_224",
    "efficientvit": "efficientvit_b0",
    "mobilevit-v2": "mobilevitv2_050",
    "pvt": "pvt_v2_b0",
    "coat": "coat_lite_tiny",
    "rexnet": "rexnet_100",
    "sknet": "skresnet18",
    "mobilenet-v4": "mobilenetv4_conv_small_050",
    "pit": "pit_ti_224",
    "starnet": "starnet_s050",
}
# The opset for the newer exporter. From 23 on it writes Attention and RMSNormalization as one node each.
DYNAMO = dict.fromkeys("bert t5 vit gpt2 wav2vec2 convnext gemma3 dpt".split(), 20)
DYNAMO |= dict.fromkeys("llama whisper swin deberta-v2 segformer levit mamba efficientvit".split(), 23)


class Outputs(torch.nn.Module):
    """Takes the inputs by position, and gives the first two tensors that the model returns."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        given = self.model(**dict(zip(self.names, inputs, strict=True)))
        return given if torch.is_tensor(given) else tuple(each for each in given.values() if torch.is_tensor(each))[:2]


def built(name):
    if name in TIMM:
        return timm.create_model(TIMM[name]), floats("x", 1, 3, 224, 224)()
    class_name, inputs, changes = TRANSFORMERS[name]
    kind = getattr(transformers, class_name)
    return kind(kind.config_class(**changes)), inputs()


def made_plain(model):
    """The quantiser wants each weight and bias as a constant of its own, and the exporter merges equal ones."""
    for module in model.modules():
        for name in list(getattr(module, "parametrizations", ())):
            torch.nn.utils.parametrize.remove_parametrizations(module, name)
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.Conv2d):
            for each in (each for each in module.parameters() if each.ndim == 1):
                each.data += 0.01 * torch.randn_like(each)
    return model


def export(folder):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    name, dynamo, path = folder.stem, folder.suffix == ".dynamo", folder / "model.onnx"
    try:
        model, inputs = built(name)
        folder.mkdir(parents=True, exist_ok=True)
        wrapped = Outputs(made_plain(model), list(inputs)).eval()
        torch.onnx.export(
            wrapped,
            (*inputs.values(),),
            path,
            input_names=list(inputs),
            opset_version=DYNAMO[name] if dynamo else 18,
            dynamo=dynamo,
            external_data=False,
            verbose=False,
        )
        exported = onnx.load(path)
        exported.graph.ClearField("value_info")  # The quantiser transposes weights, and leaves their shapes here.
        onnx.save(exported, path)
        np.savez(folder / "inputs.npz", **{name: each.numpy() for name, each in inputs.items()})
    except Exception:  # The exporter lags behind the libraries. The benchmark counts what it was given.
        print(f"{folder.name} was not exported:", traceback.format_exc()[-600:], flush=True)


if __name__ == "__main__":
    names = sys.argv[2:] or [*(f"{name}.dynamo" for name in DYNAMO), *TIMM, *TRANSFORMERS]
    folders = [Path(sys.argv[1], name) for name in names]
    with multiprocessing.Pool() as pool:
        pool.map(export, [folder for folder in folders if not (folder / "inputs.npz").exists()], chunksize=1)
