"""Compare the time to load and compile, and the peak memory, with onnxruntime's, each in fresh processes."""

import argparse
import json
import resource
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmark_lists import SIX
from measured import header, measure, row
from reference import open_session

ROUNDS = 7


def peer(model: Path) -> None:
    inputs = dict(np.load(model.with_suffix(".inputs.npz")))
    imported_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    start = time.perf_counter()
    session = open_session(model, threads=1)
    creation_ms = 1e3 * (time.perf_counter() - start)
    for _ in range(2):
        session.run(None, inputs)
    print(json.dumps({"creation_ms": creation_ms, "imported_mb": imported_mb}))


def turn(binary: Path, model: Path) -> tuple[float, float, float, float]:
    inputs = model.with_suffix(".inputs.npz")
    ours, _, our_mb = measure(binary, "run", model, "--device", "cpu", "--streams", 1, "--input", inputs)
    theirs, _, their_mb = measure(sys.executable, __file__, model)
    return (
        ours["load_ms"] + ours["compile_ms"],
        theirs["creation_ms"],
        our_mb,
        their_mb - theirs["imported_mb"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the models and their inputs are")
    parser.add_argument("models", nargs="*", default=SIX)
    parser.add_argument("--binary", type=Path, default=Path("target/release/anabranch"))
    parser.add_argument("--json", action="store_true", help="be onnxruntime's process, for one model")
    arguments = parser.parse_args()
    if arguments.json:
        return peer(arguments.folder)
    header("Model", "Anabranch, ms", "onnxruntime, ms", "Anabranch, MB", "onnxruntime, MB")
    for name in arguments.models:
        turns = [turn(arguments.binary, arguments.folder / f"{name}.onnx") for _ in range(ROUNDS)]
        row(name, *(f"{median(side):.0f}" for side in zip(*turns, strict=True)))


if __name__ == "__main__":
    main()
