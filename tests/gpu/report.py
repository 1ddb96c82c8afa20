"""Writes report.md and report.json."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

from jobs import Result


def table(rows: list[dict[str, str]]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


@dataclass
class Report:
    facts: dict[str, str]
    notes: dict[str, str]
    """How each stage's figures were taken."""
    stages: dict[str, dict[str, Result]] = field(default_factory=dict)

    def counts(self) -> Counter[str]:
        results = [result for jobs in self.stages.values() for result in jobs.values()]
        return Counter(check.status for result in results for check in result.checks)

    def verdict(self) -> str:
        counts = self.counts()
        if counts["FAILED"] or counts["TIMED OUT"]:
            return "FAILED"
        return "incomplete" if counts["not run"] else "passed"

    def summary(self) -> str:
        counts = ", ".join(f"{count} {status.lower()}" for status, count in self.counts().items())
        return f"Verdict: {self.verdict()} ({counts})"

    def markdown(self) -> str:
        facts = "\n".join(f"- {name}: {value}" for name, value in self.facts.items())
        parts = ["# Anabranch beside PyTorch", self.summary(), facts]
        for stage, jobs in self.stages.items():
            parts.append(f"## {stage.capitalize()}")
            if rows := [row for result in jobs.values() for row in result.rows]:
                parts += [self.notes[stage], table(rows)]
            checks = [check for result in jobs.values() for check in result.checks]
            parts.append(table([{"Check": c.name, "Outcome": c.status, "Detail": c.detail} for c in checks]))
        return "\n\n".join(parts) + "\n"

    def save(self, folder: Path) -> None:
        (folder / "report.md").write_text(self.markdown(), encoding="utf-8")
        (folder / "report.json").write_text(json.dumps({"verdict": self.verdict(), **asdict(self)}, indent=1))
