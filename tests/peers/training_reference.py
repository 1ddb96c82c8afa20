"""Train small networks with PyTorch, and store each model, its batches and its final weights.

The settings are repeated in tests/gradients/pytorch.rs.
"""

import argparse
import copy
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

STEPS = 100
BATCHES = 4
BATCH = 12
CLASSES = 5
VOCABULARY = 11

LOSSES: dict[str, nn.Module] = {"cross-entropy": nn.CrossEntropyLoss(), "mse": nn.MSELoss()}
OPTIMIZERS: dict[str, Callable[[Iterable[Tensor]], torch.optim.Optimizer]] = {
    "sgd": lambda weights: torch.optim.SGD(weights, lr=0.02, momentum=0.9),
    "adam": lambda weights: torch.optim.Adam(weights, lr=0.001),
}


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(9, 24), nn.ReLU(), nn.Linear(24, 17), nn.Tanh(), nn.Linear(17, CLASSES))


def cnn() -> nn.Module:
    """A fresh BatchNorm's scale equals its variance, so the exporter stores the two as one."""
    return nn.Sequential(
        nn.Conv2d(2, 6, 3, padding=1),
        nn.BatchNorm2d(6),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(6, 8, 3, stride=2, padding=1, groups=2),
        nn.SiLU(),
        nn.AvgPool2d(2, stride=1),
        nn.Flatten(),
        nn.Linear(8 * 2 * 2, CLASSES),
    )


class Attention(nn.Module):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.before = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.after = nn.Sequential(nn.LayerNorm(width), nn.GELU())
        self.head = nn.Linear(width, CLASSES)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        queries, keys, values = self.project(self.before(x)).chunk(3, dim=-1)
        mixed = (queries @ keys.transpose(1, 2) / 3).softmax(-1) @ values
        logits: Tensor = self.head(self.after(x + mixed).mean(1))
        return logits


def save(path: Path, tensors: Iterable[tuple[str, Tensor]]) -> None:
    arrays = {name: tensor.detach().numpy() for name, tensor in tensors}
    np.savez(path, allow_pickle=False, **arrays)


def store(folder: Path, name: str, network: nn.Module, inputs: Tensor) -> None:
    # Evaluation mode freezes BatchNorm's statistics. Folding would merge and rename the weights.
    network.eval()
    torch.onnx.export(
        network,
        (inputs[0, :1],),
        folder / f"{name}.onnx",
        input_names=["x"],
        dynamic_axes={"x": {0: "batch"}},
        do_constant_folding=False,
        opset_version=17,
        dynamo=False,
    )
    labels = {
        "cross-entropy": torch.randint(CLASSES, (BATCHES, BATCH)),
        "mse": torch.randn(BATCHES, BATCH, CLASSES),
    }
    for loss_name, loss in LOSSES.items():
        batches = list(zip(inputs, labels[loss_name], strict=True))
        for number, (x, label) in enumerate(batches):
            save(folder / f"{name}.{loss_name}.{number}.npz", [("x", x), ("label", label)])
        for optimizer_name, make_optimizer in OPTIMIZERS.items():
            trained = copy.deepcopy(network)
            optimizer = make_optimizer(trained.parameters())
            for step in range(STEPS):
                x, label = batches[step % BATCHES]
                optimizer.zero_grad()
                loss(trained(x), label).backward()
                optimizer.step()
            save(folder / f"{name}.{loss_name}.{optimizer_name}.npz", trained.named_parameters())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    store(folder, "mlp", mlp(), torch.randn(BATCHES, BATCH, 9))
    store(folder, "cnn", cnn(), torch.randn(BATCHES, BATCH, 2, 10, 10))
    store(folder, "attention", Attention(), torch.randint(VOCABULARY, (BATCHES, BATCH, 6)))


if __name__ == "__main__":
    main()
