"""Run the command, and measure its process."""

import json
import resource
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple


class Measured(NamedTuple):
    report: dict[str, Any]
    cpu_seconds: float
    peak_mb: float


def measure(*command: object) -> Measured:
    """The command's JSON, whatever its status."""
    # A child of this interpreter would inherit its peak memory; one of GNU time starts small.
    with tempfile.NamedTemporaryFile() as peak:
        timed = ["time", "--quiet", "--format=%M", f"--output={peak.name}", *map(str, command), "--json"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        report = json.loads(subprocess.run(timed, stdout=subprocess.PIPE, check=False).stdout)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return Measured(report, seconds, int(Path(peak.name).read_text()) * 1024 / 1e6)


def build_bench(name: str) -> str:
    """The path of the program that one of the host's benchmarks builds to."""
    command = ["cargo", "bench", "-p", "anabranch", "--bench", name, "--no-run", "--message-format=json"]
    messages = map(json.loads, subprocess.check_output(command, text=True).splitlines())
    return next(str(m["executable"]) for m in messages if m.get("target", {}).get("name") == name)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
