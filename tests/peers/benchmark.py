"""Time Anabranch, onnxruntime and OpenVINO in turns, on the same inputs, and print a Markdown table."""

import argparse
import contextlib
import importlib.metadata
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import onnxruntime

from measured import header, measure, row
from reference import open_session, seeded_inputs

MODELS = ["minilm", "resnet18", "squeezenet1_1", "mobilenet_v2", "googlenet", "inception_v3"]
TURN_MS = 300

Run = Callable[[], object]


def time_peer(run: Run, repeat: int) -> float:
    """The median milliseconds of a warm run."""
    run()
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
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
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    # It would otherwise compute in bfloat16 where the processor has that.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": 1}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    request.infer(inputs)
    return lambda: request.infer(share_outputs=True)


def compare(arguments: argparse.Namespace, model: Path, threads: int) -> list[float]:
    """Each side's middle turn, ours first."""
    session = open_session(model, threads)
    inputs = seeded_inputs(session)
    peers = [with_bound_buffers(session, inputs)]
    if arguments.openvino:
        peers.append(with_openvino(model, inputs, threads))
    repeat = max(5, round(TURN_MS / time_peer(peers[0], 3)))
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **inputs)
        command = [arguments.binary, "run", model, "--device", "cpu", "--input", file.name]
        command += ["--streams", threads, "--repeat", repeat]
        turns = [
            [measure(*command).report["median_ms"], *(time_peer(peer, repeat) for peer in peers)]
            for _ in range(arguments.rounds)
        ]
    return [median(side) for side in zip(*turns, strict=True)]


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
    parser.add_argument("folder", type=Path, help="where the models are")
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--binary", type=Path, default=Path("target/release/anabranch"))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--openvino", action="store_true", help="time OpenVINO too")
    parser.add_argument("--busy", type=int, default=0, help="other processes to keep spinning meanwhile")
    arguments = parser.parse_args()

    peers = ["onnxruntime", "OpenVINO"][: 1 + arguments.openvino]
    print(*(f"{peer} {importlib.metadata.version(peer)}" for peer in peers), sep=", ")
    header(
        "Model", "Threads", "Anabranch, ms", *(cell for peer in peers for cell in (f"{peer}, ms", "Ratio"))
    )
    with busy_processes(arguments.busy):
        for threads in arguments.threads:
            ratios = []
            for name in arguments.models:
                ours, *theirs = compare(arguments, arguments.folder / f"{name}.onnx", threads)
                ratios.append([ours / peer for peer in theirs])
                cells = (cell for peer in theirs for cell in (f"{peer:.4g}", f"{ours / peer:.2f}"))
                row(name, threads, f"{ours:.4g}", *cells)
            means = (f"| **{geometric_mean(peer):.2f}**" for peer in zip(*ratios, strict=True))
            row("**Geometric mean**", threads, "", *means)


if __name__ == "__main__":
    main()
