"""Time 1,000 empty kernels in turns with oneTBB's flow graph, which needs libtbb-dev."""

import json
import random
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from measured import header, row

KERNELS, WIDTH, ROUNDS = 1000, 8, 9


def graphs() -> dict[str, list[list[int]]]:
    rng = random.Random(0)
    above = (range(max(0, at // WIDTH - 1) * WIDTH, at // WIDTH * WIDTH) for at in range(KERNELS))
    return {
        "Chain": [[at - 1] if at else [] for at in range(KERNELS)],
        "Layers": [rng.sample(layer, rng.randint(1, 3)) if layer else [] for layer in above],
    }


def build_ours() -> str:
    command = ["cargo", "bench", "-p", "anabranch", "--bench", "empty_kernels", "--no-run"]
    messages = map(json.loads, subprocess.check_output([*command, "--message-format=json"]).splitlines())
    return next(str(m["executable"]) for m in messages if m.get("target", {}).get("kind") == ["bench"])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours, peer = build_ours(), f"{folder}/flow_graph"
        source = Path(__file__).with_name("flow_graph.cc")
        subprocess.check_call(["g++", "-O2", "-std=c++17", source, "-o", peer, "-ltbb"])
        header("Graph", "Threads", "Anabranch, ns", "oneTBB, ns", "Lightweight, ns", "Of the faster")
        for name, graph in graphs().items():
            text = "".join(" ".join(map(str, before)) + "\n" for before in graph).encode()
            for threads in "12":
                commands = [[ours, threads], [peer, threads], [peer, threads, "lightweight"]]
                turns = [
                    [float(subprocess.check_output(c, input=text)) for c in commands] for _ in range(ROUNDS)
                ]
                times = [median(side) for side in zip(*turns, strict=True)]
                row(name, threads, *(f"{time:.1f}" for time in times), f"{times[0] / min(times[1:]):.2f}")


if __name__ == "__main__":
    main()
