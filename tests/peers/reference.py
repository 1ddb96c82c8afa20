"""Store seeded inputs, and onnxruntime's outputs for them, beside each model in a folder."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

VOCABULARY = 1000


def open_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def seeded_inputs(
    session: onnxruntime.InferenceSession, batch: int = 1, sequence_length: int = 128
) -> dict[str, Any]:
    """An open first dimension is the batch, and any other a sequence."""
    rng = np.random.default_rng(0)
    inputs: dict[str, Any] = {}
    for entry in session.get_inputs():
        shape = [
            dim if isinstance(dim, int) else sequence_length if axis else batch
            for axis, dim in enumerate(entry.shape)
        ]
        if entry.type == "tensor(float)":
            inputs[entry.name] = rng.standard_normal(shape, dtype=np.float32)
        elif "mask" in entry.name:
            inputs[entry.name] = np.ones(shape, dtype=np.int64)
            inputs[entry.name][..., -3:] = 0
        else:
            inputs[entry.name] = rng.integers(2 if "type" in entry.name else VOCABULARY, size=shape)
    return inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for model in sorted(parser.parse_args().folder.glob("*.onnx")):
        session = open_session(model, threads=1)
        inputs = seeded_inputs(session)
        names = [output.name for output in session.get_outputs()]
        np.savez(model.with_suffix(".inputs.npz"), **inputs)
        outputs = dict(zip(names, session.run(names, inputs), strict=True))
        np.savez(model.with_suffix(".expected.npz"), **outputs)


if __name__ == "__main__":
    main()
