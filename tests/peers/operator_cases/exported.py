"""A small decoder with a cache, as PyTorch exports it and as onnxruntime's optimiser then saves it."""

import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn import functional

from . import Case, Iterator, Rng, floats

WIDTH, HEADS, KEY_HEADS, SIZE = 16, 4, 2, 4


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.RMSNorm(WIDTH, 1e-5), nn.LayerNorm(WIDTH)])
        self.projection = nn.Linear(WIDTH, (HEADS + 2 * KEY_HEADS) * SIZE)
        self.layers = nn.Sequential(nn.Linear(WIDTH, 24), nn.GELU(), nn.Linear(24, WIDTH), nn.SiLU())

    def forward(self, x: Tensor, is_real: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        heads = self.projection(self.norms[0](x)).unflatten(2, (-1, SIZE)).transpose(1, 2)
        query, key, value = heads.split([HEADS, KEY_HEADS, KEY_HEADS], 1)
        keys, values = torch.cat([keys, key], 2), torch.cat([values, value], 2)
        places = torch.arange(keys.shape[2])
        is_seen = (places <= places[-x.shape[1] :, None]) & is_real[:, None, None]
        query = functional.scaled_dot_product_attention(query, keys, values, is_seen, enable_gqa=True)
        query = functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        return self.layers(self.norms[1](x + query.transpose(1, 2).flatten(2))), keys, values


def step(rng: Rng, batch: int, tokens: int, past: int) -> dict[str, np.ndarray]:
    """The first sequence starts with padding."""
    is_real = np.ones((batch, past + tokens), bool)
    is_real[0, :2] = False
    keys, values = floats(rng, 2, batch, KEY_HEADS, past, SIZE)
    return {"x": floats(rng, batch, tokens, WIDTH), "is_real": is_real, "keys": keys, "values": values}


def export(net: nn.Module, inputs: dict[str, np.ndarray], path: Path) -> None:
    free = torch.export.Dim.DYNAMIC
    shapes = [{0: free, 1: free}] * 2 + [{0: free, 2: free}] * 2
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        example = tuple(map(torch.from_numpy, inputs.values()))
        torch.onnx.export(
            net, example, path, opset_version=23, dynamic_shapes=shapes, external_data=False, verbose=False
        )


def optimise(source: Path, target: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def cases(rng: Rng) -> Iterator[Case]:
    torch.manual_seed(0)
    net = Decoder().eval()
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / name for name in ("exported.onnx", "optimised.onnx")]
        export(net, step(rng, 2, 3, 5), paths[0])
        optimise(*paths)
        models = {path.stem: onnx.load(path) for path in paths}
    assert any(node.op_type == "Attention" for node in models["exported"].graph.node)
    assert any(node.domain == "com.microsoft" for node in models["optimised"].graph.node)

    for sizes in [(2, 6, 0), (3, 2, 4), (1, 1, 9)]:
        inputs = step(rng, *sizes)
        expected = [output.detach().numpy() for output in net(*map(torch.from_numpy, inputs.values()))]
        for name, model in models.items():
            yield Case(f"{name} decoder at {sizes}", model, inputs).expecting(*expected)
