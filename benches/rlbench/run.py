"""What the sections of one run share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]
OUT = ROOT / "benches/out"

T = TypeVar("T")


class BenchError(Exception):
    """The run cannot give a true figure."""


@dataclass
class Run:
    server: str
    module: Path
    other_module: Path | None
    other_command: str | None
    rounds: int
    # The share of its full length that each sample gets.
    scale: float
    # One value per round, by measure and contender.
    samples: defaultdict[tuple[str, str], list[float]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def turns(self, contenders: Sequence[T]) -> Iterator[Sequence[T]]:
        """The order for each round. It alternates, so that a drift in speed favours nobody."""
        for number in range(self.rounds):
            yield contenders[::-1] if number % 2 else contenders

    def ratios(self, above: tuple[str, str], below: tuple[str, str]) -> list[float]:
        """Round by round, which cancels slow changes of the machine. Empty if either is."""
        return [a / b for a, b in zip(self.samples[above], self.samples[below], strict=False)]
