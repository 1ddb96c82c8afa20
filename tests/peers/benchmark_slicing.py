"""Time a convolution and a slice whose length depends on the data, beside the same with a fixed length."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from onnx import numpy_helper, parser

from measured import header, measure, row

ROUNDS = 7
SIDE, KEPT = 112, 100

MODEL = """
<ir_version: 9, opset_import: ["": 17]>
slicing (float[1, {channels}, {side}, {side}] x, int64[{side}] mask) => (float[1, 64, kept, {side}] y) {{
    image = Conv<pads = [1, 1, 1, 1]>(x, w)
    end = {end}
    y = Slice(image, start, end, axis)
}}
"""
ENDS = [f"Constant<value = int64[1] {{{KEPT}}}>()", "ReduceSum(mask)"]


def write(folder: Path, channels: int) -> list[Path]:
    """The fixed model and then the other, with their inputs in `inputs.npz`."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, channels, SIDE, SIDE), dtype=np.float32)
    np.savez(folder / "inputs.npz", x=x, mask=(np.arange(SIDE) < KEPT).astype(np.int64))
    w = rng.standard_normal((64, channels, 3, 3), dtype=np.float32)
    weights = {"w": w, "start": np.array([0]), "axis": np.array([2])}
    paths = [folder / f"{number}.onnx" for number in range(len(ENDS))]
    for path, end in zip(paths, ENDS, strict=True):
        model = parser.parse_model(MODEL.format(channels=channels, side=SIDE, end=end))
        model.graph.initializer.extend(
            numpy_helper.from_array(array, name) for name, array in weights.items()
        )
        onnx.save(model, path)
    return paths


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--binary", type=Path, default=Path("target/release/anabranch"))
    binary = options.parse_args().binary
    header("Channels", "Threads", "Fixed, ms", "Data-dependent, ms", "Ratio")
    for channels, threads in [(3, 1), (3, 2), (64, 1), (64, 2)]:
        with tempfile.TemporaryDirectory() as folder:
            models = write(Path(folder), channels)
            flags = ["--input", Path(folder, "inputs.npz"), "--streams", threads, "--repeat", 30]
            turns = [
                [measure(binary, "run", model, *flags).report["median_ms"] for model in models]
                for _ in range(ROUNDS)
            ]
        fixed, dependent = (median(side) for side in zip(*turns, strict=True))
        row(channels, threads, f"{fixed:.3g}", f"{dependent:.3g}", f"{dependent / fixed:.2f}")


if __name__ == "__main__":
    main()
