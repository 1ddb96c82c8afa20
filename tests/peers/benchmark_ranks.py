"""Time the training of a CNN by one process and by MPI ranks, in turns, each with one computing thread."""

import argparse
import itertools
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import torch

from measured import header, measure, row

CHANNELS, SIDE, BATCH, STEPS = [3, 32, 64, 64, 128], 32, 64, 12


def write_task(model: Path, data: Path) -> None:
    torch.manual_seed(0)
    network = torch.nn.Sequential()
    for before, after in itertools.pairwise(CHANNELS):
        network.extend([torch.nn.Conv2d(before, after, 3, padding=1), torch.nn.ReLU()])
        if after > before > 3:
            network.append(torch.nn.MaxPool2d(2))
    network.extend([torch.nn.Flatten(), torch.nn.Linear(CHANNELS[-1] * (SIDE // 4) ** 2, 10)])
    example = (torch.zeros(2, 3, SIDE, SIDE),)
    torch.onnx.export(network, example, model, input_names=["x"], dynamic_axes={"x": {0: "n"}}, dynamo=False)
    rng = np.random.default_rng(0)
    images = rng.standard_normal((BATCH * STEPS, 3, SIDE, SIDE), dtype=np.float32)
    np.savez(data, x=images, label=rng.integers(10, size=BATCH * STEPS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="built with the feature mpi")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model, data = Path(folder, "cnn.onnx"), Path(folder, "data.npz")
        write_task(model, data)
        train = [arguments.binary, "train", model, "--data", data, "--device", "cpu", "--streams", 1]
        train += ["--batch", BATCH]
        commands = [train, ["mpirun", "-n", arguments.ranks, *train]]
        turns = [[measure(*c).report["step_us"] / 1e3 for c in commands] for _ in range(arguments.rounds)]
    gains = sorted(alone / together for alone, together in turns)
    header("One process, ms a step", f"{arguments.ranks} ranks", "Speed-up", "Range")
    times = (f"{median(side):.1f}" for side in zip(*turns, strict=True))
    row(*times, f"{median(gains):.2f}", f"{gains[0]:.2f} to {gains[-1]:.2f}")


if __name__ == "__main__":
    main()
