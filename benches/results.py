"""What a run measured, and its form as JSON."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .errors import Problem
from .worker import Figures

FORMAT = 1


@dataclass
class Results:
    # The device, driver, processor, date and settings, as text.
    setup: dict[str, str]
    contenders: list[str]
    # These three are keyed by workload, and then by contender.
    rounds: dict[str, dict[str, list[Figures]]] = field(default_factory=dict)
    failures: dict[str, dict[str, str]] = field(default_factory=dict)
    # Seconds on the GPU in one run of an application, by kernel.
    kernels: dict[str, dict[str, Figures]] = field(default_factory=dict)
    # By contender: the return code of each process that lived to the end of its work.
    exits: dict[str, list[int]] = field(default_factory=dict)

    def figure(self, workload: str, contender: str, key: str = "value") -> float | None:
        """The median over the rounds. A contender that failed in any round has none."""
        rounds = self.rounds.get(workload, {}).get(contender, [])
        values = [figures[key] for figures in rounds if key in figures]
        if not values or self.failure(workload, contender):
            return None
        return statistics.median(values)

    def failure(self, workload: str, contender: str) -> str | None:
        return self.failures.get(workload, {}).get(contender)

    def took_part(self, workload: str, contender: str) -> bool:
        return any(contender in each.get(workload, {}) for each in (self.rounds, self.failures))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Results":
        try:
            fields = json.loads(path.read_text())
            if fields.pop("format") == FORMAT:
                return Results(**fields)
        except (ValueError, TypeError, KeyError, AttributeError):
            pass
        raise Problem(f"{path} is not a result of this version of the benchmark")
