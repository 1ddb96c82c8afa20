"""Cycles by a model of a Cortex-M4 with no wait states, from how often each block of instructions ran.

A load takes 2 cycles, or 1 after another. LDRD and STRD take 3, LDM and STM 1 more than their registers, a
division 7, and all else 1. A taken branch takes 2 more. What an IT block skips counts as if it ran.
"""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from .firmware import HERE, Firmware

TAKEN_BRANCH_CYCLES = 2


@dataclass
class Instruction:
    function: str
    mnemonic: str
    operands: str

    def is_single_load(self) -> bool:
        return self.mnemonic.startswith(("ldr", "vldr", "tbb", "tbh")) and self.mnemonic[:4] != "ldrd"

    def cycles(self, follows_load: bool) -> int:
        if self.is_single_load():
            return 1 if follows_load else 2
        if self.mnemonic.startswith(("ldrd", "strd")):
            return 3
        if self.mnemonic.removeprefix("v").startswith(("ldm", "stm", "push", "pop")):
            return 1 + register_words(self.operands)
        return 7 if self.mnemonic.startswith(("sdiv", "udiv")) else 1


def register_words(operands: str) -> int:
    """Of a list such as `{r4, r5, lr}` or `{d8-d9}`."""
    words = 0
    for item in operands[operands.index("{") + 1 : operands.index("}")].split(", "):
        first, _, last = item.partition("-")
        words += (int(last[1:]) - int(first[1:]) + 1 if last else 1) * (2 if item[0] == "d" else 1)
    return words


@cache
def build_plugin(folder: Path) -> Path:
    version = re.findall(
        r"version (\d+)", subprocess.check_output(["qemu-system-arm", "-version"], text=True)
    )
    # QEMU 9 dropped the first interface, but none of what the plugin uses.
    interface = f"-DINTERFACE={1 if int(version[0]) < 9 else 2}"
    plugin = folder / "blocks.so"
    subprocess.run(["gcc", "-O2", "-shared", "-fPIC", interface, HERE / "blocks.c", "-o", plugin], check=True)
    return plugin


def qemu_options(firmware: Firmware) -> list[str]:
    """With these, a run leaves the counts of its first inference in the file `blocks`."""
    (start,) = re.findall(r"^(\w+) t .*measured_inference", firmware.inspect("nm"), re.MULTILINE)
    return ["-plugin", f"./{build_plugin(firmware.folder).name},start={int(start, 16) & ~1}"]


def disassemble(firmware: Firmware) -> dict[int, Instruction]:
    instructions, function = {}, ""
    for line in firmware.inspect("objdump", "-d", "--demangle", "--no-show-raw-insn").splitlines():
        if heading := re.fullmatch(r"\w+ <(.*)>:", line):
            function = heading[1]
        elif found := re.fullmatch(r" *(\w+):\t(\S+)\s*(.*)", line):
            instructions[int(found[1], 16)] = Instruction(function, found[2], found[3])
    return instructions


def report(firmware: Firmware, has_profile: bool) -> dict[str, Any]:
    instructions, cycles, functions = disassemble(firmware), 0, Counter[str]()
    for line in (firmware.folder / "blocks").read_text().splitlines():
        start, last, runs, branches = map(int, line.split())
        cycles += TAKEN_BRANCH_CYCLES * branches
        follows_load = False
        for instruction in filter(None, map(instructions.get, range(start, last + 1))):
            cycles += runs * instruction.cycles(follows_load)
            functions[instruction.function] += runs
            follows_load = instruction.is_single_load()
    return {"cycles": cycles} | ({"functions": dict(functions.most_common())} if has_profile else {})
