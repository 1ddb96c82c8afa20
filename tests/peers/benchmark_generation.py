"""Time generation in turns with onnxruntime-genai and llama.cpp, and print Markdown tables.

It needs the packages onnxruntime-genai, onnx_ir and gguf; llama-cpp-python, built with
CMAKE_ARGS=-DGGML_NATIVE=ON; and a C compiler with OpenMP. What the folder lacks is downloaded or written.
"""

import argparse
import itertools
import math
import multiprocessing
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from generation_peers import PEERS, Turn, take_turn, write_gguf
from measured import Measured, header, measure, row

PROMPT_TOKENS, NEW_TOKENS, FAR_POSITION = 128, 64, 2000


class Result(NamedTuple):
    """Each side's middle figures, ours first."""

    case: tuple[str, int]
    sides: list[Turn]
    bandwidth: float
    weight_bytes: int
    file_mb: float
    cache_mb: float


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Calls it in a fresh process, whose threads and memory end with it."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def prepare(root: Path, checkpoint: str, precision: str) -> list[Path]:
    """What each peer loads. Anabranch loads the first."""
    name = Path(checkpoint).name
    folder, gguf = root / f"{name}_{precision}", root / f"{name}_{precision}.gguf"
    if not (folder.exists() and gguf.exists()):
        import decoder_models

        decoder_models.write(root, checkpoint, precision)
        write_gguf(root / f"{name}_torch", gguf, precision == "int4")
    return [folder, gguf]


def streamed_bytes(folder: Path) -> int:
    """The weights of the products, which each token reads."""
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    factors = {name for node in graph.node if node.op_type.startswith("MatMul") for name in node.input}
    weights = [weight for weight in graph.initializer if weight.name in factors]
    return sum(
        math.prod(w.dims) * onnx.helper.tensor_dtype_to_np_dtype(w.data_type).itemsize for w in weights
    )


def prompt_of(tokens: int) -> list[int]:
    return list(map(int, np.random.default_rng(0).integers(100, 10000, tokens)))


def generate(command: Path, folder: Path, threads: int, prompt_tokens: int) -> Measured:
    prompt = ["--prompt-ids", ",".join(map(str, prompt_of(prompt_tokens)))]
    limits = ["--max-tokens", NEW_TOKENS, "--ignore-eos", "--streams", threads]
    return measure(command, "generate", folder, *prompt, *limits)


def compare(arguments: argparse.Namespace, probe: Path, paths: list[Path], case: tuple[str, int]) -> Result:
    threads, weight_bytes, rounds, bandwidths = case[1], streamed_bytes(paths[0]), [], []
    for _ in range(arguments.rounds):
        report, _, peak_mb = generate(arguments.command, paths[0], threads, PROMPT_TOKENS)
        turns = [Turn(report["prefill_tokens_per_s"], report["decode_tokens_per_s"], peak_mb)]
        for peer, path in zip(PEERS, paths, strict=True):
            turns.append(apart(take_turn, peer, path, threads, prompt_of(PROMPT_TOKENS), NEW_TOKENS))
        rounds.append(turns)
        bandwidths.append(float(subprocess.check_output([probe, str(weight_bytes), str(threads)])))
    sides = [Turn(*side) for side in np.median(rounds, axis=0)]
    file_mb = sum(file.stat().st_size for file in paths[0].glob("model.onnx*")) / 1e6
    return Result(
        case, sides, float(np.median(bandwidths)), weight_bytes, file_mb, report["cache_bytes"] / 1e6
    )


def print_tables(results: list[Result]) -> None:
    names = ["Threads", "Anabranch", *PEERS]
    for title, column in [("Prompt", 0), ("Decoding", 1)]:
        header(f"{title}, tokens/s", *names, "Over the faster peer")
        for result in results:
            rates = [side[column] for side in result.sides]
            row(*result.case, *(f"{rate:.4g}" for rate in rates), f"{rates[0] / max(rates[1:]):.2f}")
    header("Share of the bandwidth", "Threads", "Bandwidth, GB/s", *names[1:3])
    for result in results:
        shares = [side.decode_rate * result.weight_bytes / result.bandwidth for side in result.sides[:2]]
        row(*result.case, f"{result.bandwidth / 1e9:.1f}", *(f"{share:.0%}" for share in shares))
    header("Peak memory, MB", *names, "The file", "The cache")
    for result in results:
        sizes = [*(side.peak_mb for side in result.sides), result.file_mb, result.cache_mb]
        row(*result.case, *(f"{size:.0f}" for size in sizes))


def print_far_tokens(arguments: argparse.Namespace, results: list[Result], folders: dict[str, Path]) -> None:
    """A far token should cost more by about the time that reading its longer cache takes."""
    positions = [PROMPT_TOKENS + NEW_TOKENS // 2, FAR_POSITION]
    header("A token, ms", "Threads", *(f"At {at}" for at in positions), "Reading the longer cache")
    for result in results:
        (precision, threads), prompt_tokens = result.case, FAR_POSITION - NEW_TOKENS // 2
        far = generate(arguments.command, folders[precision], threads, prompt_tokens).report
        longer_bytes = far["cache_bytes"] / far["capacity"] * (positions[1] - positions[0])
        seconds = (
            1 / result.sides[0].decode_rate,
            1 / far["decode_tokens_per_s"],
            longer_bytes / result.bandwidth,
        )
        row(*result.case, *(f"{1e3 * time:.2f}" for time in seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="an optimised anabranch binary")
    parser.add_argument("folder", type=Path, help="where the models are kept")
    parser.add_argument("--checkpoint", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Llama")
    parser.add_argument("--precisions", nargs="+", default=["int4", "fp32"], choices=["int4", "fp32"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    probe, source = arguments.folder.resolve() / "bandwidth", Path(__file__).with_name("bandwidth.c")
    subprocess.run(["cc", "-O2", "-march=native", "-fopenmp", source, "-o", probe], check=True)
    paths = {
        kind: apart(prepare, arguments.folder, arguments.checkpoint, kind) for kind in arguments.precisions
    }
    cases = itertools.product(arguments.precisions, arguments.threads)
    results = [compare(arguments, probe, paths[case[0]], case) for case in cases]
    print_tables(results)
    print_far_tokens(arguments, results, {kind: found[0] for kind, found in paths.items()})


if __name__ == "__main__":
    main()
