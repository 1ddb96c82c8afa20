"""Time requests that neither side has seen, on the published models, in turns with onnxruntime.

Each request has new data and, for text, a new length, so Anabranch's time includes whatever it has to plan.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime

from measured import build_bench, header, measure, row
from published_models import MODELS, Request
from reference import open_session

WARM_UP = 2
# Silero's requests are so short that it takes many to warm the processor.
REQUESTS = {"kokoro": 3, "whisper_encoder": 3, "piper": 6, "silero_vad": 500}


def time_peer(model: Path, threads: int, requests: list[Request]) -> list[float]:
    session, times = open_session(model, threads), []
    for request in requests:
        start = time.perf_counter()
        session.run(None, request)
        times.append(1e3 * (time.perf_counter() - start))
    return times


def compare(binary: str, model: Path, threads: int, rounds: int) -> list[float]:
    """Each side's mean over the requests of its middle turn, ours first."""
    requests = list(itertools.islice(MODELS[model.stem].requests(), WARM_UP + REQUESTS.get(model.stem, 20)))
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.npz") for number in range(len(requests))]
        for file, request in zip(files, requests, strict=True):
            np.savez(file, **request)
        turns = [
            [
                measure(binary, model, threads, *files).report["milliseconds"],
                time_peer(model, threads, requests),
            ]
            for _ in range(rounds)
        ]
    return [median(side) for side in np.array(turns)[:, :, WARM_UP:].mean(axis=2).T]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where published_models.py has written")
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    binary = build_bench("requests")
    print("onnxruntime", onnxruntime.__version__)
    header("Model", "Threads", "Anabranch, ms", "onnxruntime, ms", "Ratio")
    for name, threads in itertools.product(arguments.models, arguments.threads):
        ours, theirs = compare(binary, arguments.folder / f"{name}.onnx", threads, arguments.rounds)
        row(name, threads, f"{ours:.4g}", f"{theirs:.4g}", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
