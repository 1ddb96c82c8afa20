"""Serve MiniLM at many lengths: the cost of a new length, and four forks beside one onnxruntime session."""

import argparse
import json
import random
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np

from measured import build_bench, header, measure, row
from reference import open_session

ROUNDS = 5
LENGTHS = range(5, 65)
THREADS = 4
REQUESTS = 600


def requests() -> list[tuple[int, int]]:
    """The batch size and the length of each."""
    chance = random.Random(0)
    return [(chance.randint(1, 4), chance.choice(LENGTHS)) for _ in range(REQUESTS)]


def peer(model: Path) -> None:
    imported = resource.getrusage(resource.RUSAGE_SELF)
    session = open_session(model, threads=1)

    def answer(shape: tuple[int, int]) -> float:
        ids = 100 + np.arange(shape[0] * shape[1], dtype=np.int64).reshape(shape) * 7 % 900
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return float(session.run(None, inputs)[0].flat[0])

    with ThreadPoolExecutor(THREADS) as pool:
        answers = list(pool.map(answer, requests()))
    seconds, peak_mb = imported.ru_utime + imported.ru_stime, imported.ru_maxrss * 1024 / 1e6
    print(json.dumps({"answers": answers, "imported_seconds": seconds, "imported_mb": peak_mb}))


def first_runs(binary: str, model: Path) -> None:
    header("Streams", "All lengths", "Median length", "Worst length", "A new length, ms")
    for streams in (1, 2):
        turns = []
        for turn in range(ROUNDS):
            order = random.Random(turn).sample(LENGTHS, len(LENGTHS))
            report = measure(binary, model, "first-runs", streams, *(f"1x{n}" for n in order)).report
            turns.append(np.array(report["milliseconds"])[np.argsort(order)])
        first, second = np.median(turns, axis=0).T
        ratios = first / second
        worst = f"{ratios.max():.2f} at {LENGTHS[int(ratios.argmax())]}"
        total, extra = first.sum() / second.sum(), np.median(first - second)
        row(streams, f"{total:.2f}", f"{np.median(ratios):.2f}", worst, f"{extra:.2f}")


def forks(binary: str, model: Path) -> None:
    turns = []
    for _ in range(ROUNDS):
        ours = measure(binary, model, "forks", THREADS, *(f"{batch}x{n}" for batch, n in requests()))
        theirs = measure(sys.executable, __file__, model)
        np.testing.assert_allclose(ours.report["answers"], theirs.report["answers"], atol=1e-4)
        their_seconds = theirs.cpu_seconds - theirs.report["imported_seconds"]
        their_mb = theirs.peak_mb - theirs.report["imported_mb"]
        turns.append((ours.cpu_seconds, their_seconds, ours.peak_mb, their_mb))
    our_seconds, their_seconds, our_mb, their_mb = map(median, zip(*turns, strict=True))
    header("", "CPU ms a request", "Peak MB")
    row("Anabranch", f"{1e3 * our_seconds / REQUESTS:.1f}", f"{our_mb:.0f}")
    row("onnxruntime", f"{1e3 * their_seconds / REQUESTS:.1f}", f"{their_mb:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="MiniLM's ONNX file")
    parser.add_argument("--json", action="store_true", help="be onnxruntime's process")
    arguments = parser.parse_args()
    if arguments.json:
        return peer(arguments.model)
    binary = build_bench("serving")
    first_runs(binary, arguments.model)
    forks(binary, arguments.model)


if __name__ == "__main__":
    main()
