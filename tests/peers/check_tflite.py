"""Holds the command to the tflite-micro wheel, layer by layer: int8 to the bit, and floats to rounding."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from random_tflite import KINDS, random_model
from tflite_models import cases, wheel
from tflite_models.wheel import Array

# Of a float32 layer, relative to its largest magnitude or to 1.
TOLERANCE = 1e-4
TIMEOUT_SECONDS = 300
BAD_INPUT = 2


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

    def call(self, verb: str, file: bytes, *options: str, status: int = 0) -> str:
        """What the command prints."""
        model = self.folder / "model.tflite"
        model.write_bytes(file)
        arguments = [str(self.command), verb, str(model), *options]
        run = subprocess.run(arguments, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        if run.returncode != status:
            raise Mismatch(f"status {run.returncode}: {run.stderr.strip()}")
        return run.stderr if status else run.stdout

    def run(self, file: bytes, inputs: Sequence[Array], device: str = "cpu") -> dict[int, Array]:
        """The command's outputs, by the numbers of their tensors."""
        graph, given, made = wheel.decode(file).subgraphs[0], self.folder / "in.npz", self.folder / "out.npz"
        named: dict[str, Any] = {
            tensor_name(graph, at): x for at, x in zip(graph.inputs, inputs, strict=True)
        }
        np.savez(given, **named)
        self.call("run", file, f"--input={given}", f"--output={made}", f"--device={device}", "--streams=3")
        with np.load(made) as archive:
            return {int(at): archive[tensor_name(graph, at)] for at in graph.outputs}

    def compare(self, actual: dict[int, Array], expected: dict[int, Array], is_exact: bool) -> None:
        for tensor, values in actual.items():
            wanted = expected[tensor]
            types = [f"{array.dtype} {array.shape}" for array in (values, wanted)]
            if types[0] != types[1]:
                raise Mismatch(f"tensor {tensor} is {types[0]}, not {types[1]}")
            errors = np.abs(values.astype(np.float64) - wanted) / (
                1 if is_exact else np.abs(wanted).max(initial=1)
            )
            if wrong := np.count_nonzero(~(errors <= (0 if is_exact else TOLERANCE))):
                raise Mismatch(
                    f"tensor {tensor} differs in {wrong} of {errors.size}, by up to {errors.max()}"
                )
            self.worst_float_error = max(self.worst_float_error, errors.max(initial=0))

    def check_layers(self, file: bytes, inputs: Sequence[Array]) -> None:
        """Runs the model with each layer as an output, and then as it is, where more is fused and shared."""
        expected, model = wheel.run_layers(file, inputs), wheel.decode(file)
        is_exact = any(tensor.type == wheel.schema.TensorType.INT8 for tensor in model.subgraphs[0].tensors)
        outputs, model.subgraphs[0].outputs = list(model.subgraphs[0].outputs), list(expected)
        for device in self.devices:
            self.compare(self.run(wheel.encode(model), inputs, device), expected, is_exact)
        if outputs != list(expected):
            self.compare(self.run(file, inputs), expected, is_exact)
        self.layers += len(expected)
        self.elements += sum(values.size for values in expected.values())

    def check_refusal(self, message: str, verb: str, file: bytes, *options: str) -> None:
        if message not in (error := self.call(verb, file, *options, status=BAD_INPUT)):
            raise Mismatch(f"{error.strip()!r} lacks {message!r}")

    def check_case(self, case: cases.Case) -> None:
        if case.refusal is not None:
            self.check_refusal(case.refusal, "run", case.file)
        elif case.expected is not None:
            actual = self.run(case.file, case.inputs)
            self.compare(actual, dict.fromkeys(actual, case.expected), is_exact=True)
        else:
            self.check_layers(case.file, case.inputs)

    def check_other_commands(self) -> None:
        file = cases.layer("RELU", [cases.levels([3], 0.5, -7)], cases.levels([3])).file
        self.check_refusal("cannot be exported", "plan", file, f"--output={self.folder / 'model.onnx'}")
        self.check_refusal("cannot be trained", "train", file, "--data=samples.npz")
        report = json.loads(self.call("inspect", file, "--json"))
        declared = {"name": "t0", "dtype": "int8", "shape": [3], "scale": 0.5, "zero_point": -7}
        if (report["format"], report["inputs"], report["operators"]) != ("TFLite", [declared], {"RELU": 1}):
            raise Mismatch(f"inspect gives {report}")


def checks(checker: Checker, arguments: argparse.Namespace) -> Iterator[tuple[str, Callable[[], None]]]:
    rng = np.random.default_rng(arguments.seed)
    if arguments.files:
        models = [(path.name, path.read_bytes()) for path in arguments.files] * arguments.inputs
    else:
        yield "the other commands", checker.check_other_commands
        yield from ((case.name, partial(checker.check_case, case)) for case in cases.cases())
        models = [random_model(arguments.seed, number) for number in range(arguments.count)]
    for name, file in models:
        yield name, partial(checker.check_layers, file, wheel.random_inputs(file, rng))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the build of anabranch")
    parser.add_argument("files", type=Path, nargs="*", help="models to check in place of its own")
    parser.add_argument("--count", type=int, default=10 * len(KINDS), help="how many random models")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--inputs", type=int, default=1, help="how many random inputs for each file")
    parser.add_argument("--devices", nargs="+", default=["cpu"], help="sim has no tuned kernels")
    arguments = parser.parse_args()

    passed, failed = 0, 0
    with tempfile.TemporaryDirectory() as folder:
        checker = Checker(arguments.command, Path(folder), arguments.devices)
        for name, check in checks(checker, arguments):
            try:
                check()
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
