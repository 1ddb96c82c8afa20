"""Time Anabranch, onnxruntime and OpenVINO in turns, on the same inputs, and print Markdown tables."""

import argparse
import contextlib
import importlib.metadata
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from benchmark_lists import LISTS
from measured import header, measure, row
from reference import open_session

TURN_MS = 300
# The most that an output may differ from onnxruntime's, over that one's largest value.
FLOAT_TOLERANCE = 1e-3

Run = Callable[[], object]


class Turn(NamedTuple):
    """Median milliseconds of a warm run."""

    ours: float
    onnxruntime: float
    openvino: float

    def ratio(self) -> float:
        return self.ours / min(self.onnxruntime, self.openvino)


def time_peer(run: Run, repeat: int, threads: int) -> float:
    """The median milliseconds of a warm run."""
    run()
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    if threads > 1:
        # Let its threads stop spinning.
        time.sleep(0.1)
    return 1e3 * median(times)


def with_bound_buffers(session: onnxruntime.InferenceSession, inputs: dict[str, Any]) -> Run:
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    outputs = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in session.run(None, inputs)]
    for entry, output in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(entry.name, output)
    return lambda: (session.run_with_iobinding(binding), outputs)


def with_openvino(model: Path, inputs: dict[str, Any], threads: int) -> Run:
    # Its package reports each import to its makers, unless it is told that it runs in CI.
    os.environ.setdefault("CI", "true")
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    # It would otherwise compute in bfloat16 where the processor has that.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": 1}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    request.infer(inputs)
    return lambda: request.infer(share_outputs=True)


def check_outputs(session: onnxruntime.InferenceSession, inputs: dict[str, Any], ours: Any) -> None:
    for entry, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        limit = FLOAT_TOLERANCE * np.abs(expected).max()
        np.testing.assert_allclose(ours[entry.name], expected, rtol=0, atol=limit, err_msg=entry.name)


def take_turns(arguments: argparse.Namespace, name: str, threads: int) -> list[Turn]:
    model = arguments.folder / f"{name}.onnx"
    inputs = dict(np.load(input_file := model.with_suffix(".inputs.npz")))
    session = open_session(model, threads)
    peers = [with_bound_buffers(session, inputs), with_openvino(model, inputs, threads)]
    repeat = max(2, round(TURN_MS / time_peer(peers[0], 1, threads)))
    with tempfile.NamedTemporaryFile(suffix=".npz") as outputs:
        command = [arguments.binary, "run", model, "--device", "cpu", "--input", input_file]
        command += ["--streams", threads, "--repeat", repeat, "--output", outputs.name]
        turns = [
            Turn(measure(*command).report["median_ms"], *(time_peer(peer, repeat, threads) for peer in peers))
            for _ in range(arguments.rounds)
        ]
        # onnxruntime's own integer results differ by setting, so tests/tests/real_models.rs judges those.
        if name not in LISTS["quantised"]:
            check_outputs(session, inputs, np.load(outputs.name))
    return turns


def print_table(arguments: argparse.Namespace, names: list[str], threads: int) -> None:
    header("Model", "Threads", "Anabranch, ms", "onnxruntime", "OpenVINO", "Of the faster", "Range")
    middles = []
    for name in names:
        turns = take_turns(arguments, name, threads)
        ratios = [turn.ratio() for turn in turns]
        times = (f"{median(side):.4g}" for side in zip(*turns, strict=True))
        row(name, threads, *times, f"{median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}")
        middles.append(median(ratios))
    row("**Geometric mean**", threads, "", "", "", f"**{geometric_mean(middles):.2f}**", "")


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as benchmark_models.py wrote it")
    parser.add_argument("models", nargs="*", default=list(LISTS), help=f"models, or of {', '.join(LISTS)}")
    parser.add_argument("--binary", type=Path, default=Path("target/release/anabranch"))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--busy", type=int, default=0, help="other processes to keep spinning meanwhile")
    arguments = parser.parse_args()

    print(*(f"{peer} {importlib.metadata.version(peer)}" for peer in ["onnxruntime", "OpenVINO"]), sep=", ")
    tables = [LISTS[name] for name in arguments.models if name in LISTS]
    tables.append([name for name in arguments.models if name not in LISTS])
    with busy_processes(arguments.busy):
        for names in filter(None, tables):
            for threads in arguments.threads:
                print_table(arguments, names, threads)


if __name__ == "__main__":
    main()
