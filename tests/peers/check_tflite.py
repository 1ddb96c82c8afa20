"""Holds the command to the tflite-micro wheel, layer by layer: int8 to the bit, and float32 within rounding."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from random_tflite import KINDS, random_model
from tflite_models import wheel
from tflite_models.wheel import Array

# Of a float32 layer, relative to its largest magnitude or to 1.
TOLERANCE = 1e-4
TIMEOUT_SECONDS = 300


class Mismatch(Exception):
    pass


def tensor_name(graph: Any, number: int) -> str:
    return str((graph.tensors[number].name or b"").decode() or f"tensor{number}")


@dataclass
class Checker:
    command: Path
    folder: Path
    devices: Sequence[str]
    layers: int = 0
    elements: int = 0
    worst_float_error: float = 0

    def run(self, file: bytes, inputs: Sequence[Array], device: str = "cpu") -> dict[int, Array]:
        """The command's outputs, by the numbers of their tensors."""
        graph = wheel.decode(file).subgraphs[0]
        model, given, made = (self.folder / name for name in ("model.tflite", "inputs.npz", "outputs.npz"))
        model.write_bytes(file)
        named: dict[str, Any] = {
            tensor_name(graph, at): x for at, x in zip(graph.inputs, inputs, strict=True)
        }
        np.savez(given, **named)
        options = [f"--input={given}", f"--output={made}", f"--device={device}", "--streams=3"]
        run = subprocess.run(
            [self.command, "run", model, *options], capture_output=True, timeout=TIMEOUT_SECONDS
        )
        if run.returncode != 0:
            raise Mismatch(f"status {run.returncode}: {run.stderr.decode().strip()}")
        with np.load(made) as archive:
            return {int(at): archive[tensor_name(graph, at)] for at in graph.outputs}

    def compare(self, actual: dict[int, Array], expected: dict[int, Array], is_exact: bool) -> None:
        for tensor, values in actual.items():
            wanted = expected[tensor]
            if (values.dtype, values.shape) != (wanted.dtype, wanted.shape):
                raise Mismatch(
                    f"tensor {tensor} is {values.dtype} {values.shape}, not {wanted.dtype} {wanted.shape}"
                )
            errors = np.abs(values.astype(np.float64) - wanted) / (
                1 if is_exact else np.abs(wanted).max(initial=1)
            )
            if wrong := np.count_nonzero(~(errors <= (0 if is_exact else TOLERANCE))):
                raise Mismatch(
                    f"tensor {tensor} differs in {wrong} of {errors.size}, by up to {errors.max()}"
                )
            self.worst_float_error = max(self.worst_float_error, errors.max(initial=0))

    def check(self, file: bytes, rng: np.random.Generator) -> None:
        """Runs the model with each layer as an output, and then as it is, where more is fused and shared."""
        inputs = wheel.random_inputs(file, rng)
        expected = wheel.run_layers(file, inputs)
        model = wheel.decode(file)
        is_exact = any(tensor.type == wheel.schema.TensorType.INT8 for tensor in model.subgraphs[0].tensors)
        outputs, model.subgraphs[0].outputs = list(model.subgraphs[0].outputs), list(expected)
        for device in self.devices:
            self.compare(self.run(wheel.encode(model), inputs, device), expected, is_exact)
        if outputs != list(expected):
            self.compare(self.run(file, inputs), expected, is_exact)
        self.layers += len(expected)
        self.elements += sum(values.size for values in expected.values())


def models(arguments: argparse.Namespace) -> Iterator[tuple[str, bytes]]:
    for path in arguments.files:
        yield from [(path.name, path.read_bytes())] * arguments.inputs
    for number in range(0 if arguments.files else arguments.count):
        yield random_model(arguments.seed, number)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the build of anabranch")
    parser.add_argument("files", type=Path, nargs="*", help="models to check in place of random ones")
    parser.add_argument("--count", type=int, default=4 * len(KINDS), help="how many random models")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--inputs", type=int, default=1, help="how many random inputs for each file")
    parser.add_argument("--devices", nargs="+", default=["cpu"], help="sim has no tuned kernels")
    arguments = parser.parse_args()

    rng, passed, failed = np.random.default_rng(arguments.seed), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        checker = Checker(arguments.command, Path(folder), arguments.devices)
        for name, file in models(arguments):
            try:
                checker.check(file, rng)
                passed += 1
            except Mismatch as mismatch:
                print(f"{name}: {mismatch}")
                failed += 1
    print(
        f"{passed} passed and {failed} failed, with {checker.layers} layers of {checker.elements} elements;",
        f"floats are within {checker.worst_float_error:.1e}",
    )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
