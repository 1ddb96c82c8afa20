"""Builds firmware around compiled models, and runs it."""

import fcntl
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from .model import Model

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
TARGETS = {
    "cortex-m0": "thumbv6m-none-eabi",
    "cortex-m4": "thumbv7em-none-eabihf",
    "cortex-m55": "thumbv8m.main-none-eabihf",
    "rv32": "riscv32imac-unknown-none-elf",
}
TIMEOUT_SECONDS = 1800

MANIFEST = f"""
[package]
name = "measured"
edition = "2024"

[workspace]

[dependencies]
anabranch-board = {{ path = {json.dumps(str(HERE.parent / "board"))}, features = ["forbid-panics"] }}
anabranch-micro = {{ path = {json.dumps(str(ROOT / "core/micro"))} }}

[profile.release]
lto = true
codegen-units = 1
"""
BUILD_SCRIPT = 'fn main() { println!("cargo::rustc-link-arg=-Tboard.x"); }\n'


@dataclass
class Firmware:
    chip: str
    elf: Path
    folder: Path
    models: list[Model]

    def run(self, qemu_options: list[str]) -> BytesIO:
        """Returns what it writes."""
        (self.folder / "inputs").write_bytes(b"".join(model.input_bytes() for model in self.models))
        command: list[str | Path] = [HERE.parent / "board/emulate", self.chip, self.elf, *qemu_options]
        ran = subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, timeout=TIMEOUT_SECONDS)
        if ran.returncode != 0:
            sys.exit(f"error: {self.elf} failed, and its output ends with {ran.stdout[-32:]!r}")
        return BytesIO(ran.stdout)

    def inspect(self, tool: str, *options: str) -> str:
        """The output of one of the binutils."""
        return subprocess.check_output([f"arm-none-eabi-{tool}", *options, self.elf], text=True)

    def sizes(self) -> tuple[int, int]:
        """Its bytes of flash, and of statics."""
        text, data, bss = map(int, self.inspect("size").splitlines()[1].split()[:3])
        return text + data, data + bss


class Workshop:
    """The package in which one chip's firmware is built. Other processes wait until this one has ended."""

    def __init__(self, chip: str) -> None:
        self.chip, self.folder = chip, ROOT / "target/measure-model" / chip
        self.folder.mkdir(parents=True, exist_ok=True)
        self.lock = (self.folder / "lock").open("w")
        fcntl.flock(self.lock, fcntl.LOCK_EX)

    def build(self, groups: list[list[Model]], inputs: int, has_profile: bool) -> list[Firmware]:
        """One firmware for each group."""
        if not groups:
            return []
        manifest, harness = MANIFEST, (HERE / "harness.rs").read_text()
        constants = f"const INPUTS: usize = {inputs};\nconst HAS_PROFILE: bool = {json.dumps(has_profile)};"
        names = [f"firmware_{number}" for number in range(len(groups))]
        for name, models in zip(names, groups, strict=True):
            entries = "\n".join(model.entry() for model in models)
            (self.folder / f"{name}.rs").write_text(f"{harness}\n{constants}\nmodels! {{\n{entries}\n}}\n")
            manifest += f'\n[[bin]]\nname = "{name}"\npath = "{name}.rs"\n'
        (self.folder / "Cargo.toml").write_text(manifest)
        (self.folder / "build.rs").write_text(BUILD_SCRIPT)
        # For the versions of the dependencies.
        shutil.copy(HERE.parent / "Cargo.lock", self.folder)

        target, built = TARGETS[self.chip], self.folder.parent / "built"
        build = ["cargo", "build", "-q", "--release", "--target", target, "--target-dir", str(built)]
        subprocess.run(build, cwd=self.folder, check=True)
        elves = [built / target / "release" / name for name in names]
        return [
            Firmware(self.chip, elf, self.folder, group) for elf, group in zip(elves, groups, strict=True)
        ]
