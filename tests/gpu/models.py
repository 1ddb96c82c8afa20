"""The benchmark's networks with seeded weights, and their export, with no package but PyTorch and NumPy."""

import contextlib
import importlib
import importlib.util
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

VISION = {
    "resnet18": "resnet",
    "squeezenet1_1": "squeezenet",
    "mobilenet_v2": "mobilenetv2",
    "googlenet": "googlenet",
    "inception_v3": "inception",
}
"""The file of torchvision's that defines each."""
MODELS = ["minilm", *VISION]
VOCABULARY, TOKENS, WIDTH, HEADS = 30522, 128, 384, 12


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in ("query", "key", "value"))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.attention_norm = nn.LayerNorm(WIDTH, eps=1e-12)
        self.feed = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.feed_norm = nn.LayerNorm(WIDTH, eps=1e-12)

    def forward(self, x: Tensor, bias: Tensor) -> Any:
        query, key, value = (each(x).view(1, TOKENS, HEADS, -1).transpose(1, 2) for each in self.projections)
        heads = nn.functional.scaled_dot_product_attention(query, key, value, bias)
        x = self.attention_norm(x + self.merge(heads.transpose(1, 2).reshape(1, TOKENS, WIDTH)))
        return self.feed_norm(x + self.feed(x))


class MiniLm(nn.Module):
    """BERT at the sizes of all-MiniLM-L6-v2, for one sequence."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.segments = nn.Embedding(2, WIDTH)
        self.positions = nn.Parameter(torch.randn(TOKENS, WIDTH))
        self.norm = nn.LayerNorm(WIDTH, eps=1e-12)
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(6))

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Any:
        x = self.norm(self.words(input_ids) + self.segments(token_type_ids) + self.positions)
        bias = (1 - attention_mask.view(1, 1, 1, TOKENS).to(x.dtype)) * -10000
        for layer in self.layers:
            x = layer(x, bias)
        return x


def made_up_module(name: str, **contents: object) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(contents)
    return module


def vision_file(bundle: Path, name: str) -> ModuleType:
    """Imports it from the bundle, under a name that no installed torchvision answers to."""
    package = "bundled_torchvision"
    for module in (
        made_up_module(package, __path__=[str(bundle / "torchvision")]),
        # The real ones need Pillow, and add nothing to these networks.
        made_up_module(f"{package}.utils", _log_api_usage_once=lambda _: None, _make_ntuple=None),
        made_up_module(f"{package}.transforms._presets", ImageClassification=object),
    ):
        sys.modules.setdefault(module.__name__, module)
    return importlib.import_module(f"{package}.models.{name}")


def build(name: str, bundle: Path) -> tuple[nn.Module, dict[str, Tensor]]:
    """The network, and its inputs in the order of its arguments."""
    torch.manual_seed(0)
    if name == "minilm":
        inputs = {
            "input_ids": torch.randint(VOCABULARY, (1, TOKENS)),
            "attention_mask": (torch.arange(TOKENS) < TOKENS - 3).long()[None],
            "token_type_ids": torch.randint(2, (1, TOKENS)),
        }
        return MiniLm().eval(), inputs
    options = {"aux_logits": False, "init_weights": False} if name in {"googlenet", "inception_v3"} else {}
    net = getattr(vision_file(bundle, VISION[name]), name)(**options)
    side = 299 if name == "inception_v3" else 224
    # Without these weights and real statistics, the outputs hardly depend on the input.
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    torch.optim.swa_utils.update_bn([torch.randn(2, 3, side, side)], net)
    return net.eval(), {"input": torch.randn(1, 3, side, side)}


@contextlib.contextmanager
def onnx_or_a_substitute() -> Iterator[None]:
    """The TorchScript exporter writes the bytes itself, and needs `onnx` only to search them for
    onnxscript functions. These networks have none, so a parser that finds no node does as well."""
    if importlib.util.find_spec("onnx"):
        yield
        return
    empty = SimpleNamespace(graph=SimpleNamespace(node=[]))
    sys.modules["onnx"] = made_up_module("onnx", load_model_from_string=lambda _: empty)
    try:
        yield
    finally:
        del sys.modules["onnx"]


def export(net: nn.Module, inputs: dict[str, Tensor], path: Path, open_batch: bool = False) -> None:
    with onnx_or_a_substitute(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            net,
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes={name: {0: "batch"} for name in inputs} if open_batch else None,
            opset_version=17,
            dynamo=False,
        )
