"""Compiles TFLite models for a chip, runs them under QEMU, and prints a line of JSON for each.

  instructions  of one inference; the most over the inputs
  cycles        of the first, by a model of a Cortex-M4 with no wait states
  flash_bytes   of the whole firmware, with its start-up code and harness
  ram_bytes     the arena (which holds the inputs and outputs), other statics, and the stack of an inference
  exact         whether each output has the bits of the tflite-micro wheel's, on seeded random inputs
  close         for a model that computes in float32, whether each is within rounding of them

The status is 1 unless each model is exact, or close. Options after `--` go to `anabranch compile`.
CARGO_PROFILE_RELEASE_OPT_LEVEL sets the firmware's optimisation, which is otherwise 3.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from . import cycles
from .firmware import ROOT, TARGETS, Firmware, Workshop
from .model import Model, Refusal, least_arena_bytes


def parse_arguments() -> argparse.Namespace:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("measure-model", description=__doc__, formatter_class=formatter)
    parser.add_argument("files", metavar="FILE.tflite", type=Path, nargs="+")
    parser.add_argument("--target", choices=TARGETS, default="cortex-m4")
    memory = parser.add_mutually_exclusive_group()
    memory.add_argument("--memory-limit", metavar="BYTES", help="as for `anabranch compile`")
    memory.add_argument(
        "--least-memory", action="store_true", help="give each model the least limit that it meets"
    )
    parser.add_argument("--command", type=Path, help="a built `anabranch`; otherwise cargo builds it")
    parser.add_argument("--inputs", type=int, default=4, help="how many seeded inputs each model gets")
    parser.add_argument(
        "--profile", action="store_true", help="add the instructions of each layer; it takes a little flash"
    )
    parser.add_argument(
        "--together", action="store_true", help="build one firmware for all, and give no flash or cycles"
    )
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_args(words[:end])
    if arguments.inputs < 1:
        parser.error("--inputs must be at least 1")
    limit = ["--memory-limit", arguments.memory_limit] if arguments.memory_limit else []
    arguments.options = ["--target", arguments.target, *limit, *words[end + 1 :]]
    return arguments


def build_command() -> Path:
    target = ROOT / "target"
    build = ["cargo", "build", "-q", "--locked", "-p", "anabranch", "--target-dir", str(target)]
    subprocess.run(build, cwd=ROOT, check=True)
    return target / "debug/anabranch"


def measure(firmware: Firmware, arguments: argparse.Namespace) -> list[dict[str, Any]]:
    """A line for each of the firmware's models."""
    counts_cycles = arguments.target == "cortex-m4" and not arguments.together
    output = firmware.run(cycles.qemu_options(firmware) if counts_cycles else [])
    lines = [model.report(output, arguments.profile) for model in firmware.models]
    if not arguments.together:
        (line,) = lines
        flash_bytes, static_bytes = firmware.sizes()
        line |= {"flash_bytes": flash_bytes, "ram_bytes": static_bytes + line["stack_bytes"]}
        if counts_cycles:
            line |= cycles.report(firmware, arguments.profile)
    return lines


def main() -> bool:
    arguments = parse_arguments()
    command = arguments.command or build_command()
    workshop, models, all_pass = Workshop(arguments.target), [], True
    for number, file in enumerate(arguments.files):
        try:
            folder = workshop.folder / f"model_{number}"
            compile_command = [command, "compile", *arguments.options]
            if arguments.least_memory:
                compile_command += ["--memory-limit", str(least_arena_bytes(file, folder, compile_command))]
            models.append(Model(file, folder, compile_command, arguments.inputs))
        except Refusal as refusal:
            print(json.dumps({"model": file.stem, "exact": False, "error": str(refusal)}), flush=True)
            all_pass = False
    groups = [models] if arguments.together and models else [[model] for model in models]
    for firmware in workshop.build(groups, arguments.inputs, arguments.profile):
        for line in measure(firmware, arguments):
            print(json.dumps(line), flush=True)
            all_pass &= line["exact"] or line.get("close", False)
    return all_pass


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}")
