"""Check and time Anabranch on a GPU, beside PyTorch, with what bundle.sh gathered.

The exit status is 1 if a check fails, a target is missed or anything times out. What is not run is listed
as such, and makes the verdict "incomplete". The targets are those for an H100.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

# Importing PyTorch from a cold disk takes long enough to count.
START = time.monotonic()

import torch  # noqa: E402

import inference  # noqa: E402
import suite  # noqa: E402
import training  # noqa: E402
from jobs import Check, Job, Result, Settings, run_apart  # noqa: E402
from models import MODELS  # noqa: E402
from report import Report  # noqa: E402

ROOT = Path(__file__).resolve().parents[2]
WEIGHTS = {"suite": 7, "training": 3, "inference": 12, "sanitizer": 6}
"""How the stages share the time that is left. The sanitizer is last, to use all that the others do not."""
DEVICE_SECONDS = 60


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", type=Path, default=ROOT / "target/gpu-bundle")
    parser.add_argument("--output", type=Path, default=ROOT / "target/gpu-report", help="a folder")
    parser.add_argument("--device", choices=["cuda:0", "cpu"], default="cuda:0", help="cpu is a dry run")
    parser.add_argument("--stages", nargs="+", choices=list(WEIGHTS), default=list(WEIGHTS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seconds", type=positive, default=560, help="for everything (default: 560)")
    parser.add_argument("--rounds", type=positive, default=3, help="the most turns a side takes (default: 3)")
    parser.add_argument(
        "--repeat", type=positive, help="inferences in a turn (default: 200, or 3 on the CPU)"
    )
    arguments = parser.parse_args()
    if not (arguments.bundle / "anabranch").is_file():
        parser.error(f"{arguments.bundle} is no bundle; tests/gpu/bundle.sh makes one")
    return arguments


def set_environment(output: Path, scratch: str) -> None:
    libraries = suite.wheel_folders() + suite.toolkit_folders()
    os.environ.setdefault("ANABRANCH_LIBRARY_PATH", os.pathsep.join(map(str, libraries)))
    os.environ["CUDA_LOG_FILE"] = str(output / "cuda-latest.log")
    os.environ["CARGO_MANIFEST_DIR"] = str(ROOT / "tests")
    # A job that is killed cannot remove its own files.
    tempfile.tempdir = scratch


def keep_driver_log(job: str, output: Path) -> None:
    """Moves it where the next process cannot overwrite it, under the job's name."""
    latest = Path(os.environ["CUDA_LOG_FILE"])
    if latest.exists():
        with (output / "cuda.log").open("ab") as log:
            log.write(f"== {job}\n".encode() + latest.read_bytes())
        latest.unlink()


def run_stage(stage: str, jobs: dict[str, Job], seconds: float, settings: Settings, report: Report) -> None:
    end = time.monotonic() + seconds
    for index, (name, job) in enumerate(jobs.items()):
        start, waiting = time.monotonic(), len(jobs) - index
        left = end - start
        if left > 0:
            # A job may overrun its even share, but one that hangs leaves time for the rest.
            result = run_apart(name, job, settings, share=left / waiting, limit=2 * left / (waiting + 1))
        else:
            result = Result([Check(name, "TIMED OUT", "no time was left to start it")])
        keep_driver_log(f"{stage}, {name}", settings.output)
        report.stages[stage][name] = result
        report.facts["Time taken"] = f"{time.monotonic() - START:.0f} s"
        report.save(settings.output)
        for check in result.checks:
            print(
                f"{time.monotonic() - START:3.0f} s  {check.status:9}  {stage}, {check.name}: {check.detail}"
            )
        sys.stdout.flush()


def reason_to_skip(stage: str, settings: Settings, device: Result) -> str | None:
    if "description" not in device.data:
        return f"there is no {settings.device}"
    if stage != "suite" and device.checks[0].status != "passed":
        return "the device is a stand-in"
    if stage in {"suite", "sanitizer"} and not settings.on_gpu:
        return "this is a dry run"
    return None


def not_run(name: str, reason: str) -> Result:
    return Result([Check(name, "not run", reason)])


def run_all(arguments: argparse.Namespace, settings: Settings, report: Report) -> None:
    stages: dict[str, dict[str, Job]] = {
        "devices": {settings.device: suite.find_device},
        "suite": {binary: partial(suite.bare, binary) for binary in suite.BINARIES},
        "training": {"mlp": training.measure},
        "inference": {name: partial(inference.measure, name) for name in MODELS},
        "sanitizer": {binary: partial(suite.sanitized, binary) for binary in suite.BINARIES},
    }
    # Everything is listed from the start, so a report that is cut short claims nothing.
    for stage, jobs in stages.items():
        report.stages[stage] = {name: not_run(name, "the run ended first") for name in jobs}
    report.save(settings.output)

    end = START + arguments.seconds
    run_stage("devices", stages["devices"], min(DEVICE_SECONDS, end - time.monotonic()), settings, report)
    device = report.stages["devices"][settings.device]
    if "description" in device.data:
        report.facts["Device"] += f" ({device.data['description']})"

    for stage in WEIGHTS:
        for name in list(stages[stage]):
            is_asked = stage in arguments.stages and (stage != "inference" or name in arguments.models)
            if reason := reason_to_skip(stage, settings, device) if is_asked else "not asked for":
                report.stages[stage][name] = not_run(name, reason)
                del stages[stage][name]
    weights = {stage: weight for stage, weight in WEIGHTS.items() if stages[stage]}
    for stage in list(weights):
        seconds = (end - time.monotonic()) * weights[stage] / sum(weights.values())
        run_stage(stage, stages[stage], seconds, settings, report)
        del weights[stage]


def main() -> int:
    arguments = parse_arguments()
    repeat = arguments.repeat or (3 if arguments.device == "cpu" else 200)
    bundle, output = arguments.bundle.resolve(), arguments.output.resolve()
    settings = Settings(bundle, output, arguments.device, arguments.rounds, repeat)
    output.mkdir(parents=True, exist_ok=True)
    settings.log.write_text("")
    (output / "cuda.log").unlink(missing_ok=True)

    revision = bundle / "revision"
    facts = {
        "Device": settings.device if settings.on_gpu else "cpu, as a dry run",
        "Anabranch": revision.read_text().strip() if revision.exists() else "an unknown revision",
        "PyTorch": str(torch.__version__),
    }
    report = Report(facts, {"inference": inference.NOTE, "training": training.NOTE})
    # Unwinding ends the job in progress, which is in a process group of its own.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as scratch:
        set_environment(output, scratch)
        run_all(arguments, settings, report)
    report.save(output)
    print(f"\n{report.markdown()}\n{report.summary()}; the files are in {output}")
    return int(report.verdict() == "FAILED")


if __name__ == "__main__":
    sys.exit(main())
