"""Pack buffer lists, check each answer, and print a Markdown table."""

import argparse
import csv
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from measured import Measured, header, measure, row


def pack(binary: Path, buffers: Path, *options: object) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        packed = Path(folder, "packed.csv")
        measured = measure(binary, "pack", buffers, "--output", packed, *options)
        with packed.open(newline="") as file:
            rows = list(csv.DictReader(file))
    lower, upper, size, offset = (
        np.array([int(cells[name]) for cells in rows]) for name in ("lower", "upper", "size", "offset")
    )
    top = offset + size
    assert top.max() <= measured.report["arena_bytes"]
    for at in range(len(rows)):
        together = np.maximum(lower[:at], lower[at]) < np.minimum(upper[:at], upper[at])
        sharing = np.maximum(offset[:at], offset[at]) < np.minimum(top[:at], top[at])
        assert not (together & sharing).any(), f"{buffers}: {rows[at]['id']} overlaps another buffer"
    return measured


def fit(binary: Path, lists: list[Path], capacity: int, peer: list[str]) -> None:
    header("List", "Fits", "Anabranch, CPU s", "Peer, CPU s")
    ours, theirs = [], []
    for buffers in lists:
        theirs.append(float(subprocess.check_output([*peer, buffers, str(capacity)])))
        report, seconds, _ = pack(binary, buffers, "--capacity", capacity)
        ours.append(seconds)
        row(buffers.stem, "yes" if report["fits"] else "no", f"{seconds:.3f}", f"{theirs[-1]:.3f}")
    row("**Total**", "", f"{sum(ours):.3f}", f"{sum(theirs):.3f} (ratio {sum(ours) / sum(theirs):.3f})")


def minimise(binary: Path, lists: list[Path]) -> None:
    header("List", "Buffers", "Arena, bytes", "Over the bound", "CPU s", "Peak MB")
    for buffers in lists:
        report, seconds, peak = pack(binary, buffers)
        arena, bound = report["arena_bytes"], report["lower_bound_bytes"]
        excess = "optimal" if report["optimal"] else f"{arena - bound:,} bytes, {arena / bound - 1:.3%}"
        row(buffers.stem, f"{report['buffers']:,}", f"{arena:,}", excess, f"{seconds:.2f}", f"{peak:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", type=Path, nargs="+", help="MiniMalloc's CSV")
    parser.add_argument("--binary", type=Path, default=Path("target/release/anabranch"))
    parser.add_argument("--capacity", type=int, help="fit this, in turns with the peer; or else minimise")
    parser.add_argument("--peer", help="a command that takes a list and a capacity, and prints CPU seconds")
    arguments = parser.parse_args()
    if (arguments.capacity is None) != (arguments.peer is None):
        parser.error("--capacity and --peer go together")
    if arguments.peer:
        fit(arguments.binary, arguments.lists, arguments.capacity, shlex.split(arguments.peer))
    else:
        minimise(arguments.binary, arguments.lists)


if __name__ == "__main__":
    main()
