"""Times rivals in turns, and compares them."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from jobs import Check, CheckError, Settings, explain

TOLERANCE = 1e-3
OURS, EAGER = "Anabranch", "PyTorch, eager"

Turn = dict[str, Any]
"""Holds `time`, `error` as a fraction of the right answer, and whatever else the side reports."""


def prepare_pytorch(settings: Settings) -> None:
    if settings.on_gpu and not torch.cuda.is_available():
        raise CheckError(f"PyTorch {torch.__version__} sees no GPU")
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True


class Contest:
    """A side that fails, or gives a wrong answer, loses its figures; the others go on."""

    def __init__(
        self, name: str, sides: dict[str, Callable[[], Turn]], settings: Settings, due: float
    ) -> None:
        self.name, self.settings = name, settings
        self.turns: dict[str, list[Turn]] = {side: [] for side in sides}
        self.checks: list[Check] = []
        for _ in range(settings.rounds):
            start = time.monotonic()
            for side in list(self.turns):
                self.take_turn(side, sides[side])
            if time.monotonic() + (time.monotonic() - start) > due:
                break
        if not self.checks:
            worst = max(turn["error"] for turns in self.turns.values() for turn in turns)
            self.checks.append(Check(f"{name}: answers", "passed", f"every side is within {worst:.1e}"))

    def take_turn(self, side: str, timer: Callable[[], Turn]) -> None:
        try:
            turn = timer()
            print(f"{side}: time {turn['time']:.4g}, error {turn['error']:.1e}", flush=True)
            # Negated, so that NaN fails.
            if not turn["error"] <= TOLERANCE:
                raise CheckError(f"its answer is off by {turn['error']:.1e}, beyond {TOLERANCE}")
            self.turns[side].append(turn)
        except Exception as error:
            del self.turns[side]
            self.checks.append(Check(f"{self.name}: {side}", "FAILED", explain(error)))

    def median(self, side: str) -> float:
        return float(statistics.median(turn["time"] for turn in self.turns[side]))

    def require_speed_up(self, rival: str, factor: float) -> None:
        claim = "no slower than" if factor == 1 else f"at least {factor:g} times as fast as"
        name = f"{self.name}: {claim} {rival}"
        if not self.settings.on_gpu:
            self.checks.append(Check(name, "not run", "targets are for a GPU"))
        elif OURS in self.turns and rival in self.turns:
            ratio = self.median(rival) / self.median(OURS)
            self.checks.append(Check.of(name, ratio >= factor, f"{ratio:.3f} times as fast"))
        else:
            self.checks.append(Check(name, "not run", "one side has no figure"))

    def rows(self, unit: str) -> list[dict[str, str]]:
        rows = []
        for side, turns in self.turns.items():
            times, first = [turn["time"] for turn in turns], turns[0]
            row = {"Model": self.name, "Run by": side, unit: f"{self.median(side):.4g}"}
            row["Range (turns)"] = f"{min(times):.4g} to {max(times):.4g} ({len(times)})"
            if OURS in self.turns:
                row["Of Anabranch's time"] = f"{self.median(side) / self.median(OURS):.2f}"
            row["Error"] = f"{max(turn['error'] for turn in turns):.1e}"
            if "streams" in first:
                row |= {"Form": form_of(first), "Streams": str(first["streams"])}
            if "compile_ms" in first:
                row["First compile, ms"] = f"{first['compile_ms']:.0f}"
            rows.append(row)
        return rows


def form_of(turn: Turn) -> str:
    form = str(turn.get("loop_form", ""))
    return f"{form}, because {turn['fallback']}" if turn.get("fallback") else form
