"""Check an exported model with onnx's checker, and onnxruntime's outputs for it against stored ones."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from reference import open_session

TOLERANCE = 1e-3


def misdeclared(graph: onnx.GraphProto, arrays: dict[str, Any]) -> Iterator[str]:
    """onnxruntime only warns of an output whose shape is not the declared one."""
    symbols: dict[str, int] = {}

    def fits(dim: onnx.TensorShapeProto.Dimension, length: int) -> bool:
        if dim.HasField("dim_param"):
            return symbols.setdefault(dim.dim_param, length) == length
        return not dim.HasField("dim_value") or dim.dim_value == length

    for value in [*graph.input, *graph.output]:
        shape, dims = arrays[value.name].shape, value.type.tensor_type.shape.dim
        if len(dims) != len(shape) or not all(map(fits, dims, shape)):
            yield f"{onnx.helper.printable_value_info(value)} has the shape {shape}"


def differences(outputs: dict[str, Any], expected: dict[str, Any]) -> Iterator[str]:
    if list(outputs) != list(expected):
        yield f"the outputs are {list(outputs)}, where {list(expected)} are expected"
        return
    for name, wanted in expected.items():
        actual = outputs[name]
        if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
            yield f"{name} is {actual.dtype} {actual.shape}, not {wanted.dtype} {wanted.shape}"
            continue
        allowed = TOLERANCE * np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
        if not np.allclose(actual, wanted, rtol=0, atol=allowed, equal_nan=True):
            yield f"{name} is off by more than {allowed}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exported", type=Path)
    parser.add_argument("original", type=Path, help="the model that reference.py stored arrays beside")
    arguments = parser.parse_args()
    inputs = dict(np.load(arguments.original.with_suffix(".inputs.npz")))
    expected = dict(np.load(arguments.original.with_suffix(".expected.npz")))

    onnx.checker.check_model(arguments.exported, full_check=True)
    session = open_session(arguments.exported, threads=1)
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(names, inputs), strict=True))
    graph = onnx.load(arguments.exported).graph
    if faults := [*misdeclared(graph, inputs | outputs), *differences(outputs, expected)]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
