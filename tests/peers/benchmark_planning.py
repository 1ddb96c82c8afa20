"""Plan random kernel graphs and real models, and print Markdown tables of time and memory."""

import argparse
import itertools
import json
import random
import shlex
import subprocess
import tempfile
from pathlib import Path
from statistics import mean, median
from typing import Any

from benchmark_lists import SIX
from measured import Measured, header, measure, row
from schedules import Graph, heft, makespan_bound, spare_waits

WIDTHS, STREAMS = [4, 8, 12], [2, 4, 8]
MIB = 1 << 20


class Bench:
    def __init__(self, binary: Path, generator: list[str], folder: Path) -> None:
        self.binary, self.generator, self.folder = binary, generator, folder

    def graph(self, seed: int, kernels: int, width: int) -> Path:
        path = self.folder / f"{seed}-{kernels}-{width}.json"
        if not path.exists():
            path.write_bytes(subprocess.check_output([*self.generator, *map(str, (seed, kernels, width))]))
        return path

    def plan(self, source: Path, streams: int, *options: object) -> Measured:
        return measure(self.binary, "plan", source, "--device", "cpu", "--streams", streams, *options)

    def within(self, source: Path, streams: int, limit: int) -> dict[str, Any]:
        report = self.plan(source, streams, "--memory-limit", limit).report
        assert "error" not in report and report["arena_bytes"] <= limit, f"{source}, {limit}: {report}"
        return report

    def schedule(self, source: Path, streams: int) -> tuple[float, float, int]:
        """Our makespan and HEFT's over the bound, and our spare waits."""
        graph: Graph = json.loads(source.read_text())
        saved, bound = self.folder / "plan.json", makespan_bound(graph, streams)
        ours = self.plan(source, streams, "--output", saved).report["makespan"]
        return ours / bound, heft(graph, streams) / bound, spare_waits(json.loads(saved.read_text()))

    def kept_halfway(self, source: Path, streams: int) -> float:
        """The share of the streams' gain that is left halfway down to one stream's arena."""
        serial, free = self.plan(source, 1).report, self.plan(source, streams).report
        least, most = serial["arena_bytes"], max(serial["arena_bytes"], free["arena_bytes"])
        for limit in (least, random.Random(least).randint(least, most)):
            self.within(source, streams, limit)
        halfway = self.within(source, streams, (least + most) // 2)
        return float((serial["makespan"] - halfway["makespan"]) / (serial["makespan"] - free["makespan"]))


def schedules(bench: Bench, seeds: int) -> None:
    header("Width", "Streams", "Makespan", "HEFT's", "Spare waits", "Gain kept halfway")
    rows = []
    for width, streams in itertools.product(WIDTHS, STREAMS):
        graphs = [bench.graph(seed, 200, width) for seed in range(seeds)]
        ours, theirs, spare = zip(*(bench.schedule(graph, streams) for graph in graphs), strict=True)
        kept = mean(bench.kept_halfway(graph, streams) for graph in graphs)
        rows.append((mean(ours), mean(theirs), kept))
        row(width, streams, f"{mean(ours):.3f}", f"{mean(theirs):.3f}", sum(spare), f"{kept:.0%}")
    all_ours, all_theirs, all_kept = map(mean, zip(*rows, strict=True))
    row("**Mean**", "", f"**{all_ours:.3f}**", f"{all_theirs:.3f}", "", f"**{all_kept:.0%}**")


def growth(bench: Bench) -> None:
    header("Width", "10,000 kernels", "100,000", "Time", "Memory")
    for width in WIDTHS:
        graphs = [bench.graph(0, kernels, width) for kernels in (10_000, 100_000)]
        turns = zip(*([bench.plan(graph, 8) for graph in graphs] for _ in range(5)), strict=True)
        small, large = ((median(m.cpu_seconds for m in runs), runs[0].peak_mb) for runs in turns)
        sizes = (f"{seconds:.2f} s, {peak:.0f} MB" for seconds, peak in (small, large))
        row(width, *sizes, f"{large[0] / small[0]:.1f}", f"{large[1] / small[1]:.1f}")


def arenas(bench: Bench, models: Path) -> None:
    header("Model", "1 stream", "2 streams", "4 streams")
    for name in SIX:
        dims = ["--dim=batch_size=1", "--dim=sequence_length=128"] if name == "minilm" else []
        reports = (bench.plan(models / f"{name}.onnx", streams, *dims).report for streams in (1, 2, 4))
        row(name, *(f"{r['arena_bytes'] / MIB:.2f} ({r['lower_bound_bytes'] / MIB:.2f})" for r in reports))


def curve(bench: Bench, model: Path, streams: int) -> None:
    header("Limit, MiB", "Arena, MiB", "Streams", "Waits", "Predicted time, of one stream's")
    serial, free = bench.plan(model, 1).report, bench.plan(model, streams).report
    least, most = serial["arena_bytes"], free["arena_bytes"]
    for limit in (least + (most - least) * quarter // 4 for quarter in range(5)):
        plan = bench.within(model, streams, limit)
        sizes = (f"{size / MIB:.2f}" for size in (limit, plan["arena_bytes"]))
        row(*sizes, plan["streams"], plan["waits"], f"{plan['makespan'] / serial['makespan']:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generator", help="a command that prints a graph, given SEED KERNELS WIDTH")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--models", type=Path, help="where the models are")
    parser.add_argument("--binary", type=Path, default=Path("target/release/anabranch"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.binary, shlex.split(arguments.generator or ""), Path(folder))
        if arguments.generator:
            schedules(bench, arguments.seeds)
            growth(bench)
        if arguments.models:
            arenas(bench, arguments.models)
            curve(bench, arguments.models / "inception_v3.onnx", 4)


if __name__ == "__main__":
    main()
