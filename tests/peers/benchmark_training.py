"""Time a training step of a 64-64-10 MLP at batch 32 in Anabranch, JAX and PyTorch, in turns.

Each takes plain SGD steps on the same shuffled digits. JAX compiles the whole loop with `lax.scan`,
over batches that are stacked beforehand; Anabranch shuffles and gathers its own as it goes.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from torch import nn

BATCH = 32
BATCHES = 56
RATE = 0.1
EPOCHS = 200

Timer = Callable[[], tuple[float, float]]
"""Trains from the start, and gives the microseconds of a step and the last epoch's mean loss."""


def shuffled(epochs: int) -> NDArray[Any]:
    rng = np.random.default_rng(0)
    return np.stack([rng.permutation(BATCH * BATCHES) for _ in range(epochs)]).reshape(-1, BATCH)


def network() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def in_jax(x: NDArray[Any], labels: NDArray[Any]) -> Timer:
    def loss(weights: Any, batch: Any) -> Any:
        hidden = jax.nn.relu(batch[0] @ weights[0] + weights[1])
        scores = jax.nn.log_softmax(hidden @ weights[2] + weights[3])
        return -jnp.take_along_axis(scores, batch[1][:, None], 1).mean()

    def step(weights: Any, batch: Any) -> Any:
        value, gradients = jax.value_and_grad(loss)(weights, batch)
        return [w - RATE * g for w, g in zip(weights, gradients, strict=True)], value

    start = [jnp.asarray(weight.detach().numpy().T) for weight in network().parameters()]
    order = shuffled(EPOCHS)
    batches = (jnp.asarray(x[order]), jnp.asarray(labels[order]))
    loop = jax.jit(lambda weights, batches: jax.lax.scan(step, weights, batches))
    jax.block_until_ready(loop(start, batches))

    def timer() -> tuple[float, float]:
        began = time.perf_counter()
        _, losses = jax.block_until_ready(loop(start, batches))
        return 1e6 * (time.perf_counter() - began) / len(order), float(losses[-BATCHES:].mean())

    return timer


def in_pytorch(x: NDArray[Any], labels: NDArray[Any]) -> Timer:
    torch.set_num_threads(1)
    batches = [(torch.from_numpy(x[rows]), torch.from_numpy(labels[rows])) for rows in shuffled(20)]

    def timer() -> tuple[float, float]:
        net, losses = network(), []
        optimizer = torch.optim.SGD(net.parameters(), lr=RATE)
        began = time.perf_counter()
        for inputs, targets in batches:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(net(inputs), targets)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return 1e6 * (time.perf_counter() - began) / len(batches), statistics.mean(losses[-BATCHES:])

    return timer


def in_anabranch(command: list[str]) -> Timer:
    def timer() -> tuple[float, float]:
        report = json.loads(subprocess.check_output([*command, "--epochs", str(EPOCHS), "--json"]))
        return report["step_us"], report["loss"]

    return timer


def in_random_order(timers: list[Timer], seed: int) -> list[tuple[float, float]]:
    """A turn is affected by the one before it, so none has a fixed place."""
    results = {at: timers[at]() for at in np.random.default_rng(seed).permutation(len(timers)).tolist()}
    return [results[at] for at in range(len(timers))]


def peak_memory(command: list[str], steps: int) -> int:
    """In KiB, as last seen while the process ran."""
    arguments = [*command, "--epochs", str(-(-steps // BATCHES))]
    peak = 0
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
            time.sleep(0.01)
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the anabranch binary")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    digits = load_digits()
    x = (digits.data[: BATCH * BATCHES] / 16).astype(np.float32)
    labels = digits.target[: BATCH * BATCHES]

    with tempfile.TemporaryDirectory() as folder:
        model, data = f"{folder}/mlp.onnx", f"{folder}/digits.npz"
        np.savez(data, x=x, label=labels)
        torch.onnx.export(
            network(),
            (torch.zeros(1, 64),),
            model,
            input_names=["x"],
            dynamic_axes={"x": {0: "batch"}},
            dynamo=False,
        )
        command = [arguments.command, "train", model, "--data", data, "--lr", str(RATE)]
        timers = {
            "Anabranch": in_anabranch(command),
            "Anabranch, `--streams 1`": in_anabranch([*command, "--streams", "1"]),
            "Anabranch, `--sink-size 1`": in_anabranch([*command, "--sink-size", "1"]),
            f"JAX {jax.__version__}, `lax.scan`": in_jax(x, labels),
            f"PyTorch {torch.__version__}, eager, 20 epochs": in_pytorch(x, labels),
        }
        rounds = [in_random_order(list(timers.values()), seed) for seed in range(arguments.rounds)]
        print("| Trainer | µs a step | Of JAX's time | Range | Last loss |\n|---|---|---|---|---|")
        for column, name in enumerate(timers):
            ratios = [turn[column][0] / turn[3][0] for turn in rounds]
            step = statistics.median(turn[column][0] for turn in rounds)
            spread = f"{statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f}"
            print(f"| {name} | {step:.1f} | {spread} | {rounds[0][column][1]:.4f} |")
        for steps in (50_000, 1_000_000):
            print(f"\nPeak memory over {steps:,} steps: {peak_memory(command, steps):,} KiB")


if __name__ == "__main__":
    main()
