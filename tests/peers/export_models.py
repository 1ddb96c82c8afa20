"""Write ONNX models to a folder: the six of the benchmark, and others from PyTorch's default exporter.

MiniLM and ResNet-18 have their published weights. The rest have seeded ones.
"""

import argparse
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from torch import Tensor, nn


def export_image_model(net: nn.Module, side: int, path: Path, default_exporter: bool) -> None:
    options: dict[str, Any] = {} if default_exporter else {"dynamo": False, "opset_version": 17}
    example = (torch.zeros(1, 3, side, side),)
    torch.onnx.export(net.eval(), example, path, input_names=["input"], verbose=False, **options)


def calibrated(net: nn.Module, side: int) -> nn.Module:
    """Give batch normalisations real statistics; without them the outputs hardly depend on the input."""
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    torch.optim.swa_utils.update_bn([torch.randn(2, 3, side, side)], net)
    return net


def vision(name: str, path: Path, side: int = 224, default_exporter: bool = False) -> None:
    has_side_heads = name in {"googlenet", "inception_v3"}
    options = {"aux_logits": False, "init_weights": False} if has_side_heads else {}
    net = calibrated(torchvision.models.get_model(name, **options), side)
    export_image_model(net, side, path, default_exporter)


def from_timm(name: str, path: Path, pretrained: bool = False) -> None:
    net = timm.create_model(name, pretrained=pretrained)
    export_image_model(net, 224, path, default_exporter=not pretrained)


def minilm(path: Path) -> None:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


class FirstOutput(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        return self.net(input_ids=input_ids, attention_mask=attention_mask)[0]


def text(kind: str, path: Path) -> None:
    """Two small layers, with an open batch size and sequence length."""
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=1000, intermediate_size=256, use_cache=False, **sizes
    )
    net = FirstOutput(transformers.AutoModel.from_config(config)).eval()
    example = (torch.randint(1000, (2, 16)), torch.ones(2, 16, dtype=torch.long))
    dims = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("sequence", max=256)}
    torch.onnx.export(net, example, path, dynamic_shapes=(dims, dims), verbose=False)


def decoder(path: Path) -> None:
    """The layers that segmentation and image-to-image networks add."""
    down = [nn.ReflectionPad2d(1), nn.Conv2d(3, 32, 3, 2), nn.GroupNorm(4, 32), nn.PReLU(32)]
    up = [nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.InstanceNorm2d(16, affine=True), nn.ELU()]
    resize = [nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.Upsample(scale_factor=2)]
    resize += [nn.Upsample(scale_factor=0.7, mode="bilinear", align_corners=True)]
    export_image_model(nn.Sequential(*down, *up, *resize, nn.PixelShuffle(2)), 64, path, True)


MODELS: dict[str, Callable[[Path], None]] = {
    "minilm": minilm,
    "resnet18": partial(from_timm, "resnet18.a1_in1k", pretrained=True),
    "squeezenet1_1": partial(vision, "squeezenet1_1"),
    "mobilenet_v2": partial(vision, "mobilenet_v2"),
    "googlenet": partial(vision, "googlenet"),
    "inception_v3": partial(vision, "inception_v3", side=299),
    "mobilenet_v3": partial(vision, "mobilenet_v3_small", default_exporter=True),
    "shufflenet": partial(vision, "shufflenet_v2_x0_5", default_exporter=True),
    "convnext": partial(from_timm, "convnext_atto"),
    "vit": partial(from_timm, "vit_tiny_patch16_224"),
    "bert": partial(text, "bert"),
    "gpt2": partial(text, "gpt2"),
    "llama": partial(text, "llama"),
    "decoder": decoder,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, write in MODELS.items():
        torch.manual_seed(0)
        write(folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
