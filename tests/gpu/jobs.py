"""Runs each job in a process of its own, so that a hang or a lost CUDA context costs only that job."""

import contextlib
import json
import multiprocessing
import os
import shlex
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

Status = Literal["passed", "FAILED", "TIMED OUT", "not run"]


class CheckError(Exception):
    """A failure that its message explains."""


@dataclass
class Check:
    name: str
    status: Status
    detail: str

    @staticmethod
    def of(name: str, holds: bool, detail: str) -> "Check":
        return Check(name, "passed" if holds else "FAILED", detail)


@dataclass
class Result:
    checks: list[Check]
    rows: list[dict[str, str]] = field(default_factory=list)
    """Of the stage's table."""
    data: dict[str, Any] = field(default_factory=dict)
    """Unrounded, for the JSON file."""


@dataclass(frozen=True)
class Settings:
    bundle: Path
    output: Path
    device: str
    rounds: int
    repeat: int

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def log(self) -> Path:
        return self.output / "run.log"

    def anabranch(self, *arguments: object) -> dict[str, Any]:
        """What the command reports."""
        command = [str(self.bundle / "anabranch"), *map(str, arguments), "--json"]
        print("$", shlex.join(command), flush=True)
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        print(done.stderr + done.stdout, end="", flush=True)
        if done.returncode != 0:
            raise CheckError(f"status {done.returncode}: {done.stderr.strip()[-400:]}")
        return dict(json.loads(done.stdout))


Job = Callable[[Settings, float], Result]
"""It is told by what `time.monotonic()` it should be done."""


def explain(error: Exception) -> str:
    traceback.print_exception(error)
    return str(error) if isinstance(error, CheckError) else f"{type(error).__name__}: {error}"[:400]


def work(name: str, job: Job, settings: Settings, due: float, sender: Connection) -> None:
    os.setpgid(0, 0)
    with settings.log.open("a") as log, Path(os.devnull).open() as nothing:
        for number, file in enumerate([nothing, log, log]):
            os.dup2(file.fileno(), number)
    print(f"\n== {name}", flush=True)
    try:
        result = job(settings, due)
    except Exception as error:
        result = Result([Check(name, "FAILED", explain(error))])
    sys.stdout.flush()
    sender.send(result)


def run_apart(name: str, job: Job, settings: Settings, share: float, limit: float) -> Result:
    """The job aims to take at most `share` seconds, and is killed after `limit`."""
    # Forking saves importing PyTorch each time, and is safe because this process never starts CUDA.
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=work, args=(name, job, settings, time.monotonic() + share, sender))
    process.start()
    sender.close()
    try:
        if receiver.poll(limit):
            result: Result = receiver.recv()
            return result
        last = settings.log.read_text(errors="replace").rstrip().rpartition("\n")[2]
        return Result([Check(name, "TIMED OUT", f"after {limit:.0f} s, at: {last[:200]}")])
    except EOFError:
        process.join(1)
        return Result([Check(name, "FAILED", f"its process died with status {process.exitcode}")])
    finally:
        assert process.pid is not None
        process.kill()
        # The group holds whatever the job started.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join(5)
