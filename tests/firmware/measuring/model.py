"""One model: its generated crate, what the wheel makes of its inputs, and what the firmware says of it."""

import json
import re
import shutil
import subprocess
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from tflite_models import wheel

# Of a float32 output, as a share of its greatest element. Sums in another order round differently.
TOLERANCE = 1e-4


class Refusal(Exception):
    """The compiler does not take the model."""


class Model:
    def __init__(self, file: Path, folder: Path, compile_command: list[str | Path], inputs: int) -> None:
        self.name, self.folder = file.stem, folder
        shutil.rmtree(folder, ignore_errors=True)
        options: list[str | Path] = ["--name", folder.name, "--output", folder, "--json", file.absolute()]
        compiled = subprocess.run([*compile_command, *options], capture_output=True, text=True, check=False)
        if compiled.returncode != 0:
            raise Refusal((compiled.stderr or compiled.stdout).strip())
        self.summary = json.loads(compiled.stdout)

        data, rng = file.read_bytes(), np.random.default_rng(0)
        self.inputs = [wheel.random_inputs(data, rng) for _ in range(inputs)]
        self.outputs = [wheel.run(data, arrays) for arrays in self.inputs]
        tensors = wheel.decode(data).subgraphs[0].tensors
        self.is_float = all(tensor.type != wheel.schema.TensorType.INT8 for tensor in tensors)

    def entry(self) -> str:
        """Its arguments of harness.rs's `models!`."""

        def ports(name: str, count: int) -> str:
            return name if count == 1 else " ".join(f"{name}_{at}" for at in range(count))

        module, inputs, outputs = self.folder.name, len(self.inputs[0]), len(self.outputs[0])
        return f'{module} "{module}/src/lib.rs" [{ports("input", inputs)}] [{ports("output", outputs)}];'

    def input_bytes(self) -> bytes:
        return b"".join(array.tobytes() for arrays in self.inputs for array in arrays)

    def report(self, output: BytesIO, has_profile: bool) -> dict[str, Any]:
        """Reads this model's part of the firmware's output."""

        def read(dtype: Any, count: int = 1) -> wheel.Array:
            return np.frombuffer(output.read(count * np.dtype(dtype).itemsize), dtype, count)

        instructions, stack_bytes, pairs = 0, 0, []
        for arrays in self.outputs:
            stack_bytes = max(stack_bytes, int(read("<u4")[0]))
            instructions = max(instructions, int(read("<u4")[0]))
            pairs += [(read(expected.dtype, expected.size), expected.ravel()) for expected in arrays]
        line = {
            "model": self.name,
            "instructions": instructions,
            "exact": all(found.tobytes() == expected.tobytes() for found, expected in pairs),
            "arena_bytes": self.summary["arena_bytes"],
            "stack_bytes": stack_bytes,
            "estimated_instructions": self.summary["estimated_instructions"],
        }
        if self.is_float:
            line["close"] = all(is_close(found, expected) for found, expected in pairs)
        if has_profile:
            line["layers"] = self.layers(read("<u4", self.summary["kernels"]))
        return line

    def layers(self, steps: wheel.Array) -> list[dict[str, Any]]:
        """Sums the instructions of the steps by layer, as the tables of the generated source assign them."""
        source = (self.folder / "src/lib.rs").read_text()
        kernels = re.findall(r"^ +kernel: anabranch_micro::(.*),$", source, re.MULTILINE)
        layers = [{"kernel": kernel, "calls": 0, "instructions": 0} for kernel in kernels]
        calls = re.findall(r"^ +Call \{ layer: (\d+)", source, re.MULTILINE)
        launches = re.findall(r"launch\((\d+)\)", source[source.rindex("static COMMANDS") :])
        for call, instructions in zip(launches, steps, strict=True):
            layer = layers[int(calls[int(call)])]
            layer["calls"] += 1
            layer["instructions"] += int(instructions)
        return layers


def least_arena_bytes(file: Path, folder: Path, compile_command: list[str | Path]) -> int:
    """The compiler names it when it refuses a limit."""
    options: list[str | Path] = ["--memory-limit", "1", "--output", folder, "--json", file.absolute()]
    refused = subprocess.run([*compile_command, *options], capture_output=True, text=True, check=False)
    return int(json.loads(refused.stdout or "{}").get("arena_bytes", 1))


def is_close(found: wheel.Array, expected: wheel.Array) -> bool:
    greatest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.allclose(found, expected, rtol=0, atol=TOLERANCE * greatest, equal_nan=True)
