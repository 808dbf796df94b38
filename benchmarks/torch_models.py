"""Models that are published for PyTorch, and their export to ONNX."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

_TIMM_TO_TRANSFORMERS = {
    r"^conv1": "resnet.embedder.embedder.convolution",
    r"^bn1": "resnet.embedder.embedder.normalization",
    r"^layer(\d)": lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers",
    r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
    r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    r"^fc": "classifier.1",
}


def export(name: str, inputs: Mapping[str, np.ndarray], path: Path) -> None:
    """`name` is that of a function below."""
    arrays = tuple(map(torch.from_numpy, inputs.values()))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(globals()[name]().eval(), arrays, path, input_names=list(inputs), dynamo=False)


def resnet50() -> torch.nn.Module:
    return transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")


def whisper_tiny_encoder() -> torch.nn.Module:
    return transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder


def vit_base() -> torch.nn.Module:
    return transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")


def mobilenet_v2_seeded() -> torch.nn.Module:
    """The real architecture with random weights. Its norms are fitted to noise, so that no layer's values vanish."""
    torch.manual_seed(0)
    model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(num_labels=1001))
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.normal_(layer.bias, 1.0, 0.1)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def resnet18() -> torch.nn.Module:
    """timm's weights in transformers' modules, which have the same layers and need no torchvision."""
    sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(layer_type="basic", **sizes))
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    for pattern, replacement in _TIMM_TO_TRANSFORMERS.items():
        weights = {re.sub(pattern, replacement, name): tensor for name, tensor in weights.items()}
    model.load_state_dict(weights)
    return model


def dinov2_small() -> torch.nn.Module:
    return transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")


def distilbert() -> torch.nn.Module:
    return transformers.DistilBertModel.from_pretrained("distilbert/distilbert-base-uncased")


def wav2vec2_base() -> torch.nn.Module:
    return transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
