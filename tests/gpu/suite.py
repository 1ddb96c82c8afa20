"""Finds the device, and runs the test binaries on it, bare or under compute-sanitizer."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from jobs import Check, Result, Settings

BINARIES = ("conformance", "accelerators")
FILTER = ("--ignored", "::cuda", "--skip", "on_stand_in::")
SANITIZER_STATUS = 99


def wheel_folders() -> list[Path]:
    return [Path(folder).resolve() for folder in sys.path if Path(folder, "nvidia").is_dir()]


def toolkit_folders() -> list[Path]:
    named = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    usual = [*sorted(Path("/usr/local").glob("cuda*")), Path("/opt/cuda")]
    return [folder for folder in named + usual if folder.is_dir()]


def find_sanitizer() -> str | None:
    roots = toolkit_folders() + [root for folder in wheel_folders() for root in folder.glob("nvidia/*")]
    folders = [str(root / below) for root in roots for below in ("bin", "compute-sanitizer")]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(os.get_exec_path() + folders))


def find_device(settings: Settings, _due: float) -> Result:
    listing = settings.anabranch("devices")
    description = {entry["name"]: entry["description"] for entry in listing["devices"]}.get(settings.device)
    if description is None:
        reasons = [entry["reason"] for entry in listing["unavailable"] if entry["name"].startswith("cuda")]
        return Result([Check(settings.device, "FAILED", "; ".join(["not listed", *reasons]))], data=listing)
    is_real = "Stand-in" not in description
    detail = description if is_real else f"{description}: not hardware, so nothing is timed"
    return Result([Check.of(settings.device, is_real, detail)], data=listing | {"description": description})


def run_tests(binary: str, settings: Settings, wrapper: list[str]) -> tuple[int, str]:
    """The exit status, and what was printed, which goes straight to the log so as to outlast a timeout."""
    # One at a time, since the tests share the GPU's primary context.
    command = [*wrapper, str(settings.bundle / binary), *FILTER, "--test-threads", "1"]
    print("$", shlex.join(command), flush=True)
    start = settings.log.stat().st_size
    status = subprocess.run(command).returncode
    return status, settings.log.read_bytes()[start:].decode(errors="replace")


def judge(name: str, status: int, printed: str) -> Check:
    counts = re.search(r"test result: \w+\. (\d+) passed; (\d+) failed", printed)
    if counts is None:
        return Check(name, "FAILED", f"status {status}, and no count of tests: {printed.strip()[-200:]}")
    passed, failed = map(int, counts.groups())
    failures = re.findall(r"^---- (\S+) stdout ----$", printed, re.MULTILINE)
    detail = "; ".join([f"{passed} passed, {failed} failed, status {status}", *failures[:5]])
    return Check.of(name, status == 0 and passed > 0 and failed == 0, detail)


def bare(binary: str, settings: Settings, _due: float) -> Result:
    return Result([judge(binary, *run_tests(binary, settings, []))])


def sanitized(binary: str, settings: Settings, _due: float) -> Result:
    sanitizer = find_sanitizer()
    if sanitizer is None:
        return Result([Check(binary, "not run", "compute-sanitizer was not found")])
    wrapper = [sanitizer, "--tool", "memcheck", "--error-exitcode", str(SANITIZER_STATUS)]
    # Some tests make the driver refuse a call, which by default counts as an error.
    status, printed = run_tests(binary, settings, [*wrapper, "--report-api-errors", "no"])
    if re.search(r"^=+ .*Device not supported", printed, re.MULTILINE):
        return Result([Check(binary, "not run", "compute-sanitizer does not support this device")])
    # With no summary, it may never have attached to the process.
    errors = re.findall(r"ERROR SUMMARY: (\d+) error", printed)
    detail = f"{errors[0]} errors" if errors else "compute-sanitizer printed no summary"
    memory = Check.of(f"{binary}: memcheck", set(errors) == {"0"} and status != SANITIZER_STATUS, detail)
    return Result([judge(binary, status, printed), memory])
