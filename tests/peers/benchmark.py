"""Time Anabranch and onnxruntime in turns, on the same inputs, and print a Markdown table."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from reference import open_session, seeded_inputs

MODELS = ["minilm", "resnet18", "squeezenet1_1", "mobilenet_v2", "googlenet", "inception_v3"]
TURN_MS = 500


class Timing(NamedTuple):
    """One turn: the median wall time and the mean CPU time, over all threads, of a warm run."""

    wall_ms: float
    cpu_ms: float


def time_peer(session: onnxruntime.InferenceSession, inputs: dict[str, Any], repeat: int) -> Timing:
    session.run(None, inputs)
    walls, cpu_start = [], time.process_time()
    for _ in range(repeat):
        start = time.perf_counter()
        session.run(None, inputs)
        walls.append(time.perf_counter() - start)
    return Timing(1e3 * statistics.median(walls), 1e3 * (time.process_time() - cpu_start) / repeat)


def time_ours(command: list[str], repeat: int) -> Timing:
    report = json.loads(subprocess.check_output([*command, "--json", "--repeat", str(repeat)]))
    return Timing(report["median_ms"], report["cpu_ms"])


def compare(binary: Path, model: Path, threads: int, rounds: int) -> tuple[Timing, Timing]:
    """Each side's middle turn, ours first."""
    session = open_session(model, threads)
    inputs = seeded_inputs(session)
    repeat = max(5, round(TURN_MS / time_peer(session, inputs, 3).wall_ms))
    ours, peers = [], []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "inputs.npz")
        np.savez(file, **inputs)
        command = [str(binary), "run", str(model), "--device", "cpu"]
        command += ["--input", str(file), "--streams", str(threads)]
        for _ in range(rounds):
            peers.append(time_peer(session, inputs, repeat))
            # Let the peer's threads stop spinning.
            time.sleep(0.2)
            ours.append(time_ours(command, repeat))
    return sorted(ours)[rounds // 2], sorted(peers)[rounds // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the models are")
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--binary", type=Path, default=Path("target/release/anabranch"))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    peer = f"onnxruntime {onnxruntime.__version__}"
    print(f"| Model | Threads | Anabranch, ms (CPU ms) | {peer}, ms (CPU ms) | Ratio |")
    print("|---|---|---|---|---|")
    for threads in arguments.threads:
        ratios = []
        for name in arguments.models:
            model = arguments.folder / f"{name}.onnx"
            ours, theirs = compare(arguments.binary, model, threads, arguments.rounds)
            ratios.append(ours.wall_ms / theirs.wall_ms)
            times = " | ".join(f"{side.wall_ms:.4g} ({side.cpu_ms:.4g})" for side in (ours, theirs))
            print(f"| {name} | {threads} | {times} | {ratios[-1]:.2f} |", flush=True)
        print(f"| **Geometric mean** | {threads} | | | **{statistics.geometric_mean(ratios):.2f}** |")


if __name__ == "__main__":
    main()
